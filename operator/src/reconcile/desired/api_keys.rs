//! How pods get the Secret with the API keys.

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::core::v1::{EnvVar, KeyToPath, PodSpec, SecretVolumeSource, Volume};

use super::pod;

pub const VARIABLE: &str = "VLLM_API_KEY";

const VOLUME: &str = "inflight-api-keys";
const FOLDER: &str = "/var/run/inflight";
pub const FILE: &str = "api-keys";

/// The key that the user has put in `engine.env`, which overrides `apiKeySecretRef`.
pub fn users_variable(spec: &InferenceDeploymentSpec) -> Option<&EnvVar> {
    spec.engine.env.iter().find(|variable| variable.name == VARIABLE)
}

/// Whether the engines are known to need a key. They may have one from their arguments too.
pub fn are_needed(spec: &InferenceDeploymentSpec) -> bool {
    spec.api_key_secret_ref.is_some() || users_variable(spec).is_some()
}

/// Mounts the Secret, so that the kubelet passes its changes on to the pod.
pub fn mount(pod: &mut PodSpec, spec: &InferenceDeploymentSpec) {
    if let (Some(secret), None) = (&spec.api_key_secret_ref, users_variable(spec)) {
        pod::mount_file(
            pod,
            secret_volume(VOLUME, &secret.name, Some(&secret.key)),
            FOLDER,
            FILE,
            "INFLIGHT_API_KEY_FILE",
        );
    }
}

/// With a `key` it has that one entry, as [`FILE`].
pub fn secret_volume(name: &str, secret: &str, key: Option<&str>) -> Volume {
    let secret = SecretVolumeSource {
        secret_name: Some(secret.into()),
        items: key.map(|key| vec![KeyToPath { key: key.into(), path: FILE.into(), mode: None }]),
        // Only then does the file go when the Secret does. Otherwise its last keys would stay valid.
        optional: Some(true),
        default_mode: None,
    };
    Volume { name: name.into(), secret: Some(secret), ..Volume::default() }
}
