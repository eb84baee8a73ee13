//! What a reply takes from the clock and from chance when it begins. An engine that resumes the reply is given the same.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// The reply's `created`, and the date for a chat template.
    pub time: Timestamp,
    /// From `X-Request-Id`, which the engine may have made up itself.
    pub header_id: Option<String>,
    /// For a request that brings no id.
    pub random_id: u64,
    /// The ids of its tool calls follow from this.
    pub call_id_seed: u64,
}

impl Origin {
    pub fn new(header_id: Option<String>) -> Self {
        Self { time: Timestamp::now(), header_id, random_id: rand::random(), call_id_seed: rand::random() }
    }
}
