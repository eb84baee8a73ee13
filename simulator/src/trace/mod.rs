//! Reads a trace: a `table` of arrivals and token counts, `mooncake`'s JSON Lines, or an engine's request `log`.

mod log;
mod mooncake;
mod table;
mod time_format;
mod times;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;

pub const MAX_TRACE_LENGTH: SignedDuration = SignedDuration::from_hours(31 * 24);
/// Above any model's context. Each generated token costs a step to simulate.
const MAX_TOKENS: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// From the first arrival.
    pub arrival: Duration,
    /// Those that are computed.
    pub prompt_tokens: u32,
    /// The rest of the prompt, which the prefix cache has.
    pub cached_tokens: u32,
    pub generated_tokens: u32,
}

/// A request as a file has it.
#[derive(Debug)]
pub struct Row {
    pub line: u64,
    /// From any fixed moment.
    pub time: SignedDuration,
    pub model: Option<String>,
    prompt_tokens: u64,
    cached_tokens: u64,
    generated_tokens: u64,
}

impl Row {
    /// `start` is no later than the row's time.
    pub fn request(&self, start: SignedDuration) -> Request {
        Request {
            arrival: (self.time - start).unsigned_abs(),
            prompt_tokens: self.prompt_tokens as u32,
            cached_tokens: self.cached_tokens as u32,
            generated_tokens: self.generated_tokens as u32,
        }
    }
}

/// In order of time, and never empty.
pub fn parse(text: &str) -> Result<Vec<Row>> {
    // All readers number lines by their \n. Files that were joined may each bring a byte order mark.
    let text = &text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "");
    let mut rows = if mooncake::is_trace(text) {
        mooncake::parse(text)?
    } else if text.lines().any(log::is_record) {
        log::parse(text)?
    } else {
        table::parse(text)?
    };
    rows.sort_by_key(|row| row.time);
    let (first, last) = rows.first().zip(rows.last()).context("it has no requests")?;
    ensure!(
        last.time - first.time <= MAX_TRACE_LENGTH,
        "line {} is more than 31 days after line {}",
        last.line,
        first.line
    );
    for row in &rows {
        let tokens = (row.prompt_tokens + row.cached_tokens).max(row.generated_tokens);
        ensure!(tokens <= MAX_TOKENS, "line {} has more than {MAX_TOKENS} tokens", row.line);
    }
    Ok(rows)
}

/// So that `Input Length`, `inputLength` and `input_length` name the same column or field.
fn normalize(name: &str) -> String {
    name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "")
}

#[cfg(test)]
mod tests;
