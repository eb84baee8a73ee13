//! What a resource with `pool` has in place of a Deployment: an assignment for its engines, and a place for its plan.

use inflight_crds::InferenceDeploymentSpec;
use inflight_protocol::{AdapterList, Fingerprint, pool::Assignment};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use super::common::metadata;
use crate::{
    cluster::{Component, Parent},
    reconcile::plan::Plan,
};

pub fn assignment(parent: Parent<'_>, spec: &InferenceDeploymentSpec, adapters: &AdapterList) -> Assignment {
    Assignment {
        key: parent.uid.to_owned(),
        template: template(spec),
        args: args(spec),
        adapters: adapters.clone(),
        drain_timeout_seconds: spec.drain_timeout_seconds.unsigned_abs(),
    }
}

/// It must stay the same in later releases, or an upgrade would load every pooled model again.
pub fn template(spec: &InferenceDeploymentSpec) -> Fingerprint {
    let contents = json!([args(spec), spec.drain_timeout_seconds]).to_string();
    Fingerprint::from_hash(blake3::hash(contents.as_bytes()).as_bytes())
}

/// No kubelet reads these, so unlike a pod's they need no escapes.
fn args(spec: &InferenceDeploymentSpec) -> Vec<String> {
    let model = &spec.model;
    let mut args = vec![format!("--model={}", model.name)];
    args.extend(model.revision.as_ref().map(|revision| format!("--revision={revision}")));
    args.extend(model.served_name.as_ref().map(|name| format!("--served-model-name={name}")));
    args.extend(spec.engine.args.iter().cloned());
    args
}

pub fn plan_name(parent: Parent<'_>) -> String {
    format!("{}-plan", parent.component_name(Component::Engine))
}

pub fn plan_config_map(parent: Parent<'_>, plan: &Plan) -> ConfigMap {
    let mut metadata = metadata(parent, Component::Engine);
    metadata.name = Some(plan_name(parent));
    metadata.annotations = Some(plan.annotations());
    ConfigMap { metadata, ..ConfigMap::default() }
}
