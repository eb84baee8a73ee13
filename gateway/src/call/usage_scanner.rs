//! Finds `usage` in a reply that does not come in frames: embeddings, scores, and all that vLLM writes.
//!
//! Within a string every quote is escaped, so no text of a reply is taken for it.

use memchr::memmem;
use serde::Deserialize;

const FIELD: &[u8] = br#""usage":"#;
/// Far more than any server's `usage`, with all its details.
const MAX_USAGE_BYTES: usize = 2048;

/// Anthropic's count of the input leaves out what was cached.
#[derive(Default, Deserialize)]
struct ReportedUsage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

/// The highest counts so far, since a stream may give them several times.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    pub prompt: u64,
    pub completion: u64,
}

#[derive(Default)]
pub struct UsageScanner {
    /// The end of the last chunk, in which a `usage` may have begun.
    unfinished: Vec<u8>,
    tokens: Tokens,
}

impl UsageScanner {
    pub fn scan(&mut self, chunk: &[u8]) -> Tokens {
        let text = [&self.unfinished, chunk].concat();
        let mut keep_from = text.len().saturating_sub(FIELD.len());
        for start in memmem::find_iter(&text, FIELD) {
            let value = &text[start + FIELD.len()..text.len().min(start + MAX_USAGE_BYTES)];
            match ReportedUsage::deserialize(&mut serde_json::Deserializer::from_slice(value)) {
                Ok(usage) => self.add(&usage),
                Err(error) if error.is_eof() && text.len() - start < MAX_USAGE_BYTES => {
                    keep_from = keep_from.min(start)
                }
                Err(_) => {}
            }
        }
        self.unfinished = text[keep_from..].to_vec();
        self.tokens
    }

    fn add(&mut self, usage: &ReportedUsage) {
        let input = usage.input_tokens.unwrap_or(0).saturating_add(usage.cache_read_input_tokens.unwrap_or(0));
        self.tokens.prompt = self.tokens.prompt.max(usage.prompt_tokens.unwrap_or(input));
        self.tokens.completion =
            self.tokens.completion.max(usage.completion_tokens.or(usage.output_tokens).unwrap_or(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_is_found_in_every_dialect_wherever_the_chunks_end() {
        for reply in [
            r#"{"choices":[{"text":"\"usage\":{\"prompt_tokens\":99}"}],"usage":{"prompt_tokens":12,"completion_tokens":3}}"#,
            r#"data: {"usage":null} data: {"usage": {"prompt_tokens": 12, "details": {"a": 1}, "completion_tokens": 3}}"#,
            r#"{"message":{"usage":{"input_tokens":2,"cache_read_input_tokens":10}}} {"usage":{"output_tokens":3}}"#,
            r#"{"top_logprobs":[{"usage":-1.5}],"usage":{"input_tokens":12,"output_tokens":3}}"#,
        ] {
            for chunk_bytes in 1..=reply.len() {
                let mut scanner = UsageScanner::default();
                let last = reply.as_bytes().chunks(chunk_bytes).fold(Tokens::default(), |_, chunk| scanner.scan(chunk));
                assert_eq!(last, Tokens { prompt: 12, completion: 3 }, "{reply} in chunks of {chunk_bytes}");
            }
        }
    }
}
