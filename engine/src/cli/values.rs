//! Parsers for the values of flags.

use std::num::NonZeroUsize;

use serde::de::DeserializeOwned;

pub fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0).ok_or("it must be above 0 and at most 1")
}

pub fn json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text)
}

/// A count as vLLM takes it: a lower-case suffix is a power of 1000, and an upper-case one a power of 1024.
pub fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    scaled(text).filter(|count| count.get() <= 1 << 30).ok_or("it must be a number from 1 to 1G, such as 8192 or 8K")
}

fn scaled(text: &str) -> Option<NonZeroUsize> {
    let units = [('k', 1e3), ('m', 1e6), ('g', 1e9), ('K', 1024.0), ('M', 1024f64.powi(2)), ('G', 1024f64.powi(3))];
    let scaled = units
        .iter()
        .find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?.parse::<f64>().ok()? * unit) as usize));
    scaled.or(text.parse().ok()).and_then(NonZeroUsize::new)
}

/// Takes `512MiB` and `1GB` too.
pub fn bytes(text: &str) -> Result<NonZeroUsize, &'static str> {
    let sized = || NonZeroUsize::new(text.parse::<bytesize::ByteSize>().ok()?.as_u64() as usize);
    scaled(text).or_else(sized).ok_or("it must be a size, such as 536870912 or 512MiB")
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
