//! Mooncake's JSON Lines: `{"timestamp": 3052, "input_length": 700, "output_length": 50, "hash_ids": [0, 14]}`.
//!
//! The time is in milliseconds. Each id stands for a block of the prompt, so prompts that begin with the same ids share a prefix.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail};
use jiff::SignedDuration;
use serde_json::{Deserializer, Value, value::RawValue};

use super::{Row, normalize};

/// Each under Mooncake's name, and the one that other tools write.
const TIME: [&str; 2] = ["timestamp", "created_time"];
const PROMPT: [&str; 2] = ["input_length", "input_tokens"];
const GENERATED: [&str; 2] = ["output_length", "output_tokens"];

/// By normalized name, without the nulls.
struct Fields(HashMap<String, Value>);

struct Record {
    row: Row,
    hash_ids: Vec<Value>,
}

/// Whether its first object has one of the format's own fields, and is not in a table's cell or behind a log's prefix.
pub fn is_trace(text: &str) -> bool {
    let Some((before, rest)) = text.split_once('{') else { return false };
    let begins_line = matches!(before.rsplit('\n').next().unwrap_or_default().trim(), "" | "[");
    let first_object = normalize(rest.split('}').next().unwrap_or_default());
    begins_line && PROMPT.iter().chain(&GENERATED).any(|name| first_object.contains(&normalize(name)))
}

pub fn parse(text: &str) -> Result<Vec<Row>> {
    let mut records = Vec::new();
    let mut line = 1;
    let mut counted_bytes = 0;
    for object in objects(text).context("it is not valid JSON")? {
        // Each object is a slice of the text.
        let offset = object.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted_bytes..offset].matches('\n').count() as u64;
        counted_bytes = offset;
        records.push(parse_record(line, object).with_context(|| format!("line {line}"))?);
    }
    records.sort_by_key(|record| record.row.time);
    Ok(with_cached_prefixes(records))
}

/// One after another, or in a list, as `jq --slurp` leaves them.
fn objects(text: &str) -> serde_json::Result<Vec<&RawValue>> {
    if text.trim_start().starts_with('[') {
        return serde_json::from_str(text);
    }
    Deserializer::from_str(text).into_iter().collect()
}

fn parse_record(line: u64, object: &RawValue) -> Result<Record> {
    let Value::Object(fields) = serde_json::from_str(object.get())? else { bail!("it is not an object") };
    let fields = fields.into_iter().filter(|(_, value)| !value.is_null());
    let mut fields = Fields(fields.map(|(name, value)| (normalize(&name), value)).collect());

    let hash_ids = match fields.take("hash_ids") {
        Some(Value::Array(ids)) => ids,
        Some(other) => bail!("hash_ids is {other}, not a list"),
        None => Vec::new(),
    };
    let model = match fields.take("model") {
        Some(Value::String(name)) => Some(name.trim().to_owned()).filter(|name| !name.is_empty()),
        Some(other) => Some(other.to_string()),
        None => None,
    };
    let row = Row {
        line,
        time: fields.time()?,
        model,
        prompt_tokens: fields.count(PROMPT)?,
        cached_tokens: 0,
        generated_tokens: fields.count(GENERATED)?,
    };
    Ok(Record { row, hash_ids })
}

impl Fields {
    fn take(&mut self, name: &str) -> Option<Value> {
        self.0.remove(&normalize(name))
    }

    fn required(&mut self, [name, alias]: [&str; 2]) -> Result<Value> {
        self.take(name).or_else(|| self.take(alias)).with_context(|| format!("it has no {name}"))
    }

    fn time(&mut self) -> Result<SignedDuration> {
        let value = self.required(TIME)?;
        let milliseconds = match &value {
            Value::String(text) => text.trim().parse().ok(),
            other => other.as_f64(),
        };
        let milliseconds = milliseconds.filter(|number| number.is_finite());
        let milliseconds =
            milliseconds.with_context(|| format!("timestamp is {value}, not milliseconds such as 3052"))?;
        Ok(SignedDuration::from_micros((milliseconds * 1e3).round() as i64))
    }

    fn count(&mut self, names: [&str; 2]) -> Result<u64> {
        let value = self.required(names)?;
        let count = match &value {
            Value::String(text) => text.trim().parse().ok(),
            other => {
                other.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
            }
        };
        count.with_context(|| format!("{} is {value}, not a count such as 1200", names[0]))
    }
}

/// A prompt's leading blocks are cached if an earlier request for the same model had them.
fn with_cached_prefixes(records: Vec<Record>) -> Vec<Row> {
    let mut seen_by_model: HashMap<Option<String>, HashSet<Value>> = HashMap::new();
    let mut rows = Vec::new();
    for Record { mut row, hash_ids } in records {
        let seen = seen_by_model.entry(row.model.as_deref().map(str::to_lowercase)).or_default();
        let cached_blocks = hash_ids.iter().take_while(|id| seen.contains(id)).count() as u64;
        if cached_blocks > 0 {
            let cached_tokens = cached_blocks.saturating_mul(block_tokens(row.prompt_tokens, hash_ids.len()));
            // The last prompt token is always computed: its logits pick the first output token.
            row.cached_tokens = cached_tokens.min(row.prompt_tokens.saturating_sub(1));
            row.prompt_tokens -= row.cached_tokens;
        }
        seen.extend(hash_ids);
        rows.push(row);
    }
    rows
}

/// The file does not say. Mooncake's blocks have 512 tokens, and other traces' have other powers of two.
fn block_tokens(prompt_tokens: u64, blocks: usize) -> u64 {
    prompt_tokens.div_ceil(blocks as u64).checked_next_power_of_two().unwrap_or(u64::MAX)
}
