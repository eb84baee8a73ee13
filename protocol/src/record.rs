//! A finished sequence's line in the request log, which the engine writes and the simulator reads.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// It never holds text of the prompt or the reply.
#[derive(Serialize)]
pub struct RequestRecord {
    pub request_id: String,
    pub model: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
    /// The caller's, behind a shared gateway with keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    pub arrived_at: Option<Timestamp>,
    pub gateway_wait_ms: f64,
    pub finish_reason: &'static str,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
    pub preemptions: usize,
    pub e2e_latency_ms: f64,
    pub metrics: Timings,
}

/// The `metrics` of a record or a reply: vLLM's keys with vLLM's meanings, then ours.
#[derive(Default, Serialize)]
pub struct Timings {
    /// vLLM starts this one at first scheduled, unlike its histogram of the same name.
    pub time_to_first_token_ms: Option<f64>,
    pub time_to_first_content_token_ms: Option<f64>,
    pub generation_time_ms: Option<f64>,
    pub queue_time_ms: f64,
    pub mean_itl_ms: Option<f64>,
    pub tokens_per_second: Option<f64>,
    /// Always null.
    pub speculative_decoding: (),

    pub arrival_to_first_token_ms: Option<f64>,
    /// A log leaves it out, unless it is asked to keep every gap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inter_token_latencies_ms: Option<Vec<f64>>,
    pub itl_p50_ms: Option<f64>,
    pub itl_p99_ms: Option<f64>,
    pub itl_max_ms: Option<f64>,
    /// The times that it changed engine. The intervals above run across them.
    pub hand_overs: usize,
}

/// What a reader needs of a [`RequestRecord`] to replay its request.
#[derive(Debug, PartialEq, Deserialize)]
pub struct LoggedRequest {
    pub arrived_at: Timestamp,
    pub gateway_wait_ms: Option<f64>,
    pub prompt_tokens: u64,
    pub cached_tokens: Option<u64>,
    pub completion_tokens: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_record_is_read_back_as_its_request() {
        let arrived_at = "2026-01-31T18:17:03.98Z".parse().unwrap();
        let record = RequestRecord {
            request_id: "cmpl-1".into(),
            model: "chat".into(),
            adapter: None,
            team: None,
            arrived_at: Some(arrived_at),
            gateway_wait_ms: 12.5,
            finish_reason: "stop",
            prompt_tokens: 40,
            cached_tokens: 32,
            completion_tokens: 7,
            preemptions: 0,
            e2e_latency_ms: 90.0,
            metrics: Timings::default(),
        };
        let read: LoggedRequest = serde_json::from_str(&serde_json::to_string(&record).unwrap()).unwrap();
        let (gateway_wait_ms, cached_tokens) = (Some(12.5), Some(32));
        assert_eq!(
            read,
            LoggedRequest { arrived_at, gateway_wait_ms, prompt_tokens: 40, cached_tokens, completion_tokens: 7 }
        );
    }
}
