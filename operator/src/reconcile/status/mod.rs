//! The status that describes one pass. Pure, and equal to the last one when nothing has changed.

mod adapters;
mod engine_counts;
mod inputs;
mod membership;
mod progress;
mod scaling;
mod silence;
mod spec_age;
mod state;

use inflight_crds::{InferenceDeploymentStatus, PORT};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

pub use self::{
    engine_counts::{EngineCounts, is_complete},
    inputs::StatusInputs,
    membership::{MemberNotes, Membership, MembershipState},
    progress::Progress,
    spec_age::SpecAge,
    state::{ConditionState, into_conditions, is_settled, is_true},
};
use crate::cluster::{Component, Parent};

/// Whether a person should look. Pods that come and go, and a load that touches the maximum, are ordinary.
pub fn needs_warning(condition: &Condition) -> bool {
    let ordinary = [
        "NoReadyPod",
        "NoReadyGateway",
        "InProgress",
        "Suspended",
        "WithinLimits",
        "ApiError",
        "AddingPods",
        "Joining",
        "PoolFull",
        "Fetching",
    ];
    match &*condition.type_ {
        "Reconciling" => false,
        "Stalled" => condition.status == "True",
        _ => condition.status == "False" && !ordinary.contains(&condition.reason.as_str()),
    }
}

pub fn build(
    parent: Parent<'_>,
    inputs: &StatusInputs<'_>,
    before: &InferenceDeploymentStatus,
) -> InferenceDeploymentStatus {
    let engines = inputs.engines.as_ref();
    let sample = inputs.pod_set.sample();
    let any_reports = inputs.pod_set.all().any(|polled| polled.load().is_some());
    // If every engine is silent, an idle gateway's report must not show as a total of 0.
    let all_engines_are_silent = sample.reporting_pods == 0 && sample.silent_pods > 0;
    let mut status = InferenceDeploymentStatus {
        observed_generation: inputs.generation,
        summary: None,
        replicas: engines.map_or(0, |engines| engines.replicas),
        ready_replicas: engines.map_or(0, |engines| engines.ready_replicas),
        desired_replicas: inputs.plan.map_or(0, |plan| plan.replicas),
        requests: (any_reports && !all_engines_are_silent).then(|| i64::try_from(sample.requests).unwrap_or(i64::MAX)),
        selector: Some(parent.selector_text(Component::Engine)),
        url: engines.map(|_| format!("http://{}.{}.svc:{PORT}", parent.name, parent.namespace)),
        conditions: Vec::new(),
    };

    let earlier = |type_: &str| before.conditions.iter().find(|condition| condition.type_ == type_);
    let mut load_known = scaling::load_known(inputs.pod_set, &status);
    let mut scaling_limited = scaling::scaling_limited(inputs);
    // First readings take a moment. Until they are in, what depends on the load stays, so a restart writes nothing.
    if sample.pending_pods > 0 {
        if let Some(condition) = earlier("LoadKnown") {
            load_known = condition.into();
            status.requests = before.requests;
        }
        if let Some(condition) = earlier("ScalingLimited") {
            scaling_limited = condition.into();
        }
    }
    let ready = progress::ready(parent, inputs, &status, state::is_true(&before.conditions, "Ready"));
    let was_settled = before.observed_generation == inputs.generation && is_settled(&before.conditions);
    let progress = progress::progress(inputs, &ready, was_settled);
    status.summary = Some(progress::summary(inputs, &ready, &progress));
    let [reconciling, stalled] = progress.into_conditions();
    let mut states = vec![
        ("Ready", ready),
        ("RolledOut", progress::rolled_out(inputs)),
        reconciling,
        stalled,
        ("LoadKnown", load_known),
        ("ScalingLimited", scaling_limited),
        ("SingleWriter", scaling::single_writer(inputs)),
    ];
    if let Some(state) = scaling::latency_goal_met(inputs) {
        states.push(("LatencyGoalMet", state));
    }
    let of_this_spec = earlier("AdaptersLoaded").filter(|condition| condition.observed_generation == inputs.generation);
    if let Some(state) =
        inputs.spec.and_then(|spec| adapters::adapters_loaded(spec, &inputs.adapter_reports, of_this_spec))
    {
        states.push(("AdaptersLoaded", state));
    }
    states.extend(inputs.membership.as_ref().map(|membership| ("Joined", membership.joined())));
    status.conditions = into_conditions(states, &before.conditions, inputs.generation, inputs.time);
    status
}

#[cfg(test)]
mod tests {
    use inflight_protocol::Load;
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        cluster::{CHAT, PodSet, PolledPod},
        load::Reading,
        reconcile::plan::Plan,
    };

    const IDLE: fn() -> Reading = || Reading::Fresh(Load::default());

    /// Of a Deployment that wants two pods and has them, but for `changes` to its status.
    fn status(
        changes: Value,
        reading: fn() -> Reading,
        before: &InferenceDeploymentStatus,
        second: i64,
    ) -> InferenceDeploymentStatus {
        let mut pods = json!({"observedGeneration": 3, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2});
        pods.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let deployment = json!({"metadata": {"generation": 3}, "spec": {"replicas": 2}, "status": pods});
        let deployment = serde_json::from_value(deployment).unwrap();
        let pod = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        let engines = vec![PolledPod { pod: serde_json::from_value::<Pod>(pod).unwrap().into(), reading: reading() }];
        let inputs = StatusInputs {
            generation: Some(1),
            is_spec_new: false,
            spec: Some(
                &serde_json::from_value(json!({"model": {"name": "m"}, "replicas": 2, "gateway": {"enabled": false}}))
                    .unwrap(),
            ),
            engines: Some(EngineCounts::of(&deployment, jiff::Timestamp::UNIX_EPOCH)),
            gateway: None,
            membership: None,
            plan: Some(&Plan { replicas: 2, proved: true, ..Plan::default() }),
            pod_set: &PodSet { engines, gateways: vec![] },
            pod_events: &Default::default(),
            adapter_reports: Vec::new(),
            canary_failure: None,
            is_room_coming: false,
            has_hpa: false,
            time: jiff::Timestamp::from_second(second).unwrap(),
            goals: vec![],
            lacks_latencies: false,
            conflict: None,
            problem: None,
        };
        build(CHAT, &inputs, before)
    }

    fn reasons(changes: Value) -> Vec<String> {
        status(changes, IDLE, &Default::default(), 0).conditions.into_iter().map(|it| it.reason).take(2).collect()
    }

    #[test]
    fn conditions_follow_the_deployment() {
        assert_eq!(reasons(json!({})), ["Serving", "Complete"]);
        assert_eq!(reasons(json!({"readyReplicas": 0})), ["NoReadyPod", "InProgress"]);
        assert_eq!(reasons(json!({"replicas": 3, "updatedReplicas": 1})), ["Serving", "InProgress"]);
        assert_eq!(reasons(json!({"observedGeneration": 2})), ["Serving", "InProgress"]);
        assert_eq!(
            reasons(json!({"conditions": [{"type": "Progressing", "status": "False"}]})),
            ["Serving", "Blocked"]
        );
    }

    #[test]
    fn neither_time_nor_a_restart_changes_the_status() {
        let first = status(json!({}), IDLE, &Default::default(), 0);
        assert_eq!(status(json!({}), IDLE, &first, 100), first);
        assert_eq!(status(json!({}), || Reading::Pending, &first, 100), first);
    }

    #[test]
    fn only_a_condition_that_turns_gets_a_new_time() {
        let first = status(json!({}), IDLE, &Default::default(), 0);
        let second = status(json!({"readyReplicas": 1}), IDLE, &first, 100);
        let times: Vec<_> = second.conditions.iter().map(|it| it.last_transition_time.0.as_second()).collect();
        assert_eq!(times, [0, 100, 100, 0, 0, 0, 0]);
    }
}
