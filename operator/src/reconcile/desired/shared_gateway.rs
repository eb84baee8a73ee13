//! The objects of an InferenceGateway. Its members, teams and routes are in no pod template, so a change to them restarts
//! nothing.

use inflight_crds::{Gateway, InferenceGatewaySpec, PORT, PodSettings};
use inflight_protocol::shared_gateway::{CONFIG_VARIABLE, ENGINE_KEY_VARIABLE, GatewayConfig, TEAM_KEYS_VARIABLE};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, ConfigMapVolumeSource, PodSpec, Service, Volume},
};
use serde_json::json;

use super::{
    api_keys::{self, secret_volume},
    common::metadata,
    gateway::GatewayPods,
    pod::{flag, mount_file},
};
use crate::cluster::{Component, Parent};

const CONFIG_FILE: &str = "config.json";

pub fn service(parent: Parent<'_>, spec: &InferenceGatewaySpec) -> Service {
    super::service_to(parent, Component::Gateway, &spec.service, parent.selector(Component::Gateway), PORT)
}

pub fn config_map(parent: Parent<'_>, config: &GatewayConfig) -> ConfigMap {
    let data = [(CONFIG_FILE.into(), json!(config).to_string())];
    ConfigMap { metadata: metadata(parent, Component::Gateway), data: Some(data.into()), ..ConfigMap::default() }
}

pub fn config_in(config_map: &ConfigMap) -> Option<GatewayConfig> {
    serde_json::from_str(config_map.data.as_ref()?.get(CONFIG_FILE)?).ok()
}

/// `live` is the Deployment as it is, if there is one.
pub fn deployment(
    parent: Parent<'_>,
    spec: &InferenceGatewaySpec,
    image: &str,
    replicas: i32,
    live: Option<&Deployment>,
) -> Deployment {
    let settings = Gateway {
        replicas,
        resources: spec.resources.clone(),
        labels: spec.labels.clone(),
        annotations: spec.annotations.clone(),
        node_selector: spec.node_selector.clone(),
        affinity: spec.affinity.clone(),
        tolerations: spec.tolerations.clone(),
        ..Gateway::default()
    };
    let pod_settings = &PodSettings {
        priority_class_name: spec.priority_class_name.clone(),
        image_pull_secrets: spec.image_pull_secrets.clone(),
        ..PodSettings::default()
    };
    let args = vec![flag("shared", parent.name)];
    let drain_seconds = spec.drain_timeout_seconds;
    let pods = GatewayPods { settings, pod_settings, image, args, env: Vec::new(), drain_seconds };
    pods.deployment(parent, live, |pod| mount_files(pod, parent, spec))
}

fn mount_files(pod: &mut PodSpec, parent: Parent<'_>, spec: &InferenceGatewaySpec) {
    // Unlike the Secrets it is not optional, so its file stays while the ConfigMap is missing.
    let source = ConfigMapVolumeSource { name: parent.component_name(Component::Gateway), ..Default::default() };
    let config = Volume { name: "inflight-config".into(), config_map: Some(source), ..Volume::default() };
    mount_file(pod, config, "/var/run/inflight-config", CONFIG_FILE, CONFIG_VARIABLE);
    if let Some(secret) = &spec.keys_secret_ref {
        let keys = secret_volume("inflight-teams", &secret.name, None);
        mount_file(pod, keys, "/var/run/inflight-teams", ".", TEAM_KEYS_VARIABLE);
    }
    if let Some(secret) = &spec.engine_key_secret_ref {
        let key = secret_volume("inflight-engine-key", &secret.name, Some(&secret.key));
        mount_file(pod, key, "/var/run/inflight-engine-key", api_keys::FILE, ENGINE_KEY_VARIABLE);
    }
}
