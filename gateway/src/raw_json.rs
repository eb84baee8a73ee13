//! Reads parts of a body that are kept as raw JSON, without building what is not needed.

use serde::{Deserialize, de::IgnoredAny};

/// `None` if it is not a list. `IgnoredAny` has no size, so nothing is allocated.
pub fn count_items(json: &str) -> Option<usize> {
    if !json.starts_with('[') {
        return None;
    }
    Some(serde_json::from_str::<Vec<IgnoredAny>>(json).ok()?.len())
}

/// The type is checked first, since serde's error would quote a string at six times its size.
pub fn parse_object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    if !json.trim_ascii_start().starts_with(b"{") {
        return None;
    }
    serde_json::from_slice(json).ok()
}
