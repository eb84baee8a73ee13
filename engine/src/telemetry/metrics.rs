//! The metrics of sequences and steps, under vLLM's names and ours.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use inflight_protocol::{Buckets, EngineLoad, Latencies};
use parking_lot::Mutex;
use prometheus::core::Metric;
use prometheus::{Gauge, Histogram, IntCounter, Registry, Result, TextEncoder};
use regex::Regex;

use super::CallInfo;
use super::buckets::{self, FINE, INTER_TOKEN, PREEMPTIONS, REQUEST_TIME, STEP_TOKENS, TIME_TO_FIRST_TOKEN};
use super::calls::CallMetrics;
use super::family::Family;
use super::lora::LoraInfo;
use super::speculation::SpeculationMetrics;
use crate::load::LoadCounter;
use crate::stats::{FinishedRequestStats, RequestStateStats, TokenLatency};

type ReadLoad = fn(&EngineLoad) -> f64;

#[rustfmt::skip]
fn load_gauges(engine: &Family) -> Result<Vec<(Gauge, ReadLoad)>> {
    let by_reason = |reason| engine.with("reason", reason).gauge("vllm:num_requests_waiting_by_reason", "Sequences waiting, by cause.");
    Ok(vec![
        (engine.gauge("vllm:num_requests_running", "Sequences in the running batch.")?, |load| load.running as f64),
        (engine.gauge("vllm:num_requests_waiting", "Sequences waiting to run.")?, |load| load.waiting as f64),
        (by_reason("capacity")?, |load| load.waiting as f64),
        (engine.gauge("vllm:num_requests_total", "Sequences running or waiting.")?,
            |load| (load.running + load.waiting) as f64),
        (engine.gauge("vllm:kv_cache_usage_perc", "Share of the KV cache in use, from 0 to 1.")?,
            |load| load.kv_cache_usage),
        (engine.gauge("inflight_requests", "Requests in flight: the figure that scaling uses.")?,
            |load| load.requests as f64),
    ])
}

fn prompt_counters(engine: &Family) -> Result<[PromptCounter; 5]> {
    let from = |source| {
        engine.with("source", source).counter("vllm:prompt_tokens_by_source_total", "Prompt tokens, by source.")
    };
    let on_device = engine.with("source", "device");
    Ok([
        (engine.counter("vllm:prompt_tokens_total", "Prompt tokens, cached ones included.")?, |all, _| all),
        (engine.counter("vllm:prompt_tokens_cached_total", "Prompt tokens from the cache.")?, |_, cached| cached),
        (on_device.counter("vllm:prompt_tokens_cached_by_source_total", "Cached tokens, by cache.")?, |_, hits| hits),
        (from("local_compute")?, |all, cached| all - cached),
        (from("local_cache_hit")?, |_, cached| cached),
    ])
}

/// A histogram's name, its help, its edges (`None` for token counts), and how it is read from a record.
type RecordHistogram = (&'static str, &'static str, Option<&'static [f64]>, ReadRecord);
type ReadRecord = fn(&FinishedRequestStats) -> Option<f64>;

#[rustfmt::skip]
const RECORD_HISTOGRAMS: [RecordHistogram; 13] = [
    ("inflight_request_queue_time_seconds", "From queued to first scheduled.",
        Some(FINE), |record| seconds(Some(record.queued_time))),
    ("inflight_request_max_inter_token_latency_seconds", "A request's worst gap between tokens.",
        Some(FINE), |record| seconds(record.inter_token_latencies.iter().copied().max())),
    ("vllm:e2e_request_latency_seconds", "From arrival to the end.",
        Some(REQUEST_TIME), |record| seconds(Some(record.e2e_latency))),
    ("vllm:request_queue_time_seconds", "From queued to first scheduled.",
        Some(REQUEST_TIME), |record| seconds(Some(record.queued_time))),
    ("vllm:request_prefill_time_seconds", "From first scheduled to the first token.",
        Some(REQUEST_TIME), |record| seconds(record.prefill_time)),
    ("vllm:request_decode_time_seconds", "From the first token to the last.",
        Some(REQUEST_TIME), |record| seconds(record.decode_time)),
    ("vllm:request_inference_time_seconds", "From first scheduled to the last token.",
        Some(REQUEST_TIME), |record| seconds(record.inference_time)),
    ("vllm:request_time_per_output_token_seconds", "A request's mean gap between tokens.",
        Some(INTER_TOKEN), |record| seconds(record.mean_time_per_output_token())),
    ("vllm:request_num_preemptions", "Times that a request was preempted.",
        Some(PREEMPTIONS), |record| Some(record.num_preemptions as f64)),
    ("vllm:request_prompt_tokens", "Tokens in a request's prompt.",
        None, |record| Some(record.num_prompt_tokens as f64)),
    ("vllm:request_generation_tokens", "Tokens generated for a request.",
        None, |record| Some(record.num_generation_tokens as f64)),
    ("vllm:request_params_max_tokens", "A request's max_tokens.",
        None, |record| Some(record.max_tokens_param as f64)),
    ("vllm:request_prefill_kv_computed_tokens", "Prompt tokens that the prefix cache did not supply.",
        None, |record| record.prefill_time.map(|_| (record.num_prompt_tokens - record.num_cached_tokens) as f64)),
];

fn seconds(interval: Option<Duration>) -> Option<f64> {
    interval.map(|interval| interval.as_secs_f64())
}

pub struct MetricLabels {
    pub model_name: String,
    pub max_model_len: usize,
    pub block_size: usize,
    pub num_blocks: usize,
    pub prefix_caching: bool,
    pub num_lora_slots: usize,
    /// With speculation.
    pub max_draft_tokens: Option<usize>,
}

/// A bucket's label with a whole number. vLLM writes `1.0` where our library writes `1`, and queries match the text.
static WHOLE_EDGE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#",le="(\d+)"\}"#).expect("a valid pattern"));

/// vLLM's histogram of something, and our finer one.
struct LatencyHistograms {
    coarse: Histogram,
    fine: Histogram,
}

impl LatencyHistograms {
    fn new(family: &Family, [coarse, fine]: [&str; 2], help: &str, edges: &[f64]) -> Result<Self> {
        Ok(Self { coarse: family.histogram(coarse, help, edges)?, fine: family.histogram(fine, help, FINE)? })
    }

    fn observe(&self, latency: Duration) {
        self.coarse.observe(latency.as_secs_f64());
        self.fine.observe(latency.as_secs_f64());
    }
}

/// A counter of prompt tokens, and how many of a prompt's tokens and of its cached ones it counts.
type PromptCounter = (IntCounter, fn(usize, usize) -> usize);

pub struct Metrics {
    pub(crate) calls: CallMetrics,
    registry: Registry,
    /// Locked for a scrape, so that one scrape's gauges all come from one reading.
    load_gauges: Mutex<Vec<(Gauge, ReadLoad)>>,
    lora_info: Option<LoraInfo>,
    speculation: Option<SpeculationMetrics>,
    record_histograms: Vec<Histogram>,
    finished: HashMap<&'static str, IntCounter>,
    time_to_first_token: LatencyHistograms,
    time_to_first_token_with_wait: Histogram,
    inter_token_latency: LatencyHistograms,
    step_tokens: Histogram,
    prompt_tokens: [PromptCounter; 5],
    generation_tokens: IntCounter,
    /// Tokens looked up and tokens found; `None` when prefix caching is off.
    prefix_lookups: Option<(IntCounter, IntCounter)>,
    preemptions: IntCounter,
}

impl Metrics {
    pub fn new(labels: &MetricLabels) -> Result<Self> {
        let registry = Registry::new();
        let model = Family::new(&registry).with("model_name", &labels.model_name);
        let engine = model.with("engine", 0);
        Family::new(&registry)
            .with("engine", 0)
            .with("block_size", labels.block_size)
            .with("num_gpu_blocks", labels.num_blocks)
            .with("enable_prefix_caching", if labels.prefix_caching { "True" } else { "False" })
            .gauge("vllm:cache_config_info", "The KV cache's settings.")?
            .set(1.0);

        let token_counts = buckets::one_two_five(labels.max_model_len);
        let record_histogram =
            |&(name, help, edges, _): &RecordHistogram| engine.histogram(name, help, edges.unwrap_or(&token_counts));
        let finished = |reason| {
            let family = engine.with("finished_reason", reason);
            Ok((reason, family.counter("vllm:request_success_total", "Requests that ended, by reason.")?))
        };
        let prefix_lookups = (
            engine.counter("vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache.")?,
            engine.counter("vllm:prefix_cache_hits_total", "Tokens found in the prefix cache.")?,
        );
        let first_token = ["vllm:time_to_first_token_seconds", "inflight_time_to_first_token_seconds"];
        let gaps = ["vllm:inter_token_latency_seconds", "inflight_inter_token_latency_seconds"];
        Ok(Self {
            calls: CallMetrics::new(&model, &engine, &token_counts)?,
            load_gauges: Mutex::new(load_gauges(&engine)?),
            lora_info: (labels.num_lora_slots > 0)
                .then(|| LoraInfo::new(&registry, labels.num_lora_slots))
                .transpose()?,
            speculation: labels.max_draft_tokens.map(|tokens| SpeculationMetrics::new(&engine, tokens)).transpose()?,
            record_histograms: RECORD_HISTOGRAMS.iter().map(record_histogram).collect::<Result<_>>()?,
            finished: ["stop", "length", "abort", "error"].into_iter().map(finished).collect::<Result<_>>()?,
            time_to_first_token: LatencyHistograms::new(
                &engine,
                first_token,
                "From arrival to the first token.",
                TIME_TO_FIRST_TOKEN,
            )?,
            time_to_first_token_with_wait: engine.histogram(
                "inflight_time_to_first_token_with_wait_seconds",
                "From arrival at the gateway to the first token.",
                FINE,
            )?,
            inter_token_latency: LatencyHistograms::new(
                &engine,
                gaps,
                "Each gap between two tokens of a request.",
                INTER_TOKEN,
            )?,
            step_tokens: engine.histogram("vllm:iteration_tokens_total", "Tokens computed in a step.", STEP_TOKENS)?,
            prompt_tokens: prompt_counters(&engine)?,
            generation_tokens: engine.counter("vllm:generation_tokens_total", "Tokens generated.")?,
            prefix_lookups: labels.prefix_caching.then_some(prefix_lookups),
            preemptions: engine.counter("vllm:num_preemptions_total", "Sequences preempted for lack of KV blocks.")?,
            registry,
        })
    }

    /// The text that Prometheus scrapes, with the load as it is now.
    pub fn render(&self, load: &LoadCounter) -> Result<String> {
        let gauges = self.load_gauges.lock();
        if let Some(info) = &self.lora_info {
            info.set(&load.read_by_lora());
        }
        let load = load.read();
        for (gauge, read) in gauges.iter() {
            gauge.set(read(&load));
        }
        let text = TextEncoder::new().encode_to_string(&self.registry.gather())?;
        Ok(WHOLE_EDGE.replace_all(&text, r#",le="$1.0"}"#).into_owned())
    }

    pub fn latencies(&self) -> Latencies {
        Latencies {
            time_to_first_token_seconds: bucket_counts(&self.time_to_first_token.fine),
            time_to_first_token_with_wait_seconds: bucket_counts(&self.time_to_first_token_with_wait),
            inter_token_latency_seconds: bucket_counts(&self.inter_token_latency.fine),
        }
    }

    pub(crate) fn record_step(&self, num_tokens: usize) {
        self.step_tokens.observe(num_tokens as f64);
    }

    pub(crate) fn record_preemption(&self) {
        self.preemptions.inc();
    }

    pub(crate) fn record_prefix_lookup(&self, stats: &RequestStateStats) {
        if let Some((queries, hits)) = &self.prefix_lookups {
            queries.inc_by(stats.num_prompt_tokens() as u64);
            hits.inc_by(stats.num_cached_tokens() as u64);
        }
    }

    /// Takes the very latency that the timeline stored. Waiting for the finished record would hide a slow stream
    /// from alerts until it was over.
    pub(crate) fn record_token(&self, latency: TokenLatency, stats: &RequestStateStats, call: &CallInfo) {
        self.generation_tokens.inc();
        match latency {
            TokenLatency::First(wait) => self.record_prefill(wait, stats, call),
            TokenLatency::Gap(gap) => self.inter_token_latency.observe(gap),
        }
    }

    pub(crate) fn record_draft(&self, num_tokens: usize) {
        if let Some(speculation) = &self.speculation {
            speculation.record_draft(num_tokens);
        }
    }

    /// Its gap of zero is in no histogram. Four of them after each pause would make a latency goal's p95 a p75.
    pub(crate) fn record_token_after_draft(&self, position_in_draft: usize) {
        self.generation_tokens.inc();
        if let Some(speculation) = &self.speculation {
            speculation.record_accepted(position_in_draft);
        }
    }

    /// `wait` is from the call's arrival to its first token, or to its embeddings.
    pub(crate) fn record_prefill(&self, wait: Duration, stats: &RequestStateStats, call: &CallInfo) {
        self.time_to_first_token.observe(wait);
        self.time_to_first_token_with_wait.observe((call.waited + wait).as_secs_f64());
        for (counter, count) in &self.prompt_tokens {
            counter.inc_by(count(stats.num_prompt_tokens(), stats.num_cached_tokens()) as u64);
        }
    }

    pub(crate) fn record_finished(&self, record: &FinishedRequestStats) {
        for (histogram, (.., read)) in self.record_histograms.iter().zip(RECORD_HISTOGRAMS) {
            if let Some(value) = read(record) {
                histogram.observe(value);
            }
        }
        self.finished[record.finish_reason.as_str()].inc();
    }
}

fn bucket_counts(histogram: &Histogram) -> Buckets {
    let metric = histogram.metric();
    let samples = metric.get_histogram();
    let (le, counts) =
        samples.get_bucket().iter().map(|bucket| (bucket.upper_bound(), bucket.cumulative_count())).unzip();
    Buckets { le, counts, count: samples.get_sample_count(), sum: samples.get_sample_sum() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_is_current() {
        let with_every_feature = MetricLabels {
            model_name: "chat".into(),
            max_model_len: 16,
            block_size: 16,
            num_blocks: 1,
            prefix_caching: true,
            num_lora_slots: 1,
            max_draft_tokens: Some(1),
        };
        let metrics = Metrics::new(&with_every_feature).unwrap();
        metrics.lora_info.unwrap().set(&Default::default());
        let introduction = "At `/metrics` of each engine. Those that begin with `vllm:` have vLLM's labels and bucket edges. \
            Those of adapters and of drafts are there only with these features. \
            [Load and latency](../telemetry.md#metrics) says when each is recorded.";
        inflight_reference::check_metrics("engine", introduction, metrics.registry.gather());
    }
}
