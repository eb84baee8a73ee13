//! The plan of a resource that borrows its engines, and what it claims of its pool.
//!
//! The count is planned as for pods. An update is too, in outline: one engine tries the changed spec, and the others
//! follow once that serves. Which engine does which is for the pool's pass to say, in `pool/templates.rs`.

use inflight_crds::{InferenceDeploymentSpec, PoolRef};
use inflight_policy::{
    Decision,
    lending::{Claim, DemandTracker},
};
use inflight_protocol::Fingerprint;
use kube::ResourceExt;

use super::{
    Scaling,
    count::{CountPlanner, StartProgress, record_start_failure},
    failure::{Failure, may_try},
    inputs::{Notice, PlanInputs},
    record::{Plan, Update},
    template::TemplateChoice,
    update::{MAX_UPDATE_BACKOFF, deploy},
};
use crate::{
    cluster::{PodSet, PolledPod, pool_of},
    reconcile::{
        borrowers::{Grant, LoadFailure},
        desired,
    },
};

#[derive(Default)]
pub struct PooledPlanner {
    count: CountPlanner,
    demand: DemandTracker,
}

pub struct PooledOutcome {
    pub plan: Plan,
    pub scaling: Option<Scaling>,
    pub notices: Vec<Notice>,
    pub claim: Claim,
    /// Whether an engine should try the spec as it is now.
    pub has_trial: bool,
}

/// Of the engines that one pool has lent to the resource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LentEngineCounts {
    pub num_lent: i32,
    pub num_serving: i32,
    /// Those that serve with the plan's template.
    pub num_current: i32,
    /// Those that serve with neither that nor its update's.
    pub num_outdated: i32,
}

impl LentEngineCounts {
    pub fn of(pod_set: &PodSet, pool: &str, plan: &Plan) -> Self {
        let mut counts = Self::default();
        for polled in lent_by(pool, pod_set) {
            counts.num_lent += 1;
            counts.num_serving += i32::from(polled.takes_traffic());
            let Some(template) = served_template(polled) else { continue };
            if template == plan.template {
                counts.num_current += 1;
            } else if plan.update.as_ref().is_none_or(|update| update.template != template) {
                counts.num_outdated += 1;
            }
        }
        counts
    }
}

impl PooledPlanner {
    /// `of_pods` is the plan of the resource's own Deployment, if it still has one.
    pub fn first_plan(inputs: &PlanInputs<'_>, of_pods: Option<&Plan>) -> Plan {
        let first = Plan::first(inputs);
        let replicas = first.replicas.max(of_pods.map_or(0, |plan| plan.replicas));
        Plan { replicas, template: template_of(inputs.spec), ..first }
    }

    pub fn next(&mut self, mut plan: Plan, inputs: &PlanInputs<'_>, pool: &PoolRef, grant: &Grant) -> PooledOutcome {
        let mut notices = Vec::new();
        if let Some(failure) = &grant.failure {
            record_load_failure(&mut plan, failure, inputs);
        }
        let counts = LentEngineCounts::of(inputs.pod_set, &pool.name, &plan);
        plan.proved |= counts.num_current > 0;
        // Not at the first that serves, or a model that loads on only some engines would be tried with no pause.
        if counts.num_current >= plan.replicas.max(1) {
            plan.start_failure = None;
        }

        let progress = StartProgress {
            num_ready: counts.num_serving,
            num_starting: counts.num_lent - counts.num_serving,
            failure: None,
        };
        let mut scaling = self.count.next(&mut plan, inputs, progress, &mut notices);
        if scaling.is_none() {
            scaling = give_up_taken_engines(&mut plan, inputs, grant);
        }
        next_update(&mut plan, inputs, pool, &mut notices);

        let has_trial =
            !inputs.spec.suspend && plan.update.as_ref().is_some_and(|it| may_try(it.failure.as_ref(), inputs.time));
        let claim = self.claim(&plan, inputs, pool, has_trial);
        PooledOutcome { plan, scaling, notices, claim, has_trial }
    }

    fn claim(&mut self, plan: &Plan, inputs: &PlanInputs<'_>, pool: &PoolRef, has_trial: bool) -> Claim {
        let wanted = plan.replicas.unsigned_abs();
        let mut claim = match &inputs.spec.autoscaling {
            Some(autoscaling) => self.demand.autoscaled(&autoscaling.into(), inputs.observations, wanted, inputs.now),
            None => {
                let minimum = inputs.writers.min_replicas.map_or(wanted, i32::unsigned_abs);
                self.demand.fixed(inputs.pod_set.sample(), minimum, wanted, inputs.now)
            }
        };
        claim.priority = pool.priority;
        claim.may_load = may_try(plan.start_failure.as_ref().map(|start| &start.failure), inputs.time);

        // One more, if the pool has one to spare, lets the engines that serve go on until their successor does.
        let counts = LentEngineCounts::of(inputs.pod_set, &pool.name, plan);
        if has_trial || (counts.num_outdated > 0 && counts.num_current < plan.replicas) {
            claim.wanted += 1;
        }
        if has_trial || plan.awaits_proof() {
            claim.needed = claim.needed.max(1).min(claim.wanted);
        }
        claim
    }
}

fn record_load_failure(plan: &mut Plan, failure: &LoadFailure, inputs: &PlanInputs<'_>) {
    let template = as_choice(failure.template);
    if template == plan.template {
        record_start_failure(plan, &failure.cause, inputs);
    } else if let Some(update) = plan.update.as_mut().filter(|update| update.template == template) {
        update.failure = Some(Failure::after(update.failure.as_ref(), &failure.cause, MAX_UPDATE_BACKOFF, inputs.time));
    }
}

/// Otherwise an idle resource would look unready, and load its model again on the next engine that is spare.
fn give_up_taken_engines(plan: &mut Plan, inputs: &PlanInputs<'_>, grant: &Grant) -> Option<Scaling> {
    let replicas = grant.num_held?.max(inputs.floor());
    if inputs.spec.autoscaling.is_none() || !inputs.is_idle() || plan.awaits_proof() || !grant.is_short {
        return None;
    }
    if replicas >= plan.replicas {
        return None;
    }
    let from = std::mem::replace(&mut plan.replicas, replicas);
    let explanation = "it has no requests, and other resources need the pool's engines".into();
    Some(Scaling { from, to: Decision { replicas, explanation } })
}

fn next_update(plan: &mut Plan, inputs: &PlanInputs<'_>, pool: &PoolRef, notices: &mut Vec<Notice>) {
    let wanted = template_of(inputs.spec);
    if wanted == plan.template || plan.has_nothing_to_keep(inputs.spec) {
        return deploy(plan, wanted, inputs);
    }
    let mut lent = lent_by(&pool.name, inputs.pod_set);
    if let Some(trial) = lent.find(|polled| served_template(polled).as_ref() == Some(&wanted)) {
        notices.push(Notice::UpdateProved { canary: trial.pod.name_any() });
        deploy(plan, wanted, inputs);
        plan.proved = true;
    } else if plan.update.as_ref().is_none_or(|update| update.template != wanted) {
        plan.update = Some(Update { template: wanted, trial: None, failure: None });
    }
}

fn lent_by<'a>(pool: &str, pod_set: &'a PodSet) -> impl Iterator<Item = &'a PolledPod> {
    pod_set.engines.iter().filter(move |polled| pool_of(&polled.pod) == Some(pool) && !polled.is_terminating())
}

fn served_template(polled: &PolledPod) -> Option<TemplateChoice> {
    Some(as_choice(polled.load()?.pool?.model?.template))
}

fn template_of(spec: &InferenceDeploymentSpec) -> TemplateChoice {
    as_choice(desired::pooled::template(spec))
}

/// The image and the options are the pool's.
fn as_choice(template: Fingerprint) -> TemplateChoice {
    TemplateChoice { hash: template.into(), ..TemplateChoice::default() }
}
