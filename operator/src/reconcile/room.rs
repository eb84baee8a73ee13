//! Whether a pod that has no room would fit in the place of others. Pure.
//!
//! The operator does not read nodes. It goes by what the scheduler or a quota says is short, and by the pods' specs.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};

use crate::{cluster::unschedulable, quantity::Quantity};

const NO_DEVICE_FOR_CLAIMS: &str = "cannot allocate all claims";

/// A pod that lacks room, and what it lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pod: PodSpec,
    lacks: Vec<Lack>,
    /// Otherwise the scheduler has found no node.
    pub is_quota: bool,
    /// Whether any node was ruled out for another reason, such as its labels or taints.
    has_unfit_nodes: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Lack {
    resource: Resource,
    num_nodes: u32,
}

#[derive(Clone, Debug, PartialEq)]
enum Resource {
    Request(String),
    Limit(String),
    /// Devices of dynamic resource allocation.
    Claims,
}

/// Its condition has the scheduler's latest word on the room.
pub fn newest_unschedulable<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<&'a Pod> {
    pods.filter(|pod| unschedulable(pod).is_some()).max_by_key(|pod| &pod.metadata.creation_timestamp)
}

impl Shortage {
    pub fn of_unschedulable(pod: &Pod) -> Option<Self> {
        Self::of(pod.spec.as_ref()?, unschedulable(pod)?)
    }

    /// `None` if the message, the scheduler's or a quota's, is about anything else.
    pub fn of(pod: &PodSpec, message: &str) -> Option<Self> {
        let mut shortage = Self { pod: pod.clone(), lacks: Vec::new(), is_quota: false, has_unfit_nodes: false };
        if message.contains("exceeded quota") {
            shortage.is_quota = true;
            shortage.read_quota(message);
            return Some(shortage);
        }
        shortage.read_scheduler(message);
        (!shortage.lacks.is_empty()).then_some(shortage)
    }

    /// "exceeded quota: gpus, requested: limits.cpu=1,requests.nvidia.com/gpu=1, used: ..."
    fn read_quota(&mut self, message: &str) {
        let requested = message.split("requested: ").nth(1).and_then(|rest| rest.split(' ').next());
        for (name, _) in requested.unwrap_or_default().split(',').filter_map(|pair| pair.split_once('=')) {
            let resource = match name.strip_prefix("limits.") {
                Some(name) => Resource::Limit(name.into()),
                None => Resource::Request(name.trim_start_matches("requests.").into()),
            };
            self.lacks.push(Lack { resource, num_nodes: 0 });
        }
    }

    /// "0/3 nodes are available: 1 node(s) had untolerated taint {a: b}, 2 Insufficient nvidia.com/gpu. preemption: ..."
    fn read_scheduler(&mut self, message: &str) {
        let reasons = message.split_once(": ").map_or("", |(_, rest)| rest.split(". ").next().unwrap_or(rest));
        for reason in reasons.trim_end_matches('.').split(", ") {
            let (count, cause) = reason.split_once(' ').unwrap_or_default();
            let num_nodes = count.parse().unwrap_or(0);
            match cause.strip_prefix("Insufficient ") {
                Some(name) => self.lacks.push(Lack { resource: Resource::Request(name.into()), num_nodes }),
                None if cause == NO_DEVICE_FOR_CLAIMS => {
                    self.lacks.push(Lack { resource: Resource::Claims, num_nodes })
                }
                None => self.has_unfit_nodes = true,
            }
        }
    }

    pub fn pod(&self) -> &PodSpec {
        &self.pod
    }

    /// Whether `other` asks for anything that is short here.
    pub fn competes_with(&self, other: &PodSpec) -> bool {
        // A quota on the number of pods names nothing that a pod asks for.
        self.lacks.iter().any(|lack| asks_for(other, &lack.resource) || !asks_for(&self.pod, &lack.resource))
    }

    /// Whether the pod would fit in the place of this one, as far as can be told.
    pub fn is_relieved_by(&self, leaving: &PodSpec) -> bool {
        self.may_run_beside(leaving) && self.lacks.iter().all(|lack| self.is_covered(&lack.resource, &[leaving]))
    }

    /// The same for several pods of one node, but only by what is short on the most nodes. A large pod lacks memory on
    /// every small node, which says nothing of the nodes that have its device.
    pub fn is_likely_relieved_by(&self, leaving: &[&PodSpec]) -> bool {
        let most_nodes = self.lacks.iter().map(|lack| lack.num_nodes).max();
        let mut widespread = self.lacks.iter().filter(|lack| Some(lack.num_nodes) == most_nodes);
        leaving.iter().all(|pod| self.may_run_beside(pod))
            && widespread.all(|lack| self.is_covered(&lack.resource, leaving))
    }

    fn is_covered(&self, resource: &Resource, leaving: &[&PodSpec]) -> bool {
        if *resource == Resource::Claims {
            let freed: BTreeSet<_> = leaving.iter().flat_map(|pod| claim_templates(pod)).collect();
            return claim_templates(&self.pod).all(|template| freed.contains(template));
        }
        amount(&self.pod, resource) <= leaving.iter().map(|pod| amount(pod, resource)).sum()
    }

    /// Whether the node of `old` suits the pod. If no node was ruled out, any does.
    fn may_run_beside(&self, old: &PodSpec) -> bool {
        if !self.is_quota && !self.has_unfit_nodes {
            return true;
        }
        let new = &self.pod;
        // A pod that a quota refuses is known only by its template, which lacks the tolerations that admission adds.
        let is_kept = |toleration| new.tolerations.iter().flatten().any(|kept| kept == toleration);
        let keeps_tolerations = self.is_quota || old.tolerations.iter().flatten().all(is_kept);
        let old_selects = |(key, value)| old.node_selector.as_ref().and_then(|all| all.get(key)) == Some(value);
        let adds_no_selector = new.node_selector.iter().flatten().all(old_selects);
        let adds_no_affinity = !has_required_affinity(new) || new.affinity == old.affinity;
        keeps_tolerations && adds_no_selector && adds_no_affinity
    }
}

/// Whether both ask for one kind of device, and could be on the same node.
pub fn want_same_device(one: &PodSpec, other: &PodSpec) -> bool {
    let selects_other_nodes = |(key, value)| {
        other.node_selector.as_ref().and_then(|all| all.get(key)).is_some_and(|others: &String| others != value)
    };
    if one.node_selector.iter().flatten().any(selects_other_nodes) {
        return false;
    }
    // A device is an extended resource, whose name has a domain, and must be in the limits.
    let limits = one.containers.iter().filter_map(|container| container.resources.as_ref()?.limits.as_ref());
    let mut devices = limits.flatten().map(|(name, _)| name).filter(|name| name.contains('/'));
    let both_ask_for = |resource: Resource| asks_for(one, &resource) && asks_for(other, &resource);
    devices.any(|name| both_ask_for(Resource::Request(name.clone())))
        || claim_templates(one).any(|template| claim_templates(other).any(|others| others == template))
}

fn asks_for(pod: &PodSpec, resource: &Resource) -> bool {
    match resource {
        Resource::Claims => claim_templates(pod).next().is_some(),
        _ => amount(pod, resource) > Quantity::default(),
    }
}

fn amount(pod: &PodSpec, resource: &Resource) -> Quantity {
    let of_container = |container: &Container| {
        let resources = container.resources.as_ref()?;
        let limit = |name| resources.limits.as_ref()?.get(name);
        let amount = match resource {
            Resource::Limit(name) => limit(name),
            // In a template, a request that is left out has not yet been set to its limit.
            Resource::Request(name) => resources.requests.as_ref().and_then(|all| all.get(name)).or(limit(name)),
            Resource::Claims => None,
        };
        amount?.0.parse::<Quantity>().ok()
    };
    pod.containers.iter().filter_map(of_container).sum()
}

fn claim_templates(pod: &PodSpec) -> impl Iterator<Item = &String> {
    pod.resource_claims.iter().flatten().filter_map(|claim| claim.resource_claim_template_name.as_ref())
}

fn has_required_affinity(pod: &PodSpec) -> bool {
    let Some(affinity) = &pod.affinity else { return false };
    affinity.node_affinity.as_ref().is_some_and(|it| it.required_during_scheduling_ignored_during_execution.is_some())
        || affinity
            .pod_affinity
            .as_ref()
            .is_some_and(|it| it.required_during_scheduling_ignored_during_execution.is_some())
        || affinity
            .pod_anti_affinity
            .as_ref()
            .is_some_and(|it| it.required_during_scheduling_ignored_during_execution.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const NO_GPU: &str = "0/4 nodes are available: 1 node(s) had untolerated taint {control: }, 3 Insufficient \
        nvidia.com/gpu. no new claims to deallocate, preemption: 0/4 nodes are available: 4 Insufficient cpu.";
    const NO_GPU_OR_MEMORY: &str = "0/3 nodes are available: 3 Insufficient memory, 3 Insufficient nvidia.com/gpu.";

    fn wanting(gpus: &str, memory: &str) -> Value {
        let resources = json!({"limits": {"nvidia.com/gpu": gpus, "memory": memory}});
        json!({"containers": [{"name": "engine", "resources": resources}], "tolerations": [{"key": "gpu"}]})
    }

    fn with(field: &str, value: Value) -> Value {
        let mut pod = wanting("1", "8Gi");
        pod[field] = value;
        pod
    }

    fn old() -> PodSpec {
        from_value(wanting("1", "8Gi")).unwrap()
    }

    fn shortage(new: Value, message: &str) -> Shortage {
        Shortage::of(&from_value(new).unwrap(), message).unwrap()
    }

    fn fits(new: Value, message: &str) -> bool {
        shortage(new, message).is_relieved_by(&old())
    }

    #[test]
    fn only_what_is_short_must_fit() {
        assert!(fits(wanting("1", "16Gi"), NO_GPU));
        assert!(!fits(wanting("1", "16Gi"), NO_GPU_OR_MEMORY));
        assert!(!fits(wanting("8", "8Gi"), NO_GPU));
        assert_eq!(Shortage::of(&old(), r#"0/1 nodes are available: persistentvolumeclaim "typo" not found."#), None);
    }

    #[test]
    fn amounts_are_compared_by_value_whatever_their_units() {
        let fits_with = |memory| fits(wanting("1000m", memory), NO_GPU_OR_MEMORY);
        assert_eq!(["7680Mi", "8G", "8e9", "8589934592"].map(fits_with), [true; 4]);
        assert_eq!(["8193Mi", "9G", "9e9", "8589934593"].map(fits_with), [false; 4]);
    }

    #[test]
    fn a_pod_that_wants_other_nodes_fits_only_if_no_node_was_ruled_out() {
        let required =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": []}}});
        for new in
            [with("nodeSelector", json!({"pool": "b"})), with("tolerations", json!([])), with("affinity", required)]
        {
            assert!(!fits(new.clone(), NO_GPU), "{new}");
            assert!(fits(new.clone(), NO_GPU_OR_MEMORY), "{new}");
        }
    }

    #[test]
    fn a_quota_is_relieved_by_what_it_counts() {
        let quota = |name| format!(r#"pods "a" is forbidden: exceeded quota: q, requested: {name}=1, used: {name}=1"#);
        assert!(fits(wanting("1", "16Gi"), &quota("requests.nvidia.com/gpu")));
        assert!(!fits(wanting("1", "16Gi"), &quota("limits.memory")));
        assert!(fits(wanting("8", "16Gi"), &quota("pods")));
        assert!(fits(with("tolerations", json!([])), &quota("pods")));
    }

    #[test]
    fn several_pods_make_room_together_and_small_nodes_do_not_count() {
        let message = "0/5 nodes are available: 2 Insufficient memory, 5 Insufficient nvidia.com/gpu.";
        let large = shortage(wanting("2", "64Gi"), message);
        assert!(!large.is_likely_relieved_by(&[&old()]));
        assert!(large.is_likely_relieved_by(&[&old(), &old()]));
    }

    #[test]
    fn claims_for_devices_fit_if_they_are_of_the_same_template() {
        let claiming = |template| with("resourceClaims", json!([{"name": "a", "resourceClaimTemplateName": template}]));
        let waiting =
            shortage(claiming("gpu"), "0/1 nodes are available: 1 cannot allocate all claims. still not schedulable");
        let relieves = |template| waiting.is_relieved_by(&from_value(claiming(template)).unwrap());
        assert_eq!(["gpu", "nic"].map(relieves), [true, false]);
    }
}
