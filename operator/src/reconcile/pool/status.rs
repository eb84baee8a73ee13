//! The status of an EnginePool. Pure.

use std::collections::{BTreeMap, HashMap};

use inflight_crds::{EnginePoolSpec, EnginePoolStatus, PoolShare};
use inflight_protocol::pool::EngineErrors;
use jiff::Timestamp;

use super::{loans::Loans, members::Members};
use crate::{
    cluster::PodSet,
    reconcile::{
        diagnosis::{PodEvents, PodFailure, pod_failure},
        plan::Rollout,
        problem::Problem,
        status::{ConditionState, EngineCounts, Progress, into_conditions, is_settled},
    },
};

const MAX_MESSAGE_CHARS: usize = 2048;

pub struct PoolStatusInputs<'a> {
    pub generation: Option<i64>,
    pub is_spec_new: bool,
    /// Absent if it cannot be read.
    pub spec: Option<&'a EnginePoolSpec>,
    pub desired_replicas: i32,
    /// Of the pool's Deployment.
    pub counts: Option<EngineCounts>,
    pub pod_set: &'a PodSet,
    pub pod_events: &'a PodEvents,
    pub members: &'a Members,
    pub loans: &'a Loans,
    pub config_version: u32,
    pub reports: &'a HashMap<String, EngineErrors>,
    pub problem: Option<&'a Problem>,
    pub time: Timestamp,
}

impl PoolStatusInputs<'_> {
    pub fn build(&self, before: &EnginePoolStatus) -> EnginePoolStatus {
        let was_settled = before.observed_generation == self.generation && is_settled(&before.conditions);
        let resources = self.shares();
        let ready = self.ready();
        let progress = self.progress(&ready, was_settled);
        let demand_met = demand_met(&resources);
        let summary = match &progress {
            Progress::Stalled(state) | Progress::Reconciling(state) => state,
            Progress::Settled if !demand_met.holds => &demand_met,
            Progress::Settled => &ready,
        };
        let summary = Some(summary.reason.clone());

        let mut states = vec![("Ready", ready)];
        states.extend(progress.into_conditions());
        states.extend([("DemandMet", demand_met), ("WeightsCached", self.weights_cached())]);
        EnginePoolStatus {
            observed_generation: self.generation,
            summary,
            replicas: self.loans.0.len() as i32,
            ready_replicas: self.num_ready(),
            desired_replicas: self.desired_replicas,
            spare_replicas: self.loans.spare_pods().len() as i32,
            resources,
            conditions: into_conditions(states, &before.conditions, self.generation, self.time),
        }
    }

    fn num_ready(&self) -> i32 {
        self.loans.0.values().filter(|loan| loan.status.is_some()).count() as i32
    }

    fn shares(&self) -> Vec<PoolShare> {
        let mut shares = Vec::new();
        for (name, member) in self.members {
            let holds = self.loans.num_held_by(name);
            // More engines would not help a model that has just failed to load.
            let needs = if member.claim.may_load { member.claim.needed } else { member.claim.needed.min(holds) };
            shares.push(PoolShare {
                name: name.clone(),
                priority: member.claim.priority,
                holds: holds as i32,
                wants: member.claim.wanted as i32,
                needs: needs as i32,
            });
        }
        shares
    }

    fn ready(&self) -> ConditionState {
        let num_ready = self.num_ready();
        // A transient API error says nothing about pods that are there.
        if let Some(problem) = self.problem.filter(|it| num_ready == 0 || !matches!(it, Problem::ApiError { .. })) {
            return problem.into();
        }
        match (num_ready, self.desired_replicas) {
            (0, 0) => ConditionState::new(true, "ScaledToZero", "no pod is wanted"),
            (0, _) => self
                .failures()
                .first()
                .map_or(ConditionState::new(false, "NoReadyPod", "no engine is ready yet"), Into::into),
            (_, desired) => ConditionState::new(true, "Serving", format!("{num_ready} ready, {desired} wanted")),
        }
    }

    /// Pods above an autoscaled pool's minimum come and go with the load. That they have no room is no failure of the spec.
    fn progress(&self, ready: &ConditionState, was_settled: bool) -> Progress {
        if let Some(problem) = self.problem {
            return Progress::after_problem(problem, was_settled, self.is_spec_new);
        }
        let minimum =
            self.spec.and_then(|spec| spec.autoscaling.as_ref()).map_or(self.desired_replicas, |it| it.min_replicas);
        let rollout = self.counts.as_ref().map_or(Rollout::Unobserved, |counts| counts.rollout);
        let num_ready = self.num_ready();
        let work = if rollout == Rollout::UnderWay || (rollout == Rollout::Unobserved && !was_settled) {
            ConditionState::new(true, "Updating", "pods of an older spec are being replaced")
        } else if num_ready < minimum || !ready.holds {
            ConditionState::new(true, "Starting", format!("{num_ready} of {} engines are ready", minimum.max(1)))
        } else {
            return Progress::Settled;
        };
        // While one pod drains, its successor has no room, and is only waiting for its turn.
        let is_room_coming = self.pod_set.engines.iter().any(|polled| polled.is_terminating());
        let is_lasting = |failure: &&PodFailure| {
            failure.is_lasting
                && !self.is_spec_new
                && !(is_room_coming && matches!(failure.reason, "Unschedulable" | "Blocked"))
        };
        self.failures().iter().find(is_lasting).map_or(Progress::Reconciling(work), |it| Progress::Stalled(it.into()))
    }

    fn failures(&self) -> Vec<PodFailure> {
        let unready = self.pod_set.engines.iter().filter(|it| !it.is_terminating() && !it.takes_traffic());
        let mut failures = Vec::from_iter(unready.filter_map(|it| pod_failure(&it.pod, self.pod_events, self.time)));
        failures.extend(self.counts.as_ref().and_then(|counts| counts.failure.clone()));
        if let Some((pod, error)) = self.pod_set.first_silent() {
            let name = pod.metadata.name.as_deref().unwrap_or_default();
            let message =
                format!("/load on pod {name} {error}, so it is not lent. The operator must reach its port 8000");
            failures.push(PodFailure { reason: "SilentPods", message, is_lasting: true });
        }
        failures
    }

    fn weights_cached(&self) -> ConditionState {
        let errors = BTreeMap::from_iter(self.reports.values().flat_map(|report| &report.fetch_errors));
        if !errors.is_empty() {
            let causes = Vec::from_iter(errors.iter().map(|(resource, cause)| format!("{resource}: {cause}")));
            return ConditionState::new(false, "FetchFailed", format!("{:.MAX_MESSAGE_CHARS$}", causes.join("; ")));
        }
        let mut statuses = self.loans.0.values().filter_map(|loan| loan.status);
        let has_all = statuses.all(|it| it.config_version == self.config_version && it.fetching + it.not_fetched == 0);
        if has_all && self.num_ready() > 0 {
            ConditionState::new(true, "Cached", "every engine has the files of every model that is in use or on trial")
        } else {
            ConditionState::new(false, "Fetching", "not every engine has the files of every model yet")
        }
    }
}

fn demand_met(resources: &[PoolShare]) -> ConditionState {
    let short = Vec::from_iter(resources.iter().filter(|share| share.holds < share.needs).map(|share| &*share.name));
    if short.is_empty() {
        return ConditionState::new(true, "Enough", "every resource has the engines that it needs");
    }
    let message = format!("these need more engines than they hold: {}", short.join(", "));
    ConditionState::new(false, "PoolFull", format!("{message:.MAX_MESSAGE_CHARS$}"))
}
