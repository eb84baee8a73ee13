//! Parsers for the values of flags.

use std::convert::Infallible;
use std::num::NonZeroUsize;

use serde::de::DeserializeOwned;

pub fn share(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(share) if share > 0.0 && share <= 1.0 => Ok(share),
        _ => Err("it must be above 0 and at most 1"),
    }
}

/// As vLLM reads a variable: anything else is false.
pub fn is_true(text: &str) -> Result<bool, Infallible> {
    Ok(["1", "true"].contains(&text.trim().to_lowercase().as_str()))
}

pub fn json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}

/// A count as vLLM takes it: a lower-case suffix is a power of 1000, and an upper-case one a power of 1024.
pub fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    match number_with_suffix(text) {
        Some(count) if count.get() <= 1 << 30 => Ok(count),
        _ => Err("it must be a number from 1 to 1G, such as 8192 or 8K"),
    }
}

/// Without the slashes around it.
pub fn root_path(text: &str) -> Result<String, &'static str> {
    let prefix = text.trim_matches('/');
    if prefix.contains(['{', '}', '*', ':']) || prefix == "v1" {
        return Err("it must be a plain path, and not /v1");
    }
    Ok(prefix.to_owned())
}

/// -1 sets none.
pub fn limit(text: &str) -> Result<usize, &'static str> {
    if text == "-1" { Ok(usize::MAX) } else { text.parse().map_err(|_| "it must be a whole number, or -1") }
}

fn number_with_suffix(text: &str) -> Option<NonZeroUsize> {
    let units = [('k', 1e3), ('m', 1e6), ('g', 1e9), ('K', 1024.0), ('M', 1024f64.powi(2)), ('G', 1024f64.powi(3))];
    for (suffix, unit) in units {
        if let Some(number) = text.strip_suffix(suffix) {
            return NonZeroUsize::new((number.parse::<f64>().ok()? * unit) as usize);
        }
    }
    text.parse().ok()
}

/// Takes `512MiB` and `1GB` too.
pub fn bytes(text: &str) -> Result<NonZeroUsize, &'static str> {
    const EXPECTED: &str = "it must be a size, such as 536870912 or 512MiB";
    if let Some(bytes) = number_with_suffix(text) {
        return Ok(bytes);
    }
    let size = text.parse::<bytesize::ByteSize>().map_err(|_| EXPECTED)?;
    NonZeroUsize::new(size.as_u64() as usize).ok_or(EXPECTED)
}

#[derive(Clone, Copy)]
pub enum ContextLength {
    Tokens(NonZeroUsize),
    /// As much of the model's as the KV cache holds.
    WhatFits,
}

pub fn context_length(text: &str) -> Result<ContextLength, &'static str> {
    if text == "-1" || text.eq_ignore_ascii_case("auto") {
        Ok(ContextLength::WhatFits)
    } else {
        count(text).map(ContextLength::Tokens)
    }
}
