//! Whether the spec is in effect: `Ready` and `RolledOut`, and `Reconciling` and `Stalled` for kstatus.
//!
//! kstatus, which Helm and Flux wait with, takes `Stalled` as failed. It takes `Reconciling`, or a `Ready` that is
//! false, as in progress. At most one of `Stalled` and `Reconciling` holds.

use inflight_crds::{DEPLOYMENT_LABEL, InferenceDeploymentStatus};

use super::{engine_counts::is_complete, inputs::StatusInputs, membership::Membership, state::ConditionState};
use crate::{
    cluster::{Parent, PolledPod, is_canary},
    reconcile::{diagnosis::PodFailure, plan::Rollout, problem::Problem},
};

pub enum Progress {
    Settled,
    Reconciling(ConditionState),
    Stalled(ConditionState),
}

pub fn ready(
    parent: Parent<'_>,
    inputs: &StatusInputs<'_>,
    status: &InferenceDeploymentStatus,
    was_ready: bool,
) -> ConditionState {
    // A transient API error says nothing about pods that are there.
    if let Some(problem) = inputs.problem
        && (inputs.engines.is_none() || !matches!(problem, Problem::ApiError { .. }))
    {
        return problem.into();
    }
    if inputs.is_suspended() {
        return ConditionState::new(true, "Suspended", "spec.suspend is true, so no pod is wanted");
    }
    // Whichever object the API server refuses, it shows here.
    if let Some(refusal) = update_failure(inputs).filter(|failure| failure.reason == "Refused") {
        return refusal;
    }
    let pool = inputs.spec.and_then(|spec| spec.pool.as_ref());
    let ready = status.ready_replicas;
    let desired = status.desired_replicas;
    if ready == 0 {
        let failures = inputs.failures(inputs.pod_set.engines.iter().filter(|polled| !is_canary(&polled.pod)));
        if let Some(failure) = start_failure(inputs).or(failures.first().filter(|_| desired > 0).map(Into::into)) {
            return failure;
        }
        if let Some(pool) = pool.filter(|_| desired > 0) {
            let loading =
                ConditionState::new(false, "NoReadyPod", format!("no engine of pool {} serves it yet", pool.name));
            return inputs.engines.as_ref().and_then(|engines| engines.failure.as_ref()).map_or(loading, Into::into);
        }
        if desired > 0 {
            let pods = format!("-n {} -l {DEPLOYMENT_LABEL}={}", parent.namespace, parent.name);
            let message = format!("no pod serves yet: see `kubectl describe pods {pods}`");
            return ConditionState::new(false, "NoReadyPod", message);
        }
    }
    if let Some(obstacle) = inputs.membership.as_ref().and_then(Membership::obstacle) {
        return obstacle;
    }
    // Engines that already serve go on doing so without a gateway, since the Service then leads straight to them.
    let engines_serve_directly = was_ready && desired > 0 && pool.is_none();
    let needs_gateway = inputs.spec.is_some_and(|spec| spec.gateway.enabled) && !engines_serve_directly;
    if needs_gateway && !inputs.pod_set.gateways.iter().any(PolledPod::takes_traffic) {
        return match inputs.failures(inputs.pod_set.own_gateways()).first() {
            Some(failure) => failure.into(),
            None => ConditionState::new(false, "NoReadyGateway", "no gateway pod serves yet"),
        };
    }
    match desired {
        0 => ConditionState::new(true, "ScaledToZero", "no pod is wanted"),
        _ => ConditionState::new(true, "Serving", format!("{ready} ready, {desired} wanted")),
    }
}

pub fn rolled_out(inputs: &StatusInputs<'_>) -> ConditionState {
    if let Some(problem) = inputs.problem {
        return problem.into();
    }
    if let Some(failure) = update_failure(inputs).or_else(|| start_failure(inputs)) {
        return failure;
    }
    if let Some(failure) = inputs.engine_failures().first().or(inputs.gateway_failures().first()) {
        return failure.into();
    }
    if has_update(inputs) && inputs.is_suspended() {
        return ConditionState::new(false, "Suspended", "the change will be tried when spec.suspend is false");
    }
    let is_as_planned =
        inputs.plan.is_some_and(|plan| plan.update.is_none() && plan.deployed_replicas() == plan.replicas);
    if is_as_planned
        && inputs.engines.as_ref().is_none_or(|it| it.is_complete)
        && inputs.gateway.is_none_or(is_complete)
    {
        ConditionState::new(true, "Complete", "every pod is ready and up to date")
    } else {
        ConditionState::new(false, "InProgress", "pods are being added, replaced or removed")
    }
}

/// `was_settled` is of the last status, if that was of the same generation.
pub fn progress(inputs: &StatusInputs<'_>, ready: &ConditionState, was_settled: bool) -> Progress {
    if let Some(problem) = inputs.problem {
        return Progress::after_problem(problem, was_settled, inputs.is_spec_new);
    }
    if inputs.is_suspended() {
        return Progress::Settled;
    }
    if let Some(failure) = update_failure(inputs).or_else(|| start_failure(inputs)) {
        return Progress::Stalled(failure);
    }
    let joining = inputs.membership.as_ref().filter(|membership| membership.is_under_way());
    if let Some(membership) = joining.filter(|membership| membership.is_stalled() && !inputs.is_spec_new) {
        return Progress::Stalled(membership.joined());
    }
    let starting = || (!ready.holds).then(|| ConditionState::new(true, "Starting", &ready.message));
    let mut failures = inputs.gateway_failures();
    let work = if let Some(work) = engine_work(inputs, was_settled).or_else(starting) {
        failures.splice(..0, inputs.engine_failures());
        work
    } else if let Some(membership) = joining {
        membership.joined()
    } else if inputs.gateway.is_some_and(|gateway| !is_complete(gateway)) {
        ConditionState::new(true, "StartingGateway", "the gateway's pods are not all ready")
    } else {
        // Pods above the minimum come and go with the load. That they have no room is no failure of the spec.
        return Progress::Settled;
    };
    let is_lasting = |failure: &&PodFailure| {
        let waits_for_room = matches!(failure.reason, "Unschedulable" | "Blocked");
        failure.is_lasting && !inputs.is_spec_new && !(waits_for_room && inputs.is_room_coming)
    };
    match failures.iter().find(is_lasting) {
        Some(failure) => Progress::Stalled(failure.into()),
        None => Progress::Reconciling(work),
    }
}

impl Progress {
    /// The conditions `Reconciling` and `Stalled`.
    pub fn into_conditions(self) -> [(&'static str, ConditionState); 2] {
        let settled = || ConditionState::new(false, "Settled", "the spec is in effect");
        let (reconciling, stalled) = match self {
            Self::Settled => (settled(), settled()),
            Self::Reconciling(state) => (
                ConditionState { holds: true, ..state },
                ConditionState::new(false, "Progressing", "nothing has failed"),
            ),
            Self::Stalled(state) => (
                ConditionState::new(false, "Stalled", "see the condition Stalled"),
                ConditionState { holds: true, ..state },
            ),
        };
        [("Reconciling", reconciling), ("Stalled", stalled)]
    }

    /// `was_settled` is of the last status, if that was of the same generation.
    pub fn after_problem(problem: &Problem, was_settled: bool, is_spec_new: bool) -> Self {
        match problem {
            Problem::ApiError { .. } if was_settled => Self::Settled,
            Problem::ApiError { .. } => Self::Reconciling(problem.into()),
            // The objects of a resource of the same name that was just deleted take a moment to go.
            _ if is_spec_new => Self::Reconciling(problem.into()),
            _ => Self::Stalled(problem.into()),
        }
    }
}

/// What `kubectl get` shows.
pub fn summary(inputs: &StatusInputs<'_>, ready: &ConditionState, progress: &Progress) -> String {
    match progress {
        Progress::Stalled(_) if update_failure(inputs).is_some() => "UpdateFailed".into(),
        Progress::Reconciling(_) if ready.reason == "PoolFull" => ready.reason.clone(),
        Progress::Stalled(state) | Progress::Reconciling(state) => state.reason.clone(),
        Progress::Settled => ready.reason.clone(),
    }
}

fn engine_work(inputs: &StatusInputs<'_>, was_settled: bool) -> Option<ConditionState> {
    let work = |reason, message: &str| Some(ConditionState::new(true, reason, message));
    let (Some(spec), Some(plan), Some(engines)) = (inputs.spec, inputs.plan, &inputs.engines) else {
        return work("Starting", "the engines' Deployment is being created");
    };
    if has_update(inputs) {
        return work("Updating", "one pod tries the new spec, and the others keep the last one that served");
    }
    let rollout = engines.rollout;
    if rollout == Rollout::UnderWay {
        return work("Updating", "pods of an older spec are being replaced");
    }
    let minimum = match &spec.autoscaling {
        Some(autoscaling) => autoscaling.min_replicas.max(i32::from(!plan.proved)),
        None => plan.replicas,
    };
    let ready = engines.ready_replicas;
    if ready < minimum {
        return work(if ready == 0 { "Starting" } else { "Scaling" }, &format!("{ready} of {minimum} pods are ready"));
    }
    let follows_spec = spec.autoscaling.is_none() && !inputs.has_hpa && inputs.conflict.is_none();
    if follows_spec && plan.replicas > spec.replicas {
        return work("Scaling", "the pods that autoscaling left stay for a minute, in case an HPA takes over");
    }
    // Every scaling is unobserved for a moment, which must not look like a change of the spec.
    if rollout == Rollout::Unobserved && !was_settled {
        return work("Updating", "the Deployment's controller has yet to see the change");
    }
    None
}

fn has_update(inputs: &StatusInputs<'_>) -> bool {
    inputs.plan.is_some_and(|plan| plan.update.is_some())
}

/// It stays through later trials, until one succeeds or the spec changes.
fn update_failure(inputs: &StatusInputs<'_>) -> Option<ConditionState> {
    let failure = inputs.plan?.update.as_ref()?.failure.as_ref()?;
    let message = format!("the new spec failed, and the last one that served stays in use: {}", failure.message);
    Some(ConditionState::new(false, &failure.reason, message))
}

/// While a change is on trial, that may be the correction, and so decides.
fn start_failure(inputs: &StatusInputs<'_>) -> Option<ConditionState> {
    let failure = &inputs.plan.filter(|plan| plan.update.is_none())?.start_failure.as_ref()?.failure;
    let is_pooled = inputs.spec.is_some_and(|spec| spec.pool.is_some());
    let outlook = if is_pooled {
        "It is loaded again when it is wanted, after a pause"
    } else {
        "A request will start another pod"
    };
    let message = format!("{}. {outlook}", failure.message);
    Some(ConditionState::new(false, &failure.reason, message))
}
