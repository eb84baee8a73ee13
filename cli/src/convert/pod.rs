//! The fields of a Deployment, its pod and its container that mean the same in the spec.

use serde_json::Value;

use super::Notes;
use super::manifests::{items, remove, remove_empty_fields};

const ENGINE_FIELDS: [&str; 4] = ["env", "envFrom", "resources", "volumeMounts"];
const POD_FIELDS: [&str; 13] = [
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "priorityClassName",
    "schedulerName",
    "resourceClaims",
    "initContainers",
    "runtimeClassName",
    "securityContext",
    "serviceAccountName",
    "imagePullSecrets",
    "volumes",
];
/// The operator sets these itself, and nobody would miss theirs.
const UNREMARKED_FIELDS: [&str; 10] = [
    "name",
    "ports",
    "imagePullPolicy",
    "terminationMessagePath",
    "terminationMessagePolicy",
    "restartPolicy",
    "enableServiceLinks",
    "selector",
    "template",
    "revisionHistoryLimit",
];
/// What the API server fills in, and `kubectl get` therefore prints.
const DEFAULTS: [(&str, &str); 2] = [("dnsPolicy", "ClusterFirst"), ("schedulerName", "default-scheduler")];
const OTHER_DEVICES: [&str; 5] =
    ["amd.com/", "google.com/tpu", "habana.ai/", "aws.amazon.com/neuron", "gpu.intel.com/"];
const DEFAULT_DRAIN_SECONDS: u64 = 300;

pub fn check_devices(container: &Value, notes: &mut Notes) {
    for name in container["resources"]["limits"].as_object().into_iter().flat_map(|limits| limits.keys()) {
        if OTHER_DEVICES.iter().any(|start| name.starts_with(start)) {
            notes.needs_vllm.push(format!("It asks for {name}, and Inflight's engine runs on NVIDIA GPUs and on CPUs"));
        }
    }
}

/// `container` and `pod` have what the earlier steps left of them.
pub fn convert(workload: &Value, mut container: Value, mut pod: Value, spec: &mut Value, notes: &mut Notes) {
    let mut workload_spec = workload["spec"].clone();
    let metadata = &workload_spec["template"]["metadata"];
    // With these labels, the old Service would send requests past the gateway.
    let mut labels = metadata["labels"].clone();
    for key in workload_spec["selector"]["matchLabels"].as_object().into_iter().flat_map(|labels| labels.keys()) {
        remove(&mut labels, key);
    }
    spec["pod"]["labels"] = labels;
    spec["pod"]["annotations"] = metadata["annotations"].clone();
    spec["replicas"] = remove(&mut workload_spec, "replicas");

    for (field, default) in DEFAULTS {
        if pod[field] == default {
            remove(&mut pod, field);
        }
    }
    let older_name = remove(&mut pod, "serviceAccount");
    if pod["serviceAccountName"].is_null() {
        pod["serviceAccountName"] = older_name;
    }
    let grace_seconds = remove(&mut pod, "terminationGracePeriodSeconds").as_u64();
    if spec["drainTimeoutSeconds"].is_null() {
        spec["drainTimeoutSeconds"] = grace_seconds.filter(|&seconds| seconds > DEFAULT_DRAIN_SECONDS).into();
    }
    for field in ENGINE_FIELDS {
        spec["engine"][field] = remove(&mut container, field);
    }
    for field in POD_FIELDS {
        spec["pod"][field] = remove(&mut pod, field);
    }
    if spec["engine"].get("runtime").is_none() {
        allow_root(&mut spec["pod"], notes);
    }
    if ["affinity", "topologySpreadConstraints"]
        .iter()
        .any(|&field| spec["pod"][field].to_string().contains("labelSelector"))
    {
        notes.changed.push(
            "The pods no longer have the selector's labels. A rule that selects them needs inflight.dev/deployment"
                .into(),
        );
    }

    note_rest("The container's", container, notes);
    note_rest("The pod's", pod, notes);
    note_rest("The Deployment's", workload_spec, notes);
}

/// For Inflight's engine the operator sets `runAsNonRoot`, under which the kubelet refuses a container that runs as root.
fn allow_root(pod: &mut Value, notes: &mut Notes) {
    let context = &pod["securityContext"];
    let has_init_containers = !items(&pod["initContainers"]).is_empty();
    let may_run_as_root = context["runAsUser"] == 0 || context["runAsUser"].is_null() && has_init_containers;
    if may_run_as_root && context["runAsNonRoot"].is_null() && (context.is_null() || context.is_object()) {
        pod["securityContext"]["runAsNonRoot"] = false.into();
        notes.changed.push(
            "pod.securityContext.runAsNonRoot is false, since a container may run as root. Remove that if none does"
                .into(),
        );
    }
}

fn note_rest(owner: &str, mut rest: Value, notes: &mut Notes) {
    remove_empty_fields(&mut rest);
    for field in rest.as_object().into_iter().flat_map(|fields| fields.keys()) {
        let reason = match field.as_str() {
            field if UNREMARKED_FIELDS.contains(&field) => continue,
            "livenessProbe" | "readinessProbe" | "startupProbe" => {
                "the operator sets the probes, and gives a model an hour to load"
            }
            "lifecycle" => "the operator drains a pod that is removed",
            "strategy" | "progressDeadlineSeconds" | "minReadySeconds" => "one pod proves each change; see spec.update",
            "securityContext" => "put what a pod's can say in pod.securityContext",
            _ => "an InferenceDeployment has no such field",
        };
        notes.not_carried.push(format!("{owner} {field}: {reason}"));
    }
}
