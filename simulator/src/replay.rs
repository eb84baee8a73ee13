//! One trace through one autoscaler.

use std::time::Duration;

use inflight_policy::{POLL_INTERVAL, Settings};
use serde::Serialize;

use crate::{
    autoscalers::Policy,
    deployment::{Deployment, DeploymentModel, Recorder},
    engine::EngineModel,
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

/// What the requests that arrived after the warm-up went through.
struct RequestStats<'a> {
    experiment: &'a Experiment,
    on_time: usize,
    times_to_first_token: Vec<Duration>,
}

impl Recorder for RequestStats<'_> {
    fn got_slot(&mut self, arrival: Duration, after: Duration) {
        if arrival >= self.experiment.warm_up && after <= self.experiment.late {
            self.on_time += 1;
        }
    }

    fn got_first_token(&mut self, arrival: Duration, after: Duration) {
        if arrival >= self.experiment.warm_up {
            self.times_to_first_token.push(after);
        }
    }
}

impl Experiment {
    /// `trace` is in order of arrival, and has a request at or after the warm-up.
    pub fn replay(&self, trace: &[Request], policy: Policy, settings: &Settings) -> Outcome {
        let has_goals = policy == Policy::Inflight && settings.has_goals();
        let mut deployment = Deployment::new(self.model.clone(), settings.min_replicas.max(1), has_goals);
        let mut autoscaler = policy.autoscaler(settings);
        let mut arrivals = trace.iter().copied().peekable();
        let end = trace.last().map_or(Duration::ZERO, |last| last.arrival);
        let requests = trace.iter().filter(|request| request.arrival >= self.warm_up).count();

        let mut stats = RequestStats { experiment: self, on_time: 0, times_to_first_token: Vec::new() };
        let mut pod_ticks = 0;
        let mut ticks = 0;
        let mut peak_replicas = 0;
        let mut scalings = 0;
        let mut now = Duration::ZERO;
        while now <= end || (stats.times_to_first_token.len() < requests && now < end + MAX_WAIT_AFTER_TRACE) {
            let is_counted = now + POLL_INTERVAL >= self.warm_up;
            if is_counted {
                pod_ticks += deployment.pods();
                ticks += 1;
                peak_replicas = deployment.replicas().max(peak_replicas);
            }
            now += POLL_INTERVAL;
            while let Some(request) = arrivals.next_if(|request| request.arrival <= now) {
                deployment.arrive(request, &mut stats);
            }
            deployment.run_until(now, &mut stats);
            let (sample, progress) = deployment.poll();
            let replicas = autoscaler.replicas(deployment.replicas(), sample, &progress, now);
            if is_counted && replicas != deployment.replicas() {
                scalings += 1;
            }
            deployment.scale(replicas);
        }

        stats.times_to_first_token.sort_unstable();
        let p95 = stats.times_to_first_token.get((requests * 95).div_ceil(100) - 1);
        Outcome {
            policy,
            target_requests: settings.target,
            mean_replicas: pod_ticks as f64 / f64::from(ticks),
            replica_seconds: pod_ticks as f64 * POLL_INTERVAL.as_secs_f64(),
            peak_replicas,
            late_fraction: (requests - stats.on_time) as f64 / requests as f64,
            p95_time_to_first_token_ms: p95.map(|time| time.as_micros() as f64 / 1e3),
            scalings,
            requests,
        }
    }
}

impl std::fmt::Display for Experiment {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { model: DeploymentModel { engine, pod_starts }, late, .. } = self;
        let EngineModel { slots, step_time, token_time } = engine;
        write!(formatter, "pods start in {pod_starts} and have {slots} slots; ")?;
        write!(formatter, "a step takes {step_time:?} + {token_time:?} a token; late is {late:?} without a slot")
    }
}
