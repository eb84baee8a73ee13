//! The ConfigMap that lists a resource's adapters, and how pods get it. The list is in no pod template, so a change to it
//! restarts nothing.

use inflight_crds::{Adapter, InferenceDeploymentSpec};
use inflight_protocol::{ADAPTER_LIST_VARIABLE, AdapterList, AdapterSource};
use k8s_openapi::api::core::v1::{ConfigMap, ConfigMapVolumeSource, PodSpec, Volume};
use serde_json::json;

use super::{
    common::{metadata, version_of},
    pod,
};
use crate::cluster::{Component, Parent};

const VOLUME: &str = "inflight-adapters";
const FOLDER: &str = "/var/run/inflight-adapters";
const FILE: &str = "adapters.json";

pub fn config_map_name(parent: Parent<'_>) -> String {
    format!("{}-adapters", parent.component_name(Component::Engine))
}

/// With no adapters it is the list that a pod without the file has.
pub fn list(spec: &InferenceDeploymentSpec) -> AdapterList {
    let source = |Adapter { name, source, revision }: Adapter| AdapterSource { name, source, revision };
    let adapters: Vec<_> = spec.model.adapters.iter().cloned().map(source).collect();
    if adapters.is_empty() {
        return AdapterList::default();
    }
    AdapterList { version: version_of(&adapters), adapters }
}

pub fn config_map(parent: Parent<'_>, list: &AdapterList) -> ConfigMap {
    let mut metadata = metadata(parent, Component::Engine);
    metadata.name = Some(config_map_name(parent));
    ConfigMap { metadata, data: Some([(FILE.into(), json!(list).to_string())].into()), ..ConfigMap::default() }
}

/// The ConfigMap exists only while there are adapters.
pub fn mount(pod: &mut PodSpec, parent: Parent<'_>) {
    let source = ConfigMapVolumeSource { name: config_map_name(parent), optional: Some(true), ..Default::default() };
    let volume = Volume { name: VOLUME.into(), config_map: Some(source), ..Volume::default() };
    pod::mount_file(pod, volume, FOLDER, FILE, ADAPTER_LIST_VARIABLE);
}
