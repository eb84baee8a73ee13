//! What the operator reads from one Pod object. Pure.

use std::{net::SocketAddr, time::Duration};

use inflight_crds::{POOL_LABEL, PORT};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod, PodCondition};
use kube::ResourceExt;

use super::identity::{Component, Kind, ParentRef};
use crate::load::{Server, Target};

/// Every vLLM pod is given this flag, and is known by it.
pub const VLLM_LOAD_TRACKING: &str = "--enable-server-load-tracking";

/// Marks the pod that tries a change. Its value names the template.
pub const CANARY_LABEL: &str = "inflight.dev/canary";

/// Ties a pod to one of its Deployment's ReplicaSets.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";

/// A pod that became ready later than this has been ready before, and lost its node or its probe for a while.
const MAX_POD_START: Duration = Duration::from_secs(1800);

/// Drops what the operator never reads, which is most of a pod's memory.
pub fn strip_unread_fields(pod: &mut Pod) {
    if let Some(spec) = &mut pod.spec {
        spec.volumes = None;
        for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
            *container = Container {
                name: container.name.clone(),
                args: is_vllm(container).then(|| vec![VLLM_LOAD_TRACKING.into()]),
                resources: container.resources.clone(),
                ..Container::default()
            };
        }
    }
    pod.metadata.owner_references = None;
}

pub fn poll_target(pod: &Pod, kind: Kind) -> Option<Target<ParentRef>> {
    Some(Target {
        uid: pod.uid()?,
        address: address(pod)?,
        server: server(pod),
        ready: is_ready(pod),
        parent: kind.parent_ref_of(&pod.metadata)?,
    })
}

fn server(pod: &Pod) -> Server {
    let Some(vllm) = pod.spec.iter().flat_map(|spec| &spec.containers).find(|it| is_vllm(it)) else {
        return Server::Inflight;
    };
    let mut statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    Server::Vllm { restarts: statuses.find(|it| it.name == vllm.name).map_or(0, |it| it.restart_count) }
}

fn is_vllm(container: &Container) -> bool {
    container.args.iter().flatten().any(|arg| arg == VLLM_LOAD_TRACKING)
}

/// Where to read a pod's load. A terminating engine is not read: it finishes its own requests, or hands them to
/// engines with room, where they count. What a terminating gateway holds still needs an engine.
pub fn address(pod: &Pod) -> Option<SocketAddr> {
    let is_engine = Component::of(&pod.metadata)? == Component::Engine;
    // A finished pod's address may be another's by now.
    if (is_engine && pod.metadata.deletion_timestamp.is_some()) || phase(pod) != Some("Running") {
        return None;
    }
    Some(SocketAddr::new(pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?, PORT))
}

pub fn has_finished(pod: &Pod) -> bool {
    matches!(phase(pod), Some("Succeeded" | "Failed"))
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub fn is_ready(pod: &Pod) -> bool {
    readiness(pod).is_some()
}

/// Whether a Service sends it requests.
pub fn takes_traffic(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && is_ready(pod)
}

/// The EnginePool whose pod it is, if any.
pub fn pool_of(pod: &Pod) -> Option<&str> {
    pod.labels().get(POOL_LABEL).map(String::as_str)
}

pub fn is_canary(pod: &Pod) -> bool {
    pod.labels().contains_key(CANARY_LABEL)
}

/// The Ready condition, if it holds.
fn readiness(pod: &Pod) -> Option<&PodCondition> {
    pod_condition(pod, "Ready").filter(|condition| condition.status == "True")
}

fn pod_condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.iter().flat_map(|status| status.conditions.iter().flatten()).find(|it| it.type_ == type_)
}

/// When a condition last changed, or else when the pod was created.
pub fn changed_at(pod: &Pod, condition: &str) -> Option<Timestamp> {
    let transition = pod_condition(pod, condition).and_then(|it| it.last_transition_time.as_ref());
    Some(transition.or(pod.metadata.creation_timestamp.as_ref())?.0)
}

pub fn node_name(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// From its creation until it became ready, if it has never restarted. Kubernetes gives these times in whole seconds.
pub fn start_time(pod: &Pod) -> Option<Duration> {
    let status = pod.status.as_ref()?;
    if status.container_statuses.iter().flatten().any(|container| container.restart_count > 0) {
        return None;
    }
    let created_at = pod.metadata.creation_timestamp.as_ref()?.0;
    let ready_at = readiness(pod)?.last_transition_time.as_ref()?.0;
    let time = Duration::try_from(ready_at.duration_since(created_at)).ok()?;
    (time <= MAX_POD_START).then_some(time)
}

/// The scheduler's message, if it has found no node.
pub fn unschedulable(pod: &Pod) -> Option<&str> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|it| it.reason.as_deref() == Some("Unschedulable"))?.message.as_deref()
}
