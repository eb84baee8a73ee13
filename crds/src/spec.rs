//! What a user writes. The doc comments here are what `kubectl explain` shows.

use k8s_openapi::api::core::v1::{EnvVar, ResourceRequirements, VolumeMount};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Gateway, InferenceDeploymentStatus, PodSettings};

/// The model to serve, the pods that serve it, and how many of them run.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "inflight.dev",
    version = "v1alpha1",
    kind = "InferenceDeployment",
    shortname = "idep",
    namespaced,
    doc = "A language model served over the OpenAI API and scaled on its requests in flight.",
    status = "InferenceDeploymentStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".status.desiredReplicas"),
    printcolumn(name = "Requests", type_ = "integer", json_path = ".status.requests"),
    printcolumn(name = "Model", type_ = "string", json_path = ".spec.model.name"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    // 55 leaves room for a suffix such as "-gateway" within a Service name's 63 characters.
    validation = Rule::new("self.metadata.name.matches('^[a-z]([-a-z0-9]{0,53}[a-z0-9])?$')").message(
        "the name also names a Service: use at most 55 lower-case letters, digits and '-', starting with a letter"
    ),
    validation = Rule::new("!self.metadata.name.endsWith('-engine') && !self.metadata.name.endsWith('-gateway')")
        .message("names that end in -engine or -gateway are reserved for the operator's objects: choose another")
)]
#[x_kube(validation = Rule::new("!has(self.autoscaling) || self.autoscaling.minReplicas > 0 || self.gateway.enabled")
    .message("autoscaling.minReplicas is 0, and only the gateway can wake a resource: enable it, or keep one pod"))]
#[serde(rename_all = "camelCase")]
pub struct InferenceDeploymentSpec {
    pub model: Model,

    #[serde(default)]
    pub engine: Engine,

    #[serde(default)]
    pub pod: PodSettings,

    /// The number of engine pods when autoscaling is absent. `kubectl scale` and an HPA write this field.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub replicas: i32,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,

    #[serde(default)]
    pub gateway: Gateway,

    /// The key that clients must send as a bearer token. It is checked before a request is counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key_secret_ref: Option<SecretKey>,

    /// True drains every pod and keeps the resource at zero.
    #[serde(default)]
    pub suspend: bool,

    /// How long a pod that is being removed may take to finish its open requests.
    #[serde(default = "default_drain_timeout_seconds")]
    #[schemars(range(min = 0, max = DAY_SECONDS))]
    pub drain_timeout_seconds: i32,
}

/// The model that the engine loads.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Model {
    /// A Hugging Face id, or the path of a folder in the pod.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,

    /// A branch, tag or commit on the hub. Absent means main.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub revision: Option<String>,

    /// The name that clients put in a request's `model`. Absent means the model's own name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub served_name: Option<String>,

    /// A Hugging Face token, for a gated or private model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_secret_ref: Option<SecretKey>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<ModelCache>,
}

/// One value of a Secret in the same namespace. Pods read it when they start; the operator never does.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecretKey {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,

    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// Storage that keeps downloads between pods. Without it every pod downloads the model.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelCache {
    /// A PersistentVolumeClaim in the same namespace, mounted as HF_HOME.
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: String,
}

/// The engine's container.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Engine {
    #[serde(default)]
    pub runtime: Runtime,

    /// Absent means the chart's image for the runtime, which is then kept until the pods change for another reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub image: Option<String>,

    /// Further flags for the engine. As in any container, $(NAME) expands to a variable from env.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,

    /// Environment variables, as in a container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Vec<EnvVar>,

    /// Where to mount the volumes in pod.volumes, as in a container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["mountPath"]))]
    pub volume_mounts: Vec<VolumeMount>,

    /// Requests and limits, as in a container. The engine sizes its threads from the CPU limit.
    #[serde(skip_serializing_if = "Option::is_none")]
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

/// Scales on the requests in flight: ceil(demand / targetRequests) pods, within the bounds.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("self.minReplicas <= self.maxReplicas")
    .message("minReplicas is above maxReplicas: lower the one or raise the other"))]
#[serde(rename_all = "camelCase")]
pub struct Autoscaling {
    /// The fewest pods to run. At 0 the gateway holds the first request until a pod has started.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub min_replicas: i32,

    /// The most pods to run.
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub max_replicas: i32,

    /// Requests in flight, running or waiting, that one pod should carry.
    #[serde(default = "default_target_requests")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub target_requests: i32,

    /// How long the load must stay low before pods are removed. Absent leaves it to the operator: from a few minutes for steady traffic to ten between bursts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = DAY_SECONDS))]
    pub scale_down_delay_seconds: Option<i32>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency: Option<LatencyGoals>,
}

/// Goals for the 95th percentile. While one is missed, a pod is given fewer requests than targetRequests.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LatencyGoals {
    /// From a request's arrival at the gateway to its first token.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 3_600_000))]
    pub time_to_first_token_ms: Option<i32>,

    /// From one token of a reply to the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 3_600_000))]
    pub inter_token_ms: Option<i32>,
}

pub const MAX_REPLICAS: i32 = 10_000;
pub(crate) const DAY_SECONDS: i32 = 86_400;

fn one() -> i32 {
    1
}

fn default_target_requests() -> i32 {
    8
}

fn default_drain_timeout_seconds() -> i32 {
    300
}
