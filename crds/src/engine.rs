//! `spec.engine`.

use k8s_openapi::api::core::v1::{EnvFromSource, EnvVar, ResourceRequirements, VolumeMount};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The engine's container.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Engine {
    #[serde(default)]
    pub runtime: Runtime,

    /// An image whose entry point takes the runtime's flags. Absent means the chart's, which is then kept until the pods change for another reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub image: Option<String>,

    /// Further flags for the engine. They override the operator's, except --port. As in any container, $(NAME) expands to a variable from env.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,

    /// Environment variables, as in a container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Vec<EnvVar>,

    /// ConfigMaps and Secrets whose entries become environment variables, as in a container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<EnvFromSource>,

    /// Where to mount the volumes in pod.volumes, as in a container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["mountPath"]))]
    pub volume_mounts: Vec<VolumeMount>,

    /// Requests and limits, as in a container. The engine sizes its threads from the CPU limit.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "crate::quantities::deserialize")]
    pub resources: Option<ResourceRequirements>,
}

/// The server in the container: Inflight's engine, or stock vLLM.
#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Runtime {
    #[default]
    Inflight,
    #[serde(rename = "VLLM")]
    Vllm,
}
