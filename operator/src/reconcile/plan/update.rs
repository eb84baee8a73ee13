//! Which template the pods run.
//!
//! The Deployment keeps the last spec that served, so growth and waking use that. A changed spec is tried by one pod
//! beside it, the canary, and reaches the Deployment only once that pod is ready.
//!
//! | The update | When | Then |
//! |---|---|---|
//! | Waits | Its backoff is over, and the good pods do not need the room | A trial starts, with `Spare` room |
//! | Any trial | The canary is ready | The Deployment gets the template, and the canary joins it |
//! | Any trial | The canary plainly cannot start, or times out | It waits, with a failure |
//! | Any trial | It has the only pod's place, and `allowGap` has become false | It waits |
//! | `Spare` | The good pods need the canary's room | It waits |
//! | `Spare` | The canary has no room, and may have a good pod's | `Making` |
//! | `Making` | The canary has a node | `Taken`. The good pod waits for room, and so returns by itself |
//! | `Taken` | No good pod lacks room any more | `Spare` |
//! | `Making` | A pod has left, and the canary still has no room | It waits, with a failure |

use std::time::Duration;

use jiff::SignedDuration;

use super::{
    failure::{Failure, may_try},
    inputs::{Context, Notice, PlanInputs},
    pods::{PodState, Rollout},
    record::{CanaryRoom, Plan, PodSpecFields, Trial, Update},
    template::TemplateChoice,
    timer::Timer,
};
use crate::{
    cluster::unschedulable,
    reconcile::diagnosis::{PLACEMENT_GRACE, PodFailure},
};

/// The scheduler takes a moment to see that an old pod has left room.
pub const BLOCKED_AFTER: Duration = Duration::from_secs(5);
/// More than the scheduler's longest backoff.
const ROOM_DID_NOT_HELP_AFTER: Duration = Duration::from_secs(15);
pub const MAX_UPDATE_BACKOFF: SignedDuration = SignedDuration::from_mins(15);

#[derive(Default)]
pub struct UpdatePlanner {
    /// While the canary has no room, and none is being freed.
    no_room: Timer,
    /// While requests wait for a canary that has taken the only pod's place.
    held_requests: Timer,
}

/// Notes whether the Deployment's template has served, and so is worth keeping through an update.
pub fn track_proof(plan: &mut Plan, Context { engines, .. }: &Context<'_>) {
    let has_ready_pod = engines.count(&PodState::Ready) > 0;
    // An earlier release kept no proof. Its resources must not be woken for one.
    let slept_through_upgrade = plan.pod_spec.is_none() && plan.replicas == 0;
    if slept_through_upgrade || (has_ready_pod && engines.rollout == Rollout::Done) {
        plan.proved = true;
        plan.start_failure = None;
    }
}

impl UpdatePlanner {
    pub fn next(&mut self, plan: &mut Plan, context: &Context<'_>, notices: &mut Vec<Notice>) {
        let inputs = context.inputs;
        let choose = |before| TemplateChoice::next(Some(before), inputs.parent, inputs.spec, inputs.pod_defaults);
        let wanted = choose(&plan.template);
        if wanted == plan.template || plan.has_nothing_to_keep(inputs.spec) || plan.has_lost_template() {
            *self = Self::default();
            return deploy(plan, wanted, inputs);
        }
        let is_same_change = plan.update.as_ref().is_some_and(|update| choose(&update.template) == update.template);
        let mut update = match plan.update.clone() {
            Some(update) if is_same_change => update,
            _ => Update { template: wanted, trial: None, failure: None },
        };

        let canary = if update.trial.is_some() { context.engines.canary(plan) } else { None };
        // At zero it is removed at once, so it must first have reported on its adapters.
        if let Some(canary) = canary.filter(|canary| canary.state == PodState::Ready && !canary.polled.is_pending()) {
            notices.push(Notice::UpdateProved { canary: canary.name().into() });
            deploy(plan, update.template, inputs);
            plan.proved = true;
            return;
        }
        if inputs.spec.suspend {
            update.trial = None;
        } else if update.trial.is_some() {
            self.follow_trial(&mut update, plan, context, notices);
        } else {
            *self = Self::default();
            plan.update = Some(update.clone());
            update.trial = start_trial(&update, plan, context);
        }
        plan.update = Some(update);
    }

    fn follow_trial(&mut self, update: &mut Update, plan: &Plan, context: &Context<'_>, notices: &mut Vec<Notice>) {
        let Context { inputs, engines, .. } = *context;
        let is_scheduled = engines.canary(plan).is_some_and(|canary| canary.is_scheduled());
        let is_cut_pending = plan.is_making_room() && engines.num_scheduled() > plan.deployed_replicas();
        let is_room_being_freed = engines.num_draining > 0 || is_cut_pending;
        let is_stuck = !is_scheduled && !is_room_being_freed && !plan.holds_canary();
        let stuck_for = self.no_room.run_while(is_stuck, inputs.now).unwrap_or_default();

        let is_gap = engines.count(&PodState::Ready) == 0 && plan.canary_room() == Some(CanaryRoom::Taken);
        let held_for = self.held_requests.run_while(is_gap && inputs.pod_set.queued() > 0, inputs.now);
        if let Some(cause) = canary_failure(plan, context, stuck_for).or_else(|| gap_failure(held_for?, inputs)) {
            update.failure = Some(Failure::after(update.failure.as_ref(), &cause, MAX_UPDATE_BACKOFF, inputs.time));
            update.trial = None;
            return;
        }
        let is_first = update.failure.is_none();
        let Some(trial) = &mut update.trial else { return };
        match trial.room {
            _ if trial.is_gap && !inputs.spec.update.allow_gap => {
                notices.push(Notice::CanaryGaveWay);
                update.trial = None;
            }
            CanaryRoom::Making { .. } if is_scheduled => trial.room = CanaryRoom::Taken,
            CanaryRoom::Taken if !is_scheduled || !is_in_place_of_a_pod(trial, plan, context) => {
                trial.room = CanaryRoom::Spare;
                trial.is_gap = false;
            }
            CanaryRoom::Spare if good_pods_need_room(plan, context, is_first) => {
                notices.push(Notice::CanaryGaveWay);
                update.trial = None;
            }
            CanaryRoom::Spare if stuck_for >= BLOCKED_AFTER && may_take_room(plan, context, is_first) => {
                notices.push(Notice::ReplacingInPlace);
                let keep = num_kept(plan, context);
                trial.room = CanaryRoom::Making { keep };
                trial.is_gap = keep == 0 && engines.first_failure().is_none();
                self.no_room.reset();
            }
            _ => {}
        }
    }
}

/// Gives the Deployment this template, and ends any update.
pub fn deploy(plan: &mut Plan, template: TemplateChoice, inputs: &PlanInputs<'_>) {
    if template != plan.template {
        plan.template = template;
        plan.proved = false;
        plan.start_failure = None;
        plan.keep_ready = None;
    }
    plan.pod_spec = Some(PodSpecFields::of(inputs.spec));
    plan.update = None;
}

fn start_trial(update: &Update, plan: &Plan, context: &Context<'_>) -> Option<Trial> {
    let Context { inputs, engines, .. } = *context;
    // Room that an earlier canary leaves may be owed to a good pod.
    let is_settled = engines.canaries.is_empty() && plan.own_room.is_none();
    let is_first = update.failure.is_none();
    if !is_settled || !may_try(update.failure.as_ref(), inputs.time) || good_pods_need_room(plan, context, is_first) {
        return None;
    }
    // The time keeps the name apart from that of an earlier canary, which may still be serving.
    let suffix = inputs.time.as_second() % 0x10_0000;
    let canary = format!("{}-{}-{suffix:05x}", inputs.parent.name, update.template.id());
    Some(Trial { canary, started_at: inputs.time, room: CanaryRoom::Spare, is_gap: false })
}

/// Whether a pod of the last good spec waits for room that a canary would take. A first trial gives way only to the
/// first pod. Otherwise a cluster that is always full could never be updated.
fn good_pods_need_room(plan: &Plan, context: &Context<'_>, is_first: bool) -> bool {
    let Context { inputs, engines, .. } = *context;
    let num_owed = if is_first { plan.replicas.min(1) } else { plan.replicas };
    let Some(shortage) = &engines.shortage else { return false };
    engines.num_scheduled() < num_owed && shortage.is_relieved_by(&inputs.latest_pod(plan))
}

/// Whether a canary that has taken a good pod's room still needs that right.
fn is_in_place_of_a_pod(trial: &Trial, plan: &Plan, context: &Context<'_>) -> bool {
    // If it gave way at zero, requests that come more often than a model loads would swap the two for ever.
    let keeps_gap = trial.is_gap && plan.replicas == 0;
    keeps_gap || context.engines.num_scheduled() < plan.replicas
}

/// The count at which one pod leaves. A rollout may have one above the count.
fn num_kept(plan: &Plan, context: &Context<'_>) -> i32 {
    context.engines.num_scheduled().min(plan.deployed_replicas()) - 1
}

/// Whether one of the Deployment's pods may leave for the canary. Its ReplicaSet removes an unready pod first.
fn may_take_room(plan: &Plan, context: &Context<'_>, is_first: bool) -> bool {
    let Context { inputs, engines, .. } = *context;
    let would_help = engines.canary_shortage.as_ref().is_some_and(|shortage| engines.can_make_room_for(shortage));
    if !would_help || num_kept(plan, context) < 0 || engines.rollout == Rollout::Unobserved {
        return false;
    }
    if engines.first_failure().is_some() {
        return num_kept(plan, context) > 0 || engines.count(&PodState::Ready) == 0;
    }
    // A rollout that has not failed frees room by itself, and so does a count that has just fallen.
    if engines.rollout == Rollout::UnderWay || engines.num_scheduled() > plan.deployed_replicas() {
        return false;
    }
    let no_request_waits = inputs.pod_set.sample().waiting == 0;
    let may_leave_gap = is_first && inputs.spec.update.allow_gap;
    match (engines.count(&PodState::Ready), engines.num_scheduled()) {
        (0, _) => may_leave_gap && no_request_waits,
        (_, 1) => may_leave_gap,
        _ => is_first || no_request_waits,
    }
}

/// Why the trial has failed, if it has. A canary that only waits for spare room has not.
fn canary_failure(plan: &Plan, context: &Context<'_>, stuck_for: Duration) -> Option<PodFailure> {
    let Context { inputs, engines, .. } = *context;
    let lasting = |reason, message| Some(PodFailure { reason, message, is_lasting: true });
    let canary = engines.canary(plan);
    if plan.is_making_room() && stuck_for >= ROOM_DID_NOT_HELP_AFTER {
        let cause = canary.and_then(|it| unschedulable(&it.polled.pod)).or(inputs.refusal(plan)).unwrap_or_default();
        return lasting("Unschedulable", format!("the new pod had no room even in the place of an old one: {cause}"));
    }
    let Some(canary) = canary else {
        let refusal = inputs.refusal(plan).filter(|_| engines.canary_shortage.is_none())?;
        return lasting("Refused", format!("the API server refused the Pod: {refusal}"));
    };
    canary.failure().cloned()
}

/// Unless the user has chosen a timeout, a gap ends while the good pod can still answer the requests that are held.
fn gap_failure(held_for: Duration, inputs: &PlanInputs<'_>) -> Option<PodFailure> {
    let limit = inputs.spec.gateway.queue_timeout_seconds.unsigned_abs() / 2;
    if inputs.spec.update.timeout_seconds.is_some() || held_for.as_secs() < limit.into() {
        return None;
    }
    let message = format!(
        "requests had waited {limit} s for the new pod, half of gateway.queueTimeoutSeconds: \
         if the model takes longer to load, set update.timeoutSeconds"
    );
    Some(PodFailure { reason: "TimedOut", message, is_lasting: true })
}

/// A canary that a quota refuses has no pod to show that.
pub fn quota_failure(plan: &Plan, inputs: &PlanInputs<'_>) -> Option<PodFailure> {
    let message = inputs.refusal(plan)?.to_owned();
    let is_lasting = inputs.time.duration_since(plan.trial()?.started_at) >= PLACEMENT_GRACE;
    Some(PodFailure { reason: "Blocked", message, is_lasting })
}
