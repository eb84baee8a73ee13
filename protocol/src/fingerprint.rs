//! Tells whether two engines would write the same replies.

use serde::{Deserialize, Serialize};

/// A hash of all that shapes a model's replies, or of an adapter. It is written in hexadecimal, since many readers of
/// JSON round large numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    pub fn from_hash(&[a, b, c, d, e, f, g, h, ..]: &[u8; 32]) -> Self {
        Self(u64::from_le_bytes([a, b, c, d, e, f, g, h]))
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        format!("{:016x}", fingerprint.0)
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}
