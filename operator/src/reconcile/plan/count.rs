//! How many pods are wanted.

use std::time::Duration;

use inflight_crds::Autoscaling;
use inflight_policy::{self as policy, Decision};
use jiff::SignedDuration;

use super::{
    Scaling,
    failure::{Failure, may_try},
    inputs::{Notice, PlanInputs},
    record::{Plan, StartFailure, initial_replicas},
    timer::Timer,
};
use crate::reconcile::{diagnosis::PodFailure, writers::Conflict};

/// An HPA that has left its count unchanged this long has settled: eight of its default periods.
const HPA_SETTLES_IN: Duration = Duration::from_secs(120);
/// An HPA that replaces `autoscaling` is applied within this time.
const HPA_ARRIVES_IN: Duration = Duration::from_secs(60);
/// Pods that cannot start are removed after this long without a request.
const IDLE_BEFORE_GIVING_UP: Duration = Duration::from_secs(10);
/// Half the default time for which the gateway holds a request, so that each one sees a try.
const MAX_START_BACKOFF: SignedDuration = SignedDuration::from_secs(300);

/// Of the engines that the count is for.
#[derive(Clone, Copy)]
pub struct StartProgress<'a> {
    pub num_ready: i32,
    pub num_starting: i32,
    pub failure: Option<&'a PodFailure>,
}

#[derive(Default)]
pub struct CountPlanner {
    /// Whether there was an HPA, and `spec.replicas`, for as long as `unchanged` has run.
    fixed_count: Option<(bool, i32)>,
    unchanged: Timer,
    idle: Timer,
    was_autoscaled: bool,
}

impl CountPlanner {
    pub fn next(
        &mut self,
        plan: &mut Plan,
        inputs: &PlanInputs<'_>,
        pods: StartProgress<'_>,
        notices: &mut Vec<Notice>,
    ) -> Option<Scaling> {
        let spec = inputs.spec;
        plan.start_failure.take_if(|start| start.generation != inputs.generation);
        let is_autoscaled = spec.autoscaling.is_some();
        // What an HPA writes is reported as a conflict.
        if self.was_autoscaled && is_autoscaled && spec.replicas != plan.spec_replicas && !inputs.writers.has_autoscaler
        {
            notices.push(Notice::ReplicasIgnored { replicas: spec.replicas });
        }
        self.was_autoscaled = is_autoscaled;

        let decision = self.decide(plan, inputs, pods).filter(|to| to.replicas != plan.replicas);
        let scaling = decision.map(|to| Scaling { from: plan.replicas, to });
        if let Some(scaling) = &scaling {
            plan.replicas = scaling.to.replicas;
        }
        plan.spec_replicas = spec.replicas;
        plan.suspended = spec.suspend;
        scaling
    }

    /// `None` keeps the count.
    fn decide(&mut self, plan: &mut Plan, inputs: &PlanInputs<'_>, pods: StartProgress<'_>) -> Option<Decision> {
        let spec = inputs.spec;
        let unchanged_for = self.track_fixed_count(inputs);
        let has_given_up = self.idle.has_held(inputs.is_idle(), IDLE_BEFORE_GIVING_UP, inputs.now);
        if spec.suspend {
            // What the gateway holds is served first.
            if inputs.pod_set.queued() > 0 {
                return None;
            }
            return Some(Decision { replicas: 0, explanation: "spec.suspend is true".into() });
        }
        if plan.suspended {
            return Some(Decision { replicas: initial_replicas(spec), explanation: "spec.suspend is false".into() });
        }
        if let Some(Conflict::OnDeployment(_)) = inputs.writers.conflict {
            follow_deployment(plan, inputs);
            return None;
        }
        let Some(autoscaling) = &spec.autoscaling else {
            let explanation = format!("spec.replicas is {}", spec.replicas);
            return follows_spec_replicas(plan, inputs, unchanged_for)
                .then_some(Decision { replicas: spec.replicas, explanation });
        };
        if has_given_up && let Some(decision) = remove_pods_that_cannot_start(plan, inputs, pods) {
            return Some(decision);
        }
        autoscale(plan, autoscaling, inputs)
    }

    /// How long `spec.replicas` has been in force, unchanged, and with or without an HPA.
    fn track_fixed_count(&mut self, inputs: &PlanInputs<'_>) -> Duration {
        let fixed_count = Some((inputs.writers.has_autoscaler, inputs.spec.replicas));
        if self.fixed_count != fixed_count {
            self.fixed_count = fixed_count;
            self.unchanged.reset();
        }
        self.unchanged.run_while(inputs.spec.autoscaling.is_none(), inputs.now).unwrap_or_default()
    }
}

/// An HPA writes the Deployment's count. A count that the operator cut for a while is not the HPA's wish.
fn follow_deployment(plan: &mut Plan, inputs: &PlanInputs<'_>) {
    let live = inputs.deployment.and_then(|deployment| deployment.spec.as_ref()?.replicas);
    if let Some(live) = live.filter(|&live| live != plan.deployed_replicas()) {
        plan.replicas = live;
    }
}

fn follows_spec_replicas(plan: &Plan, inputs: &PlanInputs<'_>, unchanged_for: Duration) -> bool {
    let replicas = inputs.spec.replicas;
    if replicas >= plan.replicas || replicas < plan.spec_replicas {
        return true;
    }
    // The live count is left from `autoscaling`. An HPA that takes over 8 pods may write 1, 4 and then 8. Following it
    // would remove pods, so such a count is followed only once it has stopped changing.
    if inputs.writers.has_autoscaler {
        return unchanged_for >= HPA_SETTLES_IN;
    }
    replicas != plan.spec_replicas || unchanged_for >= HPA_ARRIVES_IN
}

fn autoscale(plan: &Plan, autoscaling: &Autoscaling, inputs: &PlanInputs<'_>) -> Option<Decision> {
    let decision = policy::decide(&autoscaling.into(), plan.replicas, inputs.observations, inputs.now);
    // A mean of past traffic must not bring back pods that have just yielded or failed.
    let may_grow = !inputs.is_idle() && may_try(plan.start_failure.as_ref().map(|start| &start.failure), inputs.time);
    let decision = match decision {
        Some(to) if to.replicas > plan.replicas.max(autoscaling.min_replicas) && !may_grow => {
            let explanation = format!("minReplicas is {}", autoscaling.min_replicas);
            Some(Decision { replicas: plan.replicas.max(autoscaling.min_replicas), explanation })
        }
        other => other,
    };
    if decision.as_ref().map_or(plan.replicas, |to| to.replicas) > 0 {
        return decision;
    }
    if inputs.floor() > 0 {
        return Some(Decision { replicas: 1, explanation: "no gateway is ready, so nothing could wake it".into() });
    }
    if !plan.proved && plan.start_failure.is_none() {
        return Some(Decision { replicas: 1, explanation: "one pod proves the spec".into() });
    }
    decision
}

pub fn record_start_failure(plan: &mut Plan, cause: &PodFailure, inputs: &PlanInputs<'_>) {
    let earlier = plan.start_failure.as_ref().map(|start| &start.failure);
    let failure = Failure::after(earlier, cause, MAX_START_BACKOFF, inputs.time);
    plan.start_failure = Some(StartFailure { generation: inputs.generation, failure });
}

/// The policy would keep them, since it shrinks only on the word of a ready pod.
fn remove_pods_that_cannot_start(
    plan: &mut Plan,
    inputs: &PlanInputs<'_>,
    pods: StartProgress<'_>,
) -> Option<Decision> {
    let num_viable = pods.num_ready + pods.num_starting;
    let replicas = num_viable.max(inputs.floor());
    if replicas >= plan.replicas {
        return None;
    }
    if let Some(cause) = pods.failure {
        if pods.num_ready == 0 {
            record_start_failure(plan, cause, inputs);
        }
        return Some(Decision { replicas, explanation: "pods cannot start, and no request waits for them".into() });
    }
    // A pod that would prove the spec keeps its place in the scheduler's queue.
    if num_viable == 0 && !plan.awaits_proof() {
        return Some(Decision { replicas, explanation: "pods have no room, and no request waits for them".into() });
    }
    None
}
