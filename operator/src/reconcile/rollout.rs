//! Tells when an update cannot start a pod beside the old ones, and could in the place of one. Pure.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodSpec, ResourceRequirements},
};

use crate::cluster::Fleet;

/// Whether pods of an older template remain, or the Deployment has not yet said.
pub fn is_under_way(deployment: &Deployment) -> bool {
    deployment.status.as_ref().is_some_and(|status| {
        status.observed_generation < deployment.metadata.generation || status.updated_replicas < status.replicas
    })
}

/// The scheduler's words, if it has found no node.
pub fn unschedulable(pod: &Pod) -> Option<&str> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|it| it.reason.as_deref() == Some("Unschedulable"))?.message.as_deref()
}

/// The number of pods that hold a place, if removing one of them is what would let the update go on.
pub fn waits_for_room(deployment: &Deployment, fleet: &Fleet) -> Option<i32> {
    let (spec, status) = (deployment.spec.as_ref()?, deployment.status.as_ref()?);
    // A real pod, if there is one, has what admission adds, as the old ones do.
    let waiting = fleet.engines.iter().filter(|member| unschedulable(&member.pod).is_some());
    let waiting = waiting.max_by_key(|member| &member.pod.metadata.creation_timestamp);
    let wanted = waiting.map_or(&spec.template.spec, |member| &member.pod.spec).as_ref()?;
    let specs = fleet.engines.iter().filter_map(|member| member.pod.spec.as_ref());
    let placed: Vec<_> = specs.filter(|pod| pod.node_name.is_some()).collect();
    // With a pod above the count, or one on its way out, the update is moving.
    let is_moving = placed.len() as i32 > spec.replicas? || fleet.engines.iter().any(|it| it.is_terminating());
    if is_moving || !is_under_way(deployment) {
        return None;
    }

    let refusals = status.conditions.iter().flatten().filter(|it| it.type_ == "ReplicaFailure");
    let refusals = refusals.filter_map(|it| it.message.as_deref());
    let complaints = fleet.engines.iter().filter_map(|member| unschedulable(&member.pod)).chain(refusals);
    let shortages: Vec<_> =
        complaints.filter(|it| it.contains("Insufficient ") || it.contains("exceeded quota")).collect();
    let frees_enough = |old: &&PodSpec| shortages.iter().all(|shortage| makes_room(old, wanted, shortage));
    (!shortages.is_empty() && placed.iter().any(frees_enough)).then_some(placed.len() as i32)
}

/// A new pod that wants another node, or more of what is short, may not fit where the old one was.
fn makes_room(old: &PodSpec, new: &PodSpec, shortage: &str) -> bool {
    let resources = |pod: &PodSpec| {
        pod.containers.iter().find(|it| it.name == "engine").and_then(|it| it.resources.clone()).unwrap_or_default()
    };
    let (has, wants): (ResourceRequirements, ResourceRequirements) = (resources(old), resources(new));
    let no_more = [(wants.requests, has.requests), (wants.limits, has.limits)].into_iter().all(|(wants, has)| {
        let has = has.unwrap_or_default();
        wants.iter().flatten().all(|(name, amount)| {
            has.get(name).is_some_and(|held| is_at_most(&amount.0, &held.0)) || !shortage.contains(name)
        })
    });
    let selects = |(key, value)| old.node_selector.as_ref().and_then(|all| all.get(key)) == Some(value);
    no_more
        && old.tolerations.iter().flatten().all(|it| new.tolerations.iter().flatten().any(|kept| kept == it))
        && new.node_selector.iter().flatten().all(selects)
        && (new.affinity.is_none() || new.affinity == old.affinity)
}

/// Amounts in different units count as more.
fn is_at_most(amount: &str, limit: &str) -> bool {
    let split = |text: &str| {
        let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
        Some((number.parse::<f64>().ok()?, unit.to_owned()))
    };
    split(amount).zip(split(limit)).is_some_and(|(amount, limit)| amount.1 == limit.1 && amount.0 <= limit.0)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::{cluster::Member, load::Reading};

    const NO_GPU: &str = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.";

    fn wanting(gpus: &str, memory: &str) -> Value {
        json!({"containers": [{"name": "engine", "resources": {"limits": {"nvidia.com/gpu": gpus, "memory": memory}}}], "tolerations": [{"key": "gpu"}]})
    }

    /// Two pods are wanted. `placed` old ones run, and a new one waits.
    fn room(placed: usize, new: Value, complaint: &str) -> Option<i32> {
        let mut old = json!({"spec": wanting("1", "8Gi")});
        old["spec"]["nodeName"] = "node".into();
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": complaint});
        let pods = [vec![old; placed], vec![json!({"spec": new, "status": {"conditions": [condition]}})]].concat();
        let member = |pod| Member { pod: Arc::new(serde_json::from_value(pod).unwrap()), reading: Reading::Pending };
        let deployment = json!({
            "spec": {"replicas": 2, "template": {"spec": new}},
            "status": {"replicas": placed + 1, "updatedReplicas": 1},
        });
        let fleet = Fleet { engines: pods.into_iter().map(member).collect(), gateways: vec![] };
        waits_for_room(&serde_json::from_value(deployment).unwrap(), &fleet)
    }

    #[test]
    fn an_old_pod_gives_way_when_its_place_would_do() {
        assert_eq!(room(2, wanting("1", "8Gi"), NO_GPU), Some(2));
        assert_eq!(room(2, wanting("1", "16Gi"), NO_GPU), Some(2));
        assert_eq!(room(2, wanting("1", "4Gi"), "1 Insufficient memory, 2 Insufficient nvidia.com/gpu."), Some(2));
        assert_eq!(room(1, wanting("1", "8Gi"), NO_GPU), Some(1));
    }

    #[test]
    fn no_pod_is_given_up_for_one_that_would_still_not_fit() {
        let mut elsewhere = wanting("1", "8Gi");
        elsewhere["nodeSelector"] = json!({"pool": "full"});
        assert_eq!(room(2, elsewhere, NO_GPU), None);
        let mut intolerant = wanting("1", "8Gi");
        intolerant["tolerations"] = json!([]);
        assert_eq!(room(2, intolerant, NO_GPU), None);
        assert_eq!(room(2, wanting("8", "8Gi"), NO_GPU), None);
        assert_eq!(room(2, wanting("1", "8Ti"), "3 Insufficient memory, 3 Insufficient nvidia.com/gpu."), None);
        assert_eq!(room(2, wanting("1", "8Gi"), r#"persistentvolumeclaim "typo" not found."#), None);
    }

    #[test]
    fn one_spare_place_is_enough_to_go_on_surging() {
        assert_eq!(room(3, wanting("1", "8Gi"), NO_GPU), None);
    }
}
