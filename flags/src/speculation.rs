//! The value of `--speculative-config`, with vLLM's keys.

use std::ops::RangeInclusive;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use super::JsonObject;

const EXAMPLE: &str = r#"{"method": "ngram", "num_speculative_tokens": 4}"#;
const MAX_DRAFT_TOKENS: usize = 32;
const MAX_MATCH: usize = 64;
const DEFAULT_MIN_MATCH: usize = 2;
const DEFAULT_MAX_MATCH: usize = 8;
const NAMES_OF_NGRAM: [&str; 3] = ["ngram", "[ngram]", "ngram_gpu"];
/// vLLM's ways to draft less in a full step. That happens here by itself.
const IGNORED_KEYS: [&str; 2] = ["disable_by_batch_size", "num_speculative_tokens_per_batch_size"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpeculativeConfig {
    pub num_speculative_tokens: usize,
    pub prompt_lookup_min: usize,
    pub prompt_lookup_max: usize,
}

pub fn parse(text: &str) -> Result<SpeculativeConfig> {
    let fields: JsonObject =
        serde_json::from_str(text).map_err(|error| anyhow!("{error}; write JSON such as {EXAMPLE}"))?;
    // As a flag's keys, they are easily written with hyphens.
    let mut fields: JsonObject = fields.into_iter().map(|(key, value)| (key.replace('-', "_"), value)).collect();
    fields.retain(|key, value| !value.is_null() && !IGNORED_KEYS.contains(&key.as_str()));

    let (method, model) = (fields.remove("method"), fields.remove("model"));
    ensure!(method.is_some() || model.is_some(), r#"it needs "method": "ngram""#);
    if let Some(method) = method.filter(|method| !is_ngram(method)) {
        bail!(r#"the method {method} is not supported; "ngram" is"#);
    }
    if let Some(model) = model.filter(|model| !is_ngram(model)) {
        bail!(r#"a draft model such as {model} is not supported; "method": "ngram" needs none"#);
    }

    let Some(num_speculative_tokens) = take_count(&mut fields, "num_speculative_tokens", 1..=MAX_DRAFT_TOKENS)? else {
        bail!("it needs num_speculative_tokens, such as 4");
    };
    let min = take_count(&mut fields, "prompt_lookup_min", 1..=MAX_MATCH)?;
    let max = take_count(&mut fields, "prompt_lookup_max", min.unwrap_or(1)..=MAX_MATCH)?;
    if let Some(key) = fields.keys().next() {
        bail!(
            "{key:?} is not supported; beside the method there are num_speculative_tokens, prompt_lookup_min and prompt_lookup_max"
        );
    }
    let prompt_lookup_max = max.unwrap_or(DEFAULT_MAX_MATCH.max(min.unwrap_or(0)));
    let prompt_lookup_min = min.unwrap_or(DEFAULT_MIN_MATCH.min(prompt_lookup_max));
    Ok(SpeculativeConfig { num_speculative_tokens, prompt_lookup_min, prompt_lookup_max })
}

fn is_ngram(name: &Value) -> bool {
    name.as_str().is_some_and(|name| NAMES_OF_NGRAM.contains(&name.to_lowercase().as_str()))
}

/// A number may be in quotes, as a Helm template leaves it.
fn take_count(fields: &mut JsonObject, key: &str, range: RangeInclusive<usize>) -> Result<Option<usize>> {
    let Some(value) = fields.remove(key) else { return Ok(None) };
    match value.to_string().trim_matches('"').parse() {
        Ok(count) if range.contains(&count) => Ok(Some(count)),
        _ => bail!("{key} is {value}, and must be a whole number from {} to {}", range.start(), range.end()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vllms_spellings_are_read_and_each_bound_of_the_lookup_gives_way_to_the_other() {
        for (fields, min, max) in [
            (r#""method": "ngram""#, 2, 8),
            (r#""method": "NGRAM", "model": null, "prompt_lookup_max": "1""#, 1, 1),
            (r#""model": "[ngram]", "prompt-lookup-min": 10, "disable_by_batch_size": 8"#, 10, 10),
        ] {
            let config = parse(&format!(r#"{{{fields}, "num_speculative_tokens": 4}}"#)).unwrap();
            let expected =
                SpeculativeConfig { num_speculative_tokens: 4, prompt_lookup_min: min, prompt_lookup_max: max };
            assert_eq!(config, expected);
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (text, words) in [
            (r#"{"method": "eagle3", "model": "org/head", "num_speculative_tokens": 2}"#, r#"method "eagle3""#),
            (r#"{"model": "org/small", "num_speculative_tokens": 2}"#, r#"draft model such as "org/small""#),
            (r#"{"num_speculative_tokens": 2}"#, r#"needs "method""#),
            ("ngram", "write JSON such as"),
            (r#"{"method": "ngram"}"#, "needs num_speculative_tokens"),
            (r#"{"method": "ngram", "num_speculative_tokens": 0}"#, "from 1 to 32"),
            (
                r#"{"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_min": 5, "prompt_lookup_max": 4}"#,
                "from 5",
            ),
            (r#"{"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup": 5}"#, r#""prompt_lookup" is not"#),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
