//! The objects of an EnginePool. Its models are in no pod template, so a change to them restarts nothing.

use inflight_crds::{DEPLOYMENT_LABEL, EnginePoolSpec, GATEWAY_LABEL, InferenceDeploymentSpec, Model};
use inflight_protocol::pool::{CONFIG_VARIABLE, PoolConfig, TEMPLATE_VARIABLE};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, ConfigMapVolumeSource, EnvVar, Pod, PodTemplateSpec, Volume},
};
use kube::ResourceExt;
use serde_json::json;

use super::{TemplateOptions, common, engine_pod, pod::mount_file, with_image};
use crate::{
    cluster::{Component, Parent},
    reconcile::plan::TemplateChoice,
};

const CONFIG_FILE: &str = "pool.json";
/// Keeps the pods' image and options through an upgrade, as a resource's plan does.
const TEMPLATE_ANNOTATION: &str = "inflight.dev/template";
/// Set while an update replaces pods in place. A figure that followed the pods would fall with each one removed.
const KEEP_READY_ANNOTATION: &str = "inflight.dev/keep-ready";

pub fn config_map(parent: Parent<'_>, config: &PoolConfig) -> ConfigMap {
    let data = [(CONFIG_FILE.into(), json!(config).to_string())];
    ConfigMap { metadata: common::metadata(parent, Component::Engine), data: Some(data.into()), ..ConfigMap::default() }
}

pub fn deployment(
    parent: Parent<'_>,
    spec: &EnginePoolSpec,
    choice: &TemplateChoice,
    replicas: i32,
    keep_ready: Option<i32>,
) -> Deployment {
    let mut template = with_image(pod_template(parent, spec, choice.options), &choice.image);
    for container in template.spec.iter_mut().flat_map(|pod| &mut pod.containers) {
        container.env.get_or_insert_default().push(template_variable(choice));
    }
    let mut deployment = common::deployment(parent, Component::Engine, template, replicas, keep_ready);
    deployment.annotations_mut().insert(TEMPLATE_ANNOTATION.into(), json!(choice).to_string());
    if let Some(ready) = keep_ready {
        deployment.annotations_mut().insert(KEEP_READY_ANNOTATION.into(), ready.to_string());
    }
    deployment
}

pub fn keep_ready_on(deployment: &Deployment) -> Option<i32> {
    deployment.annotations().get(KEEP_READY_ANNOTATION)?.parse().ok()
}

pub fn has_template(pod: &Pod, choice: &TemplateChoice) -> bool {
    let containers = pod.spec.iter().flat_map(|pod| &pod.containers);
    containers.filter_map(|container| container.env.as_ref()).any(|env| env.contains(&template_variable(choice)))
}

fn template_variable(choice: &TemplateChoice) -> EnvVar {
    EnvVar { name: TEMPLATE_VARIABLE.into(), value: Some(choice.id()), value_from: None }
}

pub fn template_choice_on(deployment: &Deployment) -> Option<TemplateChoice> {
    serde_json::from_str(deployment.annotations().get(TEMPLATE_ANNOTATION)?).ok()
}

/// An engine's pod, without what belongs to one resource: a model, keys and adapters.
pub fn pod_template(parent: Parent<'_>, spec: &EnginePoolSpec, options: TemplateOptions) -> PodTemplateSpec {
    let options = TemplateOptions { live_keys: false, live_adapters: false, hand_over_key: false, ..options };
    let mut template = engine_pod::build(parent, &as_resource(spec), options);
    if let Some(pod) = &mut template.spec {
        for args in pod.containers.iter_mut().filter_map(|container| container.args.as_mut()) {
            args.retain(|arg| arg != "--model=");
        }
        let source = ConfigMapVolumeSource { name: parent.object_name(Component::Engine), ..Default::default() };
        let volume = Volume { name: "inflight-pool".into(), config_map: Some(source), ..Volume::default() };
        mount_file(pod, volume, "/var/run/inflight-pool", CONFIG_FILE, CONFIG_VARIABLE);
    }
    template
}

/// With an empty model name.
fn as_resource(spec: &EnginePoolSpec) -> InferenceDeploymentSpec {
    let EnginePoolSpec { engine, mut pod, cache, token_secret_ref, drain_timeout_seconds, replicas, .. } = spec.clone();
    // With either, a pod would look lent, or like a gateway's.
    pod.labels.remove(DEPLOYMENT_LABEL);
    pod.labels.remove(GATEWAY_LABEL);
    let model =
        Model { name: String::new(), revision: None, served_name: None, token_secret_ref, cache, adapters: Vec::new() };
    InferenceDeploymentSpec {
        model,
        engine,
        pod,
        replicas,
        drain_timeout_seconds,
        autoscaling: None,
        pool: None,
        gateway: Default::default(),
        service: Default::default(),
        update: Default::default(),
        api_key_secret_ref: None,
        suspend: false,
    }
}
