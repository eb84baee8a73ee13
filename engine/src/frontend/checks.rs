//! Checks of single values, each with an error that names the parameter.

use std::fmt::Display;
use std::ops::RangeInclusive;

use inflight_serving::ApiError;

pub fn within<T: PartialOrd + Display>(param: &str, value: T, range: RangeInclusive<T>) -> Result<T, ApiError> {
    if range.contains(&value) {
        return Ok(value);
    }
    let message = format!("{param} must be from {} to {}, not {value}", range.start(), range.end());
    Err(ApiError::invalid(param, message).because("a number is out of range"))
}

/// For a count that may be left out.
pub fn count_within(param: &str, value: Option<i64>, range: RangeInclusive<usize>) -> Result<Option<usize>, ApiError> {
    let Some(value) = value else { return Ok(None) };
    Ok(Some(within(param, value, *range.start() as i64..=*range.end() as i64)? as usize))
}

pub fn in_one_call(param: &str, count: usize, limit: usize, things: &str) -> Result<(), ApiError> {
    if count > limit {
        let message = format!("the call comes to {count} {things}; one call takes {limit}");
        return Err(ApiError::invalid(param, message).because("the call is too large"));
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
