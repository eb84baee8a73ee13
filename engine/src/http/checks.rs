//! Checks of single values, each with an error that names the parameter.

use std::fmt::Display;
use std::ops::RangeInclusive;

use inflight_serving::ApiError;

use super::Api;

/// Four times what prose and code take.
const MAX_BYTES_PER_TOKEN: usize = 16;
const ALWAYS_TOKENIZED_BYTES: usize = 512 << 10;

pub fn within<T: PartialOrd + Display>(param: &str, value: T, range: RangeInclusive<T>) -> Result<T, ApiError> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(ApiError::invalid(param, format!("{param} must be from {} to {}, not {value}", range.start(), range.end())))
}

/// For a count that may be left out.
pub fn count_within(param: &str, value: Option<i64>, range: RangeInclusive<usize>) -> Result<Option<usize>, ApiError> {
    value.map(|value| Ok(within(param, value, *range.start() as i64..=*range.end() as i64)? as usize)).transpose()
}

pub fn in_one_call(param: &str, count: usize, limit: usize, things: &str) -> Result<(), ApiError> {
    if count > limit {
        return Err(ApiError::invalid(param, format!("the call comes to {count} {things}; one call takes {limit}")));
    }
    Ok(())
}

pub fn known_tokens(param: &str, tokens: impl IntoIterator<Item = u32>, vocab_size: usize) -> Result<(), ApiError> {
    match tokens.into_iter().find(|&token| token as usize >= vocab_size) {
        Some(token) => {
            Err(ApiError::invalid(param, format!("token id {token} is outside the vocabulary of {vocab_size}")))
        }
        None => Ok(()),
    }
}

pub fn servable_prompt(param: &str, prompt: &[u32], api: &Api) -> Result<(), ApiError> {
    if prompt.is_empty() {
        return Err(ApiError::invalid(param, "the prompt is empty"));
    }
    known_tokens(param, prompt.iter().copied(), api.model.vocab_size)?;
    if prompt.len() >= api.engine.limits.max_model_len {
        return Err(too_long(&format!("{} tokens", prompt.len()), api));
    }
    Ok(())
}

/// Tokenizes a text, unless it is far beyond any context. Tokenizing can take 200 times a text's size in memory.
pub fn encode_prompt(param: &str, text: &str, add_special_tokens: bool, api: &Api) -> Result<Vec<u32>, ApiError> {
    let limit = (api.engine.limits.max_model_len * MAX_BYTES_PER_TOKEN).max(ALWAYS_TOKENIZED_BYTES);
    if text.len() > limit {
        return Err(too_long(&format!("{} bytes, of which {limit} could be tokenized", text.len()), api));
    }
    let tokens = api.engine.tokenizer.encode(text, add_special_tokens);
    tokens.map_err(|error| ApiError::invalid(param, format!("cannot tokenize: {error}")))
}

fn too_long(size: &str, api: &Api) -> ApiError {
    // Client libraries recognise this error by the words "maximum context length".
    let message = format!(
        "the prompt has {size}; this model's maximum context length is {} tokens, the reply included (--max-model-len)",
        api.engine.limits.max_model_len
    );
    ApiError::invalid("input_tokens", message)
}
