//! The file's other objects: an autoscaler becomes `spec.autoscaling`, and the operator's Service replaces the old one.

use inflight_crds::{DEFAULT_TARGET_REQUESTS, PORT};
use serde_json::{Value, json};

use super::Notes;
use super::manifests::{as_text, items, remove};

pub fn convert(workload: &Value, objects: &[Value], spec: &mut Value, notes: &mut Notes) {
    let metadata = &workload["metadata"];
    let mut others = Vec::new();
    for object in objects.iter().filter(|object| *object != workload && object["kind"].is_string()) {
        let title = format!("{} {}", as_text(&object["kind"]), as_text(&object["metadata"]["name"]));
        let is_in_namespace = object["metadata"]["namespace"] == metadata["namespace"];
        let scales_it = is_in_namespace && object["spec"]["scaleTargetRef"]["name"] == metadata["name"];
        if scales_it && object["kind"] == "HorizontalPodAutoscaler" {
            autoscale(&title, [&object["spec"]["minReplicas"], &object["spec"]["maxReplicas"]], spec, notes);
        } else if scales_it && object["kind"] == "ScaledObject" {
            // These are KEDA's defaults.
            let bounds = [("minReplicaCount", 0), ("maxReplicaCount", 100)];
            let [min, max] = bounds.map(|(field, default)| json!(object["spec"][field].as_u64().unwrap_or(default)));
            autoscale(&title, [&min, &max], spec, notes);
        } else if is_in_namespace && object["kind"] == "Service" && selects(object, workload) {
            note_service(&title, &object["spec"], notes);
            let mut annotations = object["metadata"]["annotations"].clone();
            remove(&mut annotations, "kubectl.kubernetes.io/last-applied-configuration");
            if annotations.as_object().is_some_and(|annotations| !annotations.is_empty()) {
                spec["service"] = json!({"annotations": annotations});
            }
        } else if super::vllm_container(object).is_none() {
            others.push(title);
        }
    }
    if !others.is_empty() {
        notes.not_carried.push(format!("{}. Keep what you need of these as it is", others.join(", ")));
    }
}

fn autoscale(title: &str, [min, max]: [&Value; 2], spec: &mut Value, notes: &mut Notes) {
    spec["autoscaling"] = json!({"minReplicas": min.as_u64().unwrap_or(1), "maxReplicas": max});
    remove(spec, "replicas");
    notes.not_carried.push(format!(
        "The metrics of {title}. Its bounds are in spec.autoscaling, which gives a pod {DEFAULT_TARGET_REQUESTS} requests unless you set \
         targetRequests. Delete it, or the two will compete"
    ));
}

fn selects(service: &Value, workload: &Value) -> bool {
    let labels = &workload["spec"]["template"]["metadata"]["labels"];
    service["spec"]["selector"]
        .as_object()
        .is_some_and(|selector| selector.iter().all(|(key, value)| labels[key] == *value))
}

fn note_service(title: &str, service: &Value, notes: &mut Notes) {
    let mut note = format!("{title}. The operator makes one with the InferenceDeployment's name, on port {PORT}");
    if let Some(port) = items(&service["ports"]).first().map(|port| &port["port"]).filter(|port| **port != PORT) {
        note += &format!(" and not {port}");
    }
    if let Some(kind) = service["type"].as_str().filter(|kind| *kind != "ClusterIP") {
        note += &format!(". It is no {kind}, so put an Ingress or a Gateway before it");
    }
    notes.not_carried.push(note);
}
