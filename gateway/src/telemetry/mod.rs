//! Every metric of the gateway. A shared gateway has a set of them for each backend, which goes when the backend does.

mod teams;

use std::{collections::BTreeMap, time::Duration};

use inflight_protocol::GatewayLoad;
use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, Registry, Result, TextEncoder, exponential_buckets,
    proto::MetricFamily, register_histogram_with_registry as histogram,
    register_int_counter_vec_with_registry as counters, register_int_counter_with_registry as counter,
    register_int_gauge_with_registry as gauge,
};

use teams::TeamMetrics;
pub use teams::{Refusal, TeamUsage};

use crate::backend::RoutedBy;

const PREFIX: &str = "inflight_gateway";

/// Why the gateway refused or lost a call.
#[derive(Clone, Copy)]
pub enum FailureReason {
    Unauthorized,
    QueueFull,
    QueueTimeout,
    EnginesFailed,
    StreamBroken,
}

impl FailureReason {
    const ALL: [Self; 5] =
        [Self::Unauthorized, Self::QueueFull, Self::QueueTimeout, Self::EnginesFailed, Self::StreamBroken];

    fn label(self) -> &'static str {
        match self {
            Self::Unauthorized => "unauthorized",
            Self::QueueFull => "queue_full",
            Self::QueueTimeout => "queue_timeout",
            Self::EnginesFailed => "engines_failed",
            Self::StreamBroken => "stream_broken",
        }
    }
}

/// Why a reply changed engine.
#[derive(Clone, Copy)]
pub enum HandOverCause {
    /// The connection broke.
    Broken,
    Silent,
    /// The engine said that it could not go on.
    Failed,
    Leaving,
}

impl HandOverCause {
    const ALL: [Self; 4] = [Self::Broken, Self::Silent, Self::Failed, Self::Leaving];

    fn label(self) -> &'static str {
        match self {
            Self::Broken => "broken",
            Self::Silent => "silent",
            Self::Failed => "failed",
            Self::Leaving => "leaving",
        }
    }
}

fn routed_by_label(routed_by: RoutedBy) -> &'static str {
    match routed_by {
        RoutedBy::Load => "load",
        RoutedBy::Prefix => "prefix",
        RoutedBy::Adapter => "adapter",
    }
}

pub struct Telemetry {
    registry: Registry,
    open: IntGauge,
    queued: IntGauge,
    engines: IntGauge,
    routed: IntCounterVec,
    failures: IntCounterVec,
    retries: IntCounter,
    hand_overs: IntCounterVec,
    journals_dropped: IntCounter,
    queue_seconds: Histogram,
    first_byte_seconds: Histogram,
    teams: TeamMetrics,
}

impl Telemetry {
    pub fn new() -> Result<Self> {
        Self::in_registry(Registry::new_custom(Some(PREFIX.into()), None)?)
    }

    /// With the label that a PodMonitor gives the pods of a resource's own gateway, so that the same queries work.
    pub fn of_backend(name: &str) -> Result<Self> {
        let labels = [("deployment".to_owned(), name.to_owned())];
        Self::in_registry(Registry::new_custom(Some(PREFIX.into()), Some(labels.into()))?)
    }

    fn in_registry(registry: Registry) -> Result<Self> {
        // From 1 ms to 17 minutes.
        let edges = exponential_buckets(0.001, 2.0, 21)?;
        let telemetry = Self {
            open: gauge!("open_requests", "Inference requests that are open, held or not.", registry)?,
            queued: gauge!("queued_requests", "Sequences that wait here for an engine.", registry)?,
            engines: gauge!("engines", "Engines that can be sent requests.", registry)?,
            routed: counters!("routed_total", "Requests sent to an engine, by what chose it.", &["by"], registry)?,
            failures: counters!("failures_total", "Requests that the gateway refused or lost.", &["reason"], registry)?,
            retries: counter!("retries_total", "Requests sent again after an engine failed.", registry)?,
            hand_overs: counters!(
                "hand_overs_total",
                "Replies that another engine went on with.",
                &["cause"],
                registry
            )?,
            journals_dropped: counter!("journals_dropped_total", "Replies too large to stay resumable.", registry)?,
            queue_seconds: histogram!("queue_seconds", "The wait for an engine.", edges.clone(), registry)?,
            first_byte_seconds: histogram!("first_byte_seconds", "From arrival to the reply's body.", edges, registry)?,
            teams: TeamMetrics::new(&registry)?,
            registry,
        };
        // Prometheus's `rate` misses a counter's first increase unless the series was exported at 0 before.
        for routed_by in [RoutedBy::Load, RoutedBy::Prefix, RoutedBy::Adapter] {
            telemetry.routed.with_label_values(&[routed_by_label(routed_by)]);
        }
        for reason in FailureReason::ALL {
            telemetry.failures.with_label_values(&[reason.label()]);
        }
        for cause in HandOverCause::ALL {
            telemetry.hand_overs.with_label_values(&[cause.label()]);
        }
        Ok(telemetry)
    }

    pub fn record_routing(&self, waited: Duration, routed_by: RoutedBy) {
        self.queue_seconds.observe(waited.as_secs_f64());
        self.routed.with_label_values(&[routed_by_label(routed_by)]).inc();
    }

    pub fn record_retry(&self) {
        self.retries.inc();
    }

    pub fn record_hand_over(&self, cause: HandOverCause) {
        self.hand_overs.with_label_values(&[cause.label()]).inc();
    }

    pub fn record_dropped_journal(&self) {
        self.journals_dropped.inc();
    }

    pub fn record_first_byte(&self, since_arrival: Duration) {
        self.first_byte_seconds.observe(since_arrival.as_secs_f64());
    }

    pub fn record_failure(&self, reason: FailureReason) {
        self.failures.with_label_values(&[reason.label()]).inc();
    }

    /// `model` must be a name from the configuration or empty, and never a client's own text.
    pub fn team_usage(&self, team: &str, model: &str) -> TeamUsage {
        self.teams.usage(team, model)
    }

    pub fn record_refusal(&self, team: &str, model: &str, refusal: Refusal) {
        self.teams.record_refusal(team, model, refusal);
    }

    pub fn gather(&self, load: &GatewayLoad) -> Vec<MetricFamily> {
        self.open.set(load.server_load as i64);
        self.queued.set(load.queued as i64);
        self.engines.set(load.engines as i64);
        self.registry.gather()
    }

    /// Of a shared gateway itself: the requests that were refused before they had a backend.
    pub fn gather_refusals(&self) -> Vec<MetricFamily> {
        let mut families = self.registry.gather();
        families
            .retain(|family| family.name().ends_with("_failures_total") || family.name().ends_with("_refusals_total"));
        families
    }
}

/// The format allows each name once, so families of the same name are joined.
pub fn render(families: impl IntoIterator<Item = MetricFamily>) -> Result<String> {
    let mut by_name = BTreeMap::<String, MetricFamily>::new();
    for mut family in families {
        match by_name.get_mut(family.name()) {
            Some(first) => first.mut_metric().extend(family.take_metric()),
            None => _ = by_name.insert(family.name().to_owned(), family),
        }
    }
    TextEncoder::new().encode_to_string(&Vec::from_iter(by_name.into_values()))
}

#[cfg(test)]
mod tests {
    use super::{Refusal::*, *};

    #[test]
    fn the_reference_is_current() {
        // A team's series exist only once it has called.
        let telemetry = Telemetry::new().unwrap();
        telemetry.team_usage("search", "chat");
        for refusal in [BadRequest, UnknownModel, MaxRequests, Suspended, QueueFull, QueueTimeout] {
            telemetry.record_refusal("search", "chat", refusal);
        }
        let introduction = "At `/metrics` of each gateway pod, on port 8000. A [shared gateway](../shared-gateway.md#who-used-what) \
            adds the label `deployment`, and only it has the metrics of teams.";
        inflight_reference::check_metrics("gateway", introduction, telemetry.registry.gather());
    }
}
