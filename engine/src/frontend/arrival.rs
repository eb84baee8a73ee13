//! How a request reached the engine.

use std::time::{Duration, Instant, SystemTime};

use super::Origin;
use crate::telemetry::CallInfo;

#[derive(Clone)]
pub struct Arrival {
    pub time: Instant,
    /// At the gateway, before that.
    pub waited: Duration,
    /// The `traceparent` and `tracestate` headers, where the caller sent them.
    pub trace_headers: Vec<(String, String)>,
    /// The caller's, if a shared gateway has named it.
    pub team: Option<String>,
    pub origin: Origin,
}

impl Arrival {
    /// For a call that has no adapter and samples nothing.
    pub(crate) fn into_call_info(self, now: Instant) -> CallInfo {
        CallInfo {
            arrived_at: SystemTime::now() - (now - self.time),
            waited: self.waited,
            trace_headers: self.trace_headers,
            team: self.team,
            lora: None,
            sampling: None,
        }
    }
}
