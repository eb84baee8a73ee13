//! Who used what: a shared gateway's metrics by team and model.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry, Result, exponential_buckets,
    register_histogram_vec_with_registry as histograms, register_int_counter_vec_with_registry as counters,
    register_int_gauge_vec_with_registry as gauges,
};

/// Why the gateway did not send a team's request to an engine.
#[derive(Clone, Copy)]
pub enum Refusal {
    /// The body names no model or cannot be read, or the path is not for this team.
    BadRequest,
    /// No model has this name, or the team may not use it.
    UnknownModel,
    MaxRequests,
    Suspended,
    QueueFull,
    QueueTimeout,
}

impl Refusal {
    fn label(self) -> &'static str {
        match self {
            Self::BadRequest => "bad_request",
            Self::UnknownModel => "unknown_model",
            Self::MaxRequests => "max_requests",
            Self::Suspended => "suspended",
            Self::QueueFull => "queue_full",
            Self::QueueTimeout => "queue_timeout",
        }
    }
}

pub struct TeamMetrics {
    requests: IntCounterVec,
    open: IntGaugeVec,
    prompt_tokens: IntCounterVec,
    completion_tokens: IntCounterVec,
    queue_seconds: HistogramVec,
    refusals: IntCounterVec,
}

impl TeamMetrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let labels = &["team", "model"];
        // From 4 ms to 17 minutes. They are few, since there is a set for each team and model.
        let edges = exponential_buckets(0.004, 4.0, 10)?;
        Ok(Self {
            requests: counters!(
                "team_requests_total",
                "Requests that were not refused, once their reply begins.",
                labels,
                registry
            )?,
            open: gauges!("team_open_requests", "Requests that are open, held or not.", labels, registry)?,
            prompt_tokens: counters!("team_prompt_tokens_total", "Tokens of prompts.", labels, registry)?,
            completion_tokens: counters!("team_completion_tokens_total", "Tokens of replies.", labels, registry)?,
            queue_seconds: histograms!("team_queue_seconds", "The wait for an engine.", labels, edges, registry)?,
            refusals: counters!(
                "team_refusals_total",
                "Requests that the gateway refused.",
                &["team", "model", "reason"],
                registry
            )?,
        })
    }

    pub fn usage(&self, team: &str, model: &str) -> TeamUsage {
        let labels = &[team, model];
        let open = self.open.with_label_values(labels);
        open.inc();
        TeamUsage {
            requests: self.requests.with_label_values(labels),
            open,
            prompt_tokens: TokenCount::new(self.prompt_tokens.with_label_values(labels)),
            completion_tokens: TokenCount::new(self.completion_tokens.with_label_values(labels)),
            queue_seconds: self.queue_seconds.with_label_values(labels),
        }
    }

    pub fn record_refusal(&self, team: &str, model: &str, refusal: Refusal) {
        self.refusals.with_label_values(&[team, model, refusal.label()]).inc();
    }
}

/// What one call adds to its team's metrics. The call counts as open until this is dropped.
pub struct TeamUsage {
    requests: IntCounter,
    open: IntGauge,
    pub prompt_tokens: TokenCount,
    pub completion_tokens: TokenCount,
    queue_seconds: Histogram,
}

impl TeamUsage {
    pub fn record_request(&self) {
        self.requests.inc();
    }

    pub fn record_wait(&self, waited: Duration) {
        self.queue_seconds.observe(waited.as_secs_f64());
    }
}

impl Drop for TeamUsage {
    fn drop(&mut self) {
        self.open.dec();
    }
}

/// The gateway may hear of a call's tokens one by one, and again as a total, and from several engines. Each counts once.
pub struct TokenCount {
    counter: IntCounter,
    of_call: AtomicU64,
}

impl TokenCount {
    fn new(counter: IntCounter) -> Self {
        Self { counter, of_call: AtomicU64::new(0) }
    }

    pub fn add_one(&self) {
        self.of_call.fetch_add(1, Relaxed);
        self.counter.inc();
    }

    pub fn raise_to(&self, total: u64) {
        let before = self.of_call.fetch_max(total, Relaxed);
        self.counter.inc_by(total.saturating_sub(before));
    }
}
