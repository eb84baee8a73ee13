//! Checks of single values, each with an error that names the parameter.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::Api;
use super::error::ApiError;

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
    fits_context("", prompt.len(), api)
}

/// Tokenizes a prompt, unless its length alone rules it out.
pub fn encode_prompt(param: &str, text: &str, add_special_tokens: bool, api: &Api) -> Result<Vec<u32>, ApiError> {
    let tokenizer = &api.engine.tokenizer;
    fits_context("at least ", tokenizer.fewest_tokens(text), api)?;
    tokenizer
        .encode(text, add_special_tokens)
        .map_err(|error| ApiError::invalid(param, format!("cannot tokenize: {error}")))
}

fn fits_context(qualifier: &str, num_tokens: usize, api: &Api) -> Result<(), ApiError> {
    let limit = api.engine.limits.max_model_len;
    if num_tokens < limit {
        return Ok(());
    }
    // Client libraries recognise this error by the words "maximum context length".
    let message = format!(
        "the prompt has {qualifier}{num_tokens} tokens; this model's maximum context length is {limit} tokens, \
         the reply included (--max-model-len)"
    );
    Err(ApiError::invalid("input_tokens", message))
}
