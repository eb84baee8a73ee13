//! One model during a run: its deployment, and the count that the operator's policy wants for it.

use std::time::Duration;

use inflight_policy::{
    Observations, decide,
    lending::{Claim, DemandTracker},
};

use crate::{deployment::Deployment, replay::Experiment, resource::Resource, stats::Usage, trace::Request};

/// What every run of one model begins with.
pub struct Workload {
    pub resource: Resource,
    pub trace: Vec<Request>,
    /// With this model's slots.
    pub experiment: Experiment,
}

pub struct Member<'a> {
    pub resource: &'a Resource,
    pub deployment: Deployment,
    pub wanted: i32,
    pub devices: Usage,
    arrivals: &'a [Request],
    observations: Observations,
    demand: DemandTracker,
}

impl<'a> Member<'a> {
    /// With no pods yet.
    pub fn new(Workload { resource, trace, experiment }: &'a Workload) -> Self {
        let settings = &resource.settings;
        Self {
            resource,
            deployment: experiment.deployment(settings.has_goals()),
            // A new resource starts one pod, to prove its model.
            wanted: settings.min_replicas.max(1).min(settings.max_replicas),
            devices: Usage::default(),
            arrivals: trace,
            observations: Observations::default(),
            demand: DemandTracker::default(),
        }
    }

    /// Serves its requests until `now`, and then decides on its count.
    pub fn advance(&mut self, now: Duration) {
        self.deployment.serve(&mut self.arrivals, now);
        let settings = &self.resource.settings;
        let (sample, progress) = self.deployment.poll();
        self.observations.record(settings, sample, &progress, now);
        if let Some(decision) = decide(settings, self.wanted, &self.observations, now) {
            self.wanted = decision.replicas;
        }
        // As in the operator: while it is idle it does not grow, and stops asking for the engines that others took.
        if sample.requests == 0 && !sample.active {
            self.wanted = self.wanted.min(self.deployment.replicas()).max(settings.min_replicas);
        }
    }

    pub fn claim(&mut self, now: Duration) -> Claim {
        let Resource { settings, is_autoscaled, pool, .. } = self.resource;
        let wanted = self.wanted.unsigned_abs();
        let claim = if *is_autoscaled {
            self.demand.autoscaled(settings, &self.observations, wanted, now)
        } else {
            self.demand.fixed(self.observations.latest(), wanted, wanted, now)
        };
        Claim { priority: pool.as_ref().map_or(0, |pool| pool.priority), ..claim }
    }
}
