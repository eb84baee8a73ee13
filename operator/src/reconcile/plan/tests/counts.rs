use std::sync::Arc;

use inflight_protocol::Load;
use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::PolledPod,
    load::Reading,
    reconcile::{desired, writers::Conflict},
};

fn autoscaled(replicas: i32) -> Steps {
    let mut steps = Steps::default();
    steps.next(json!({"autoscaling": {"minReplicas": replicas, "maxReplicas": 8}}));
    steps
}

/// The count after each `spec.replicas`, which is applied at that second.
fn counts(mut steps: Steps, edits: &[(i32, u64)]) -> Vec<i32> {
    let step = |&(replicas, second): &(i32, u64)| {
        steps.second = second;
        steps.next(json!({"replicas": replicas})).plan.replicas
    };
    edits.iter().map(step).collect()
}

fn with_count(replicas: i32) -> Option<Deployment> {
    serde_json::from_value(json!({"spec": {"replicas": replicas}})).unwrap()
}

#[test]
fn without_autoscaling_the_count_grows_at_once_and_shrinks_after_an_hpa_could_have_come() {
    assert_eq!(counts(autoscaled(3), &[(1, 0), (1, 59), (1, 60)]), [3, 3, 1]);
    assert_eq!(counts(autoscaled(3), &[(1, 0), (2, 1)]), [3, 2]);
    let mut asleep = autoscaled(0);
    asleep.plan.as_mut().unwrap().replicas = 0;
    assert_eq!(counts(asleep, &[(1, 0)]), [1]);
}

#[test]
fn an_hpa_that_takes_over_loses_no_pod_while_it_catches_up() {
    let with_hpa = || Steps { writers: Writers { has_autoscaler: true, ..Writers::default() }, ..autoscaled(8) };
    assert_eq!(counts(with_hpa(), &[(1, 0), (4, 100), (4, 200), (8, 201), (6, 202)]), [8, 8, 8, 8, 6]);
    assert_eq!(counts(with_hpa(), &[(1, 0), (1, 119), (1, 120)]), [8, 8, 1]);
}

#[test]
fn scaling_a_resource_that_scales_itself_is_reported_once() {
    let mut steps = autoscaled(2);
    let scaled = || json!({"autoscaling": {"minReplicas": 2, "maxReplicas": 8}, "replicas": 5});
    assert_eq!(steps.next(scaled()).notices, [Notice::ReplicasIgnored { replicas: 5 }]);
    assert_eq!(steps.next(scaled()).notices, []);
}

#[test]
fn suspending_waits_for_what_the_gateway_holds() {
    let mut steps = Steps::default();
    steps.next(json!({"replicas": 3}));
    let holding = PolledPod { pod: Arc::default(), reading: Reading::Fresh(Load { queued: 1, ..Load::default() }) };
    steps.pod_set.gateways.push(holding);
    assert_eq!(steps.next(json!({"replicas": 3, "suspend": true})).plan.replicas, 3);
    steps.pod_set.gateways.clear();
    assert_eq!(steps.next(json!({"replicas": 3, "suspend": true})).plan.replicas, 0);
}

#[test]
fn a_suspended_resource_stays_at_zero_and_resumes_as_a_new_one_starts() {
    for (spec, resumed) in
        [(json!({"replicas": 3}), 3), (json!({"autoscaling": {"minReplicas": 0, "maxReplicas": 4}}), 1)]
    {
        let mut suspended = spec.clone();
        suspended["suspend"] = true.into();
        let mut steps = Steps::default();
        assert_eq!(steps.next(suspended.clone()).plan.replicas, 0);
        steps.writers.conflict = Some(Conflict::OnDeployment("hpa".into()));
        steps.deployment = with_count(5);
        assert_eq!(steps.next(suspended).plan.replicas, 0);
        assert_eq!(steps.next(spec).plan.replicas, resumed);
    }
}

#[test]
fn a_restart_recovers_the_plan_and_not_the_drift() {
    let plan = Steps::default().next(json!({"replicas": 3})).plan;
    let spec = serde_json::from_value(json!({"model": {"name": "org/model"}})).unwrap();
    let mut deployment = desired::engines(CHAT, &spec, &plan);
    deployment.spec.as_mut().unwrap().replicas = Some(7);
    assert_eq!(Plan::recorded_on(&deployment), Some(plan));

    deployment.metadata.annotations = None;
    let recover =
        |spec: Value| Steps { plan: Plan::recorded_on(&deployment), ..Steps::default() }.next(spec).plan.replicas;
    assert_eq!(recover(json!({"autoscaling": {"maxReplicas": 8}})), 7);
    assert_eq!(recover(json!({"replicas": 3})), 3);
}
