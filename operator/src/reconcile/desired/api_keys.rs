//! How pods get the Secret with the API keys.

use inflight_crds::{InferenceDeploymentSpec, SecretKey};
use k8s_openapi::api::core::v1::{EnvVar, KeyToPath, PodSpec, SecretVolumeSource, Volume};

use super::pod;

pub const VARIABLE: &str = "VLLM_API_KEY";

const VOLUME: &str = "inflight-api-keys";
const FOLDER: &str = "/var/run/inflight";
const FILE: &str = "api-keys";

/// The key that the user has put in `engine.env`, which overrides `apiKeySecretRef`.
pub fn users_variable(spec: &InferenceDeploymentSpec) -> Option<&EnvVar> {
    spec.engine.env.iter().find(|variable| variable.name == VARIABLE)
}

/// Mounts the Secret, so that the kubelet passes its changes on to the pod.
pub fn mount(pod: &mut PodSpec, spec: &InferenceDeploymentSpec) {
    let (Some(SecretKey { name, key }), None) = (spec.api_key_secret_ref.clone(), users_variable(spec)) else { return };
    let secret = SecretVolumeSource {
        secret_name: Some(name),
        items: Some(vec![KeyToPath { key, path: FILE.into(), mode: None }]),
        // Only then does the file go when the Secret does. Otherwise its last keys would stay valid.
        optional: Some(true),
        default_mode: None,
    };
    let volume = Volume { name: VOLUME.into(), secret: Some(secret), ..Volume::default() };
    pod::mount_file(pod, volume, FOLDER, FILE, "INFLIGHT_API_KEY_FILE");
}
