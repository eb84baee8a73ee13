//! The lines of `--enable-log-requests`, as `kubectl logs` gives them: among other output, and perhaps behind a prefix.

use anyhow::{Context, Result};
use inflight_protocol::LoggedRequest;
use jiff::SignedDuration;
use serde::Deserialize;

use super::Row;

#[derive(Deserialize)]
struct ModelField {
    model: Option<String>,
}

pub fn is_record(line: &str) -> bool {
    line.split_once('{')
        .is_some_and(|(_, rest)| rest.contains(r#""arrived_at""#) || rest.starts_with(r#""request_id""#))
}

pub fn parse(text: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (line, text) in (1..).zip(text.lines()) {
        if is_record(text) {
            rows.push(parse_record(line, text)?);
        }
    }
    Ok(rows)
}

fn parse_record(line: u64, text: &str) -> Result<Row> {
    let object = &text[text.find('{').unwrap_or(0)..];
    let mut json = serde_json::Deserializer::from_str(object);
    let record: LoggedRequest = serde_path_to_error::deserialize(&mut json)
        .with_context(|| format!("line {line} is not a whole record of a request"))?;
    json.end().with_context(|| format!("line {line} has more than one record"))?;
    let cached_tokens = record.cached_tokens.unwrap_or(0).min(record.prompt_tokens);
    let waited_ms = record.gateway_wait_ms.unwrap_or(0.0);
    Ok(Row {
        line,
        time: record.arrived_at.as_duration() - SignedDuration::from_millis(waited_ms as u32 as i64),
        model: serde_json::from_str::<ModelField>(object).ok().and_then(|field| field.model),
        prompt_tokens: record.prompt_tokens - cached_tokens,
        cached_tokens,
        generated_tokens: record.completion_tokens,
    })
}
