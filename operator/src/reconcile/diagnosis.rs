//! Why a pod cannot start, in the words of whoever knows: scheduler, kubelet or engine. Pure.

use std::{collections::HashMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ContainerStateTerminated, ContainerStatus, Pod},
};
use kube::ResourceExt;

use crate::{
    cluster::{changed_at, has_finished, unschedulable},
    quantity::Quantity,
};

const MAX_QUOTE_BYTES: usize = 800;

/// Long enough for the kubelet's second try at an image or a container.
const CONTAINER_GRACE: SignedDuration = SignedDuration::from_secs(15);
/// Long enough for a node autoscaler to say that a node is coming, or for a volume to leave its last node.
pub const PLACEMENT_GRACE: SignedDuration = SignedDuration::from_secs(40);

/// A container that has been restarted this often has failed even while it runs.
const RESTARTS_OF_A_CRASH_LOOP: i32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct PodFailure {
    pub reason: &'static str,
    pub message: String,
    /// Whether the pod plainly cannot start. Otherwise the trouble may yet pass.
    pub is_lasting: bool,
}

/// What only a pod's Events say.
#[derive(Clone, Debug, PartialEq)]
pub enum PodEvent {
    NodeIsComing,
    /// The kubelet's message about a volume or the sandbox.
    SetUpFailed(String),
}

/// By the pod's uid.
pub type PodEvents = HashMap<String, PodEvent>;

pub fn pod_failure(pod: &Pod, events: &PodEvents, time: Timestamp) -> Option<PodFailure> {
    let event = pod.metadata.uid.as_ref().and_then(|uid| events.get(uid));
    let unready_for = changed_at(pod, "Ready").map_or(SignedDuration::ZERO, |since| time.duration_since(since));
    let status = pod.status.as_ref()?;
    if let Some(message) = unschedulable(pod) {
        // The scheduler nominates a node while it preempts other pods there.
        let has_prospect = event == Some(&PodEvent::NodeIsComing) || status.nominated_node_name.is_some();
        let is_lasting = unready_for >= PLACEMENT_GRACE && !has_prospect;
        return Some(failure("Unschedulable", pod, "has no node", message, is_lasting));
    }
    if has_finished(pod) {
        return Some(failure("Crashed", pod, "was ended", status.message.as_deref().unwrap_or_default(), true));
    }
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    for container in containers.filter(|container| !container.ready) {
        if let Some(found) = container_failure(pod, container, unready_for >= CONTAINER_GRACE) {
            return Some(found);
        }
    }
    match event {
        Some(PodEvent::SetUpFailed(message)) if is_being_set_up(pod) => {
            Some(failure("ContainerError", pod, "cannot be set up", message, unready_for >= PLACEMENT_GRACE))
        }
        _ => None,
    }
}

/// For a pod that has a node, and shows no other failure.
pub fn timeout_failure(pod: &Pod, limit_seconds: i32, time: Timestamp) -> Option<PodFailure> {
    let unready_since = changed_at(pod, "Ready").max(changed_at(pod, "PodScheduled"))?;
    let quote = format!("it had {limit_seconds} s (update.timeoutSeconds)");
    let is_late = time.duration_since(unready_since).as_secs() >= limit_seconds.into();
    is_late.then(|| failure("TimedOut", pod, "is not ready", &quote, true))
}

/// A pool's engine stays up where a resource's own pod would have stopped, so the reason is the same.
pub fn load_failure(pod: &Pod, cause: &str) -> PodFailure {
    failure("Crashed", pod, "cannot load the model", cause, true)
}

pub fn crash_while_loading(pod: &Pod) -> PodFailure {
    let mut containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let exit = containers.find_map(|container| container.last_state.as_ref()?.terminated.as_ref());
    failure("Crashed", pod, "stopped while it loaded the model", &exit.map(exit_cause).unwrap_or_default(), true)
}

pub fn load_timeout(pod: &Pod, limit: Duration) -> PodFailure {
    let quote = format!("it had {} s (update.timeoutSeconds)", limit.as_secs());
    failure("TimedOut", pod, "has not loaded the model", &quote, true)
}

/// Whether the pod waits for something that shows only in its Events: a node, its volumes or its sandbox.
pub fn is_being_set_up(pod: &Pod) -> bool {
    let Some(status) = &pod.status else { return true };
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.all(|container| matches!(waiting_reason(container), Some("ContainerCreating" | "PodInitializing")))
}

/// Why a Deployment cannot create its pods, or has given up waiting for them.
pub fn deployment_failure(deployment: &Deployment, time: Timestamp) -> Option<PodFailure> {
    let conditions = deployment.status.as_ref()?.conditions.as_ref()?;
    let find = |type_: &str, status: &str| conditions.iter().find(|it| it.type_ == type_ && it.status == status);
    let cause = find("ReplicaFailure", "True").or_else(|| find("Progressing", "False"))?;
    let is_lasting = cause.last_transition_time.as_ref().is_none_or(|at| time.duration_since(at.0) >= PLACEMENT_GRACE);
    Some(PodFailure { reason: "Blocked", message: cause.message.clone().unwrap_or(cause.type_.clone()), is_lasting })
}

fn container_failure(pod: &Pod, container: &ContainerStatus, is_past_grace: bool) -> Option<PodFailure> {
    let state = container.state.as_ref()?;
    let message = state.waiting.as_ref().and_then(|it| it.message.as_deref()).unwrap_or_default();
    match waiting_reason(container) {
        Some("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull") => {
            Some(failure("ImagePull", pod, "cannot get its image", message, is_past_grace))
        }
        Some("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError") => {
            Some(failure("ContainerError", pod, "cannot start its container", message, is_past_grace))
        }
        _ => {
            let exit = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref())?;
            // A run that began before the pod was last ready has served, and so shows that the pod can start.
            let has_served = exit.started_at.as_ref().is_some_and(|started| Some(started.0) < changed_at(pod, "Ready"));
            // After a single crash, a container that runs may be loading its model.
            let is_down = state.running.is_none() || container.restart_count >= RESTARTS_OF_A_CRASH_LOOP;
            let what = format!("stopped in container {}", container.name);
            Some(failure("Crashed", pod, &what, &exit_cause(exit), is_past_grace && is_down && !has_served))
        }
    }
}

fn waiting_reason(container: &ContainerStatus) -> Option<&str> {
    container.state.as_ref()?.waiting.as_ref()?.reason.as_deref()
}

fn failure(reason: &'static str, pod: &Pod, what: &str, quote: &str, is_lasting: bool) -> PodFailure {
    let quote = &quote[..quote.floor_char_boundary(MAX_QUOTE_BYTES)];
    let hint = match unusable_memory_limit(pod) {
        Some(limit) => format!(" (its memory limit is {limit}, under one megabyte: m means thousandths, so write Mi)"),
        None => String::new(),
    };
    PodFailure { reason, message: format!("pod {} {what}{hint}: {quote}", pod.name_any()), is_lasting }
}

/// Such as `512m`. The runtime's own message about it names no memory.
fn unusable_memory_limit(pod: &Pod) -> Option<&str> {
    let megabyte: Quantity = "1M".parse().ok()?;
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut limits = containers.filter_map(|it| Some(&*it.resources.as_ref()?.limits.as_ref()?.get("memory")?.0));
    limits.find(|limit| limit.parse().is_ok_and(|amount: Quantity| Quantity::default() < amount && amount < megabyte))
}

/// The message is the end of the container's log. Both engines name the cause on a line with "error" in it.
fn exit_cause(exit: &ContainerStateTerminated) -> String {
    if exit.reason.as_deref() == Some("OOMKilled") {
        return "it ran out of memory; raise its memory limit".into();
    }
    let lines = || exit.message.iter().flat_map(|log| log.lines().rev()).map(str::trim).filter(|it| !it.is_empty());
    let cause = lines().find(|line| line.to_ascii_lowercase().contains("error")).or_else(|| lines().next());
    format!("{} (exit code {})", cause.unwrap_or("it left no message"), exit.exit_code)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn exit(fields: Value) -> String {
        exit_cause(&from_value(fields).unwrap())
    }

    /// The reason, and whether it lasts, of a pod of this age in seconds.
    fn diagnose(status: Value, event: Option<PodEvent>, age: i64) -> Option<(&'static str, bool)> {
        let pod = json!({"metadata": {"uid": "a", "creationTimestamp": "1970-01-01T00:00:00Z"}, "status": status});
        let events = event.map(|event| ("a".to_owned(), event)).into_iter().collect();
        let failure = pod_failure(&from_value(pod).unwrap(), &events, Timestamp::from_second(age).unwrap())?;
        Some((failure.reason, failure.is_lasting))
    }

    fn engine(state: Value, restarts: i32) -> Value {
        let last_state = if restarts > 0 { json!({"terminated": {"exitCode": 1}}) } else { json!({}) };
        json!({"containerStatuses": [{"state": state, "lastState": last_state, "restartCount": restarts}]})
    }

    #[test]
    fn the_line_that_names_the_cause_is_picked_from_the_log() {
        let log = "Traceback:\r\nOSError: org/typo is not a model\r\n\r\nshutting down\r\n";
        assert_eq!(exit(json!({"exitCode": 1, "message": log})), "OSError: org/typo is not a model (exit code 1)");
        assert_eq!(exit(json!({"exitCode": 139})), "it left no message (exit code 139)");
        assert!(exit(json!({"exitCode": 137, "reason": "OOMKilled", "message": log})).contains("out of memory"));
    }

    #[test]
    fn a_crash_loop_lasts_and_a_slow_load_does_not_even_after_one_crash() {
        let backing_off = || engine(json!({"waiting": {"reason": "CrashLoopBackOff"}}), 1);
        assert_eq!(diagnose(backing_off(), None, 14), Some(("Crashed", false)));
        assert_eq!(diagnose(backing_off(), None, 15), Some(("Crashed", true)));
        let running = |restarts| diagnose(engine(json!({"running": {}}), restarts), None, 3000);
        assert_eq!([0, 1, 2].map(running), [None, Some(("Crashed", false)), Some(("Crashed", true))]);
    }

    #[test]
    fn a_pod_that_reloads_after_it_has_served_has_not_failed_however_often_it_was_restarted() {
        let mut status = engine(json!({"running": {}}), 5);
        status["conditions"] =
            json!([{"type": "Ready", "status": "False", "lastTransitionTime": "1970-01-01T00:10:00Z"}]);
        for (started_at, is_lasting) in [("1970-01-01T00:01:00Z", false), ("1970-01-01T00:10:01Z", true)] {
            status["containerStatuses"][0]["lastState"]["terminated"]["startedAt"] = started_at.into();
            assert_eq!(diagnose(status.clone(), None, 700), Some(("Crashed", is_lasting)));
        }
    }

    #[test]
    fn a_slow_pull_is_no_failure_and_a_volume_that_cannot_be_mounted_is() {
        let creating = || engine(json!({"waiting": {"reason": "ContainerCreating"}}), 0);
        let no_secret = || Some(PodEvent::SetUpFailed("secret not found".into()));
        assert_eq!(diagnose(creating(), None, 3000), None);
        assert_eq!(diagnose(creating(), no_secret(), 40), Some(("ContainerError", true)));
        assert_eq!(diagnose(engine(json!({"running": {}}), 0), no_secret(), 40), None);
    }

    #[test]
    fn a_pod_without_a_node_has_not_failed_while_one_is_coming() {
        let condition =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "none"});
        let status = || json!({"conditions": [condition]});
        assert_eq!(diagnose(status(), None, 40), Some(("Unschedulable", true)));
        assert_eq!(diagnose(status(), Some(PodEvent::NodeIsComing), 400), Some(("Unschedulable", false)));
    }
}
