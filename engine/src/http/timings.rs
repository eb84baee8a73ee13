use std::time::Duration;

use serde_json::{Value, json};

use crate::stats::FinishedRequestStats;

/// A reply's `metrics` object: vLLM's keys with vLLM's meanings, then ours.
pub fn timings(record: &FinishedRequestStats) -> Value {
    let ms = |interval: Duration| interval.as_nanos() as f64 / 1e6;
    let inference_time = record.inference_time.filter(|time| !time.is_zero());
    json!({
        // vLLM starts this one at first scheduled, unlike its histogram of the same name.
        "time_to_first_token_ms": record.prefill_time.map(ms),
        "time_to_first_content_token_ms": record.time_to_first_content.map(ms),
        "generation_time_ms": record.decode_time.map(ms),
        "queue_time_ms": ms(record.queued_time),
        "mean_itl_ms": record.mean_time_per_output_token().map(ms),
        "tokens_per_second": inference_time.map(|time| record.num_generation_tokens as f64 / time.as_secs_f64()),
        "speculative_decoding": null,

        "arrival_to_first_token_ms": record.time_to_first_token.map(ms),
        "inter_token_latencies_ms": record.inter_token_latencies.iter().copied().map(ms).collect::<Value>(),
        "itl_p50_ms": record.inter_token_percentile(50).map(ms),
        "itl_p99_ms": record.inter_token_percentile(99).map(ms),
        "itl_max_ms": record.inter_token_percentile(100).map(ms),
    })
}
