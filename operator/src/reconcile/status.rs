//! The status that describes one pass. Pure, and equal to the last one when nothing has changed.

use inflight_crds::{InferenceDeploymentStatus, PORT};
use jiff::Timestamp;
use k8s_openapi::{
    api::apps::v1::{Deployment, DeploymentStatus},
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};

use super::{desired::Parent, fleet::Fleet, problem::Problem};

pub struct Facts<'a> {
    pub deployment: Option<&'a Deployment>,
    pub fleet: &'a Fleet,
    pub problem: Option<&'a Problem>,
}

/// Whether a condition holds, its reason and its message.
struct Verdict(bool, String, String);

impl Verdict {
    fn new(holds: bool, reason: &str, message: impl ToString) -> Self {
        Self(holds, reason.into(), message.to_string())
    }
}

pub fn build(
    parent: Parent<'_>,
    generation: Option<i64>,
    facts: &Facts<'_>,
    before: &InferenceDeploymentStatus,
    now: Timestamp,
) -> InferenceDeploymentStatus {
    let pods = facts.deployment.and_then(|deployment| deployment.status.clone()).unwrap_or_default();
    let sample = facts.fleet.sample;
    let selector = parent.selector().map(|(key, value)| format!("{key}={value}")).join(",");
    let mut status = InferenceDeploymentStatus {
        observed_generation: generation,
        replicas: pods.replicas.unwrap_or(0),
        ready_replicas: pods.ready_replicas.unwrap_or(0),
        desired_replicas: facts.deployment.and_then(|deployment| deployment.spec.as_ref()?.replicas).unwrap_or(0),
        requests: (sample.reporting_pods > 0).then(|| i64::try_from(sample.requests).unwrap_or(i64::MAX)),
        selector: Some(selector),
        url: facts.deployment.map(|_| format!("http://{}.{}.svc:{PORT}", parent.name, parent.namespace)),
        conditions: Vec::new(),
    };

    let earlier = |type_: &str| before.conditions.iter().find(|condition| condition.type_ == type_);
    let failed = |problem: &Problem| Verdict::new(false, problem.reason(), problem);
    // A passing API error says nothing about pods that are there.
    let lasting = facts.problem.filter(|it| facts.deployment.is_none() || !matches!(it, Problem::ApiError { .. }));
    let caught_up = facts.deployment.is_some_and(|it| it.metadata.generation <= pods.observed_generation);
    let mut load_known = load_known(facts.fleet);
    // First readings take a moment. What was said before them stands, so a restart writes nothing.
    if let Some(said) = earlier("LoadKnown").filter(|_| sample.pending_pods > 0) {
        load_known = Verdict::new(said.status == "True", &said.reason, &said.message);
        status.requests = before.requests;
    }
    let verdicts = [
        ("Ready", lasting.map_or_else(|| ready(parent, &status), failed)),
        ("RolledOut", facts.problem.map_or_else(|| rolled_out(status.desired_replicas, &pods, caught_up), failed)),
        ("LoadKnown", load_known),
    ];
    status.conditions.extend(verdicts.map(|(type_, Verdict(holds, reason, message))| {
        let status = if holds { "True" } else { "False" }.to_owned();
        let since = earlier(type_).filter(|said| said.status == status).map(|said| said.last_transition_time.clone());
        let last_transition_time = since.unwrap_or(Time(now));
        Condition {
            type_: type_.into(),
            status,
            reason,
            message,
            last_transition_time,
            observed_generation: generation,
        }
    }));
    status
}

fn ready(parent: Parent<'_>, status: &InferenceDeploymentStatus) -> Verdict {
    match (status.ready_replicas, status.desired_replicas) {
        (_, 0) => Verdict::new(true, "ScaledToZero", "no pod is wanted"),
        (0, _) => {
            let pods = format!("-n {} -l {}={}", parent.namespace, inflight_crds::DEPLOYMENT_LABEL, parent.name);
            Verdict::new(false, "NoReadyPod", format!("no pod serves yet: see `kubectl describe pods {pods}`"))
        }
        (ready, desired) => Verdict::new(true, "Serving", format!("{ready} ready, {desired} wanted")),
    }
}

fn rolled_out(desired: i32, pods: &DeploymentStatus, caught_up: bool) -> Verdict {
    let blocked = pods.conditions.iter().flatten().find(|condition| {
        matches!((&*condition.type_, &*condition.status), ("ReplicaFailure", "True") | ("Progressing", "False"))
    });
    let counts = [pods.replicas, pods.updated_replicas, pods.ready_replicas].map(|count| count.unwrap_or(0));
    match blocked {
        Some(cause) if caught_up => Verdict::new(false, "Blocked", cause.message.as_deref().unwrap_or(&cause.type_)),
        _ if caught_up && counts == [desired; 3] => Verdict::new(true, "Complete", "every pod is ready and up to date"),
        _ => Verdict::new(false, "InProgress", "pods are being added, replaced or removed"),
    }
}

fn load_known(fleet: &Fleet) -> Verdict {
    match &fleet.first_silent {
        Some((pod, cause)) => {
            let message = format!(
                "/load on pod {pod} {cause}. Autoscaling removes no pod until all report ({} silent). \
                 Check that the operator may reach port {PORT} and that the image serves /load",
                fleet.sample.silent_pods
            );
            Verdict::new(false, "SilentPods", message)
        }
        None if fleet.sample.reporting_pods == 0 => Verdict::new(false, "NoReadyPod", "no pod is there to report"),
        None => Verdict::new(true, "Reporting", "every ready pod reports its load"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{policy::Sample, reconcile::desired::CHAT};

    const IDLE: Sample = Sample { requests: 0, reporting_pods: 2, silent_pods: 0, pending_pods: 0 };

    /// Of a Deployment that wants two pods and has them, but for `changes` to its status.
    fn status(
        changes: Value,
        sample: Sample,
        before: &InferenceDeploymentStatus,
        second: i64,
    ) -> InferenceDeploymentStatus {
        let mut pods = json!({"observedGeneration": 3, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2});
        pods.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let deployment = json!({"metadata": {"generation": 3}, "spec": {"replicas": 2}, "status": pods});
        let deployment = serde_json::from_value(deployment).unwrap();
        let facts =
            Facts { deployment: Some(&deployment), fleet: &Fleet { sample, first_silent: None }, problem: None };
        build(CHAT, Some(1), &facts, before, Timestamp::from_second(second).unwrap())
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
        assert_eq!(status(json!({}), Sample { pending_pods: 2, ..Sample::default() }, &first, 100), first);
    }

    #[test]
    fn only_a_condition_that_turns_gets_a_new_time() {
        let first = status(json!({}), IDLE, &Default::default(), 0);
        let second = status(json!({"readyReplicas": 1}), IDLE, &first, 100);
        let times: Vec<_> = second.conditions.iter().map(|it| it.last_transition_time.0.as_second()).collect();
        assert_eq!(times, [0, 100, 0]);
    }
}
