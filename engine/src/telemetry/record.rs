//! What is kept of each finished sequence beyond the metrics. No prompt or reply text ever reaches here.

use std::time::{Duration, SystemTime};

use inflight_protocol::{RequestRecord, Timings};

use crate::stats::FinishedRequestStats;

/// What the sequences of one call have in common.
pub struct CallInfo {
    pub arrived_at: SystemTime,
    /// At the gateway, before that.
    pub waited: Duration,
    /// The `traceparent` and `tracestate` headers, where the caller sent them.
    pub trace_headers: Vec<(String, String)>,
    pub team: Option<String>,
    /// The name of its adapter.
    pub lora: Option<String>,
    /// `None` if the call generates nothing.
    pub sampling: Option<SamplingInfo>,
}

pub struct SamplingInfo {
    pub n: usize,
    pub temperature: f32,
    pub top_p: f32,
}

/// Runs on the runner's thread, so it must not wait. Dropping it flushes it.
pub type RecordSink = Box<dyn FnMut(&FinishedRequestStats, &CallInfo) + Send>;

/// A line of JSON on standard output for each record. If that cannot keep up, lines are dropped and no step is delayed.
pub fn log_sink(model_name: String, with_every_gap: bool) -> RecordSink {
    let (mut output, flush_on_drop) = tracing_appender::non_blocking(std::io::stdout());
    Box::new(move |record, call| {
        let _held = &flush_on_drop;
        let mut metrics = timings(record);
        if !with_every_gap {
            metrics.inter_token_latencies_ms = None;
        }
        let line = RequestRecord {
            request_id: record.request_id.clone(),
            model: model_name.clone(),
            adapter: call.lora.clone(),
            team: call.team.clone(),
            arrived_at: call.arrived_at.try_into().ok(),
            gateway_wait_ms: milliseconds(call.waited),
            finish_reason: record.finish_reason.as_str(),
            prompt_tokens: record.num_prompt_tokens,
            cached_tokens: record.num_cached_tokens,
            completion_tokens: record.num_generation_tokens,
            preemptions: record.num_preemptions,
            e2e_latency_ms: milliseconds(record.e2e_latency),
            metrics,
        };
        // One write, since the writer drops whole ones.
        let line = serde_json::to_string(&line).expect("a record has no map") + "\n";
        let _ = std::io::Write::write_all(&mut output, line.as_bytes());
    })
}

fn milliseconds(interval: Duration) -> f64 {
    interval.as_nanos() as f64 / 1e6
}

pub fn timings(record: &FinishedRequestStats) -> Timings {
    let inference_time = record.inference_time.filter(|time| !time.is_zero());
    Timings {
        time_to_first_token_ms: record.prefill_time.map(milliseconds),
        time_to_first_content_token_ms: record.time_to_first_content.map(milliseconds),
        generation_time_ms: record.decode_time.map(milliseconds),
        queue_time_ms: milliseconds(record.queued_time),
        mean_itl_ms: record.mean_time_per_output_token().map(milliseconds),
        tokens_per_second: inference_time.map(|time| record.num_generation_tokens as f64 / time.as_secs_f64()),
        speculative_decoding: (),
        arrival_to_first_token_ms: record.time_to_first_token.map(milliseconds),
        inter_token_latencies_ms: Some(record.inter_token_latencies.iter().copied().map(milliseconds).collect()),
        itl_p50_ms: record.inter_token_percentile(50).map(milliseconds),
        itl_p99_ms: record.inter_token_percentile(99).map(milliseconds),
        itl_max_ms: record.inter_token_percentile(100).map(milliseconds),
        hand_overs: record.num_hand_overs,
    }
}
