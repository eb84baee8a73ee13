//! One trace through one autoscaler.

use std::time::Duration;

use inflight_policy::{POLL_INTERVAL, Settings};
use serde::Serialize;

use crate::{
    autoscalers::Policy,
    deployment::{Deployment, DeploymentModel},
    engine::EngineModel,
    stats::{RequestStats, Usage},
    trace::Request,
};

/// After the last arrival, a request that is still held gets this long before it is given up as late.
const MAX_WAIT_AFTER_TRACE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Experiment {
    pub model: DeploymentModel,
    /// A request is late if it waits longer for a slot.
    pub late: Duration,
    /// This much of the trace is replayed and left out of the figures.
    pub warm_up: Duration,
}

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub policy: Policy,
    pub target_requests: f64,
    /// Starting and draining pods included.
    pub mean_replicas: f64,
    pub replica_seconds: f64,
    pub peak_replicas: i32,
    pub late_fraction: f64,
    /// Absent if too many requests never had a token.
    pub p95_time_to_first_token_ms: Option<f64>,
    pub scalings: usize,
    pub requests: usize,
}

impl Experiment {
    /// With no pods yet.
    pub fn deployment(&self, records_latency: bool) -> Deployment {
        Deployment::new(self.model.clone(), RequestStats::new(self.late, self.warm_up), records_latency)
    }

    /// Whether the interval that begins at `now` counts.
    pub fn is_counted(&self, now: Duration) -> bool {
        now + POLL_INTERVAL >= self.warm_up
    }

    /// `trace` is in order of arrival, and has a request at or after the warm-up.
    pub fn replay(&self, trace: &[Request], policy: Policy, settings: &Settings) -> Outcome {
        let has_goals = policy == Policy::Inflight && settings.has_goals();
        let mut deployment = self.deployment(has_goals);
        deployment.add_ready_pods(settings.min_replicas.max(1));
        let mut autoscaler = policy.autoscaler(settings);
        let mut arrivals = trace;
        let end = trace.last().map_or(Duration::ZERO, |last| last.arrival);

        let mut pods = Usage::default();
        let mut peak_replicas = 0;
        let mut scalings = 0;
        let mut now = Duration::ZERO;
        while goes_on(now, end, deployment.has_waiting_requests()) {
            let is_counted = self.is_counted(now);
            if is_counted {
                pods.record(deployment.pods());
                peak_replicas = deployment.replicas().max(peak_replicas);
            }
            now += POLL_INTERVAL;
            deployment.serve(&mut arrivals, now);
            let (sample, progress) = deployment.poll();
            let replicas = autoscaler.replicas(deployment.replicas(), sample, &progress, now);
            if is_counted && replicas != deployment.replicas() {
                scalings += 1;
            }
            deployment.scale(replicas);
        }

        let mut stats = deployment.finish();
        Outcome {
            policy,
            target_requests: settings.target,
            mean_replicas: pods.mean(),
            replica_seconds: pods.seconds(),
            peak_replicas,
            late_fraction: stats.late_fraction(),
            p95_time_to_first_token_ms: stats.p95_time_to_first_token_ms(),
            scalings,
            requests: stats.requests(),
        }
    }
}

/// `end` is the last arrival.
pub fn goes_on(now: Duration, end: Duration, has_waiting_requests: bool) -> bool {
    now <= end || (has_waiting_requests && now < end + MAX_WAIT_AFTER_TRACE)
}

impl std::fmt::Display for Experiment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { model: DeploymentModel { engine, pod_starts }, late, .. } = self;
        let EngineModel { slots, step_time, token_time } = engine;
        write!(formatter, "pods start in {pod_starts} and have {slots} slots; ")?;
        write!(formatter, "a step takes {step_time:?} + {token_time:?} a token; late is {late:?} without a slot")
    }
}
