//! The resource, and the top level of what a user writes in it.

use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use crate::{
    autoscaling::Autoscaling,
    engine::Engine,
    gateway::Gateway,
    limits::{DAY_SECONDS, MAX_REPLICAS},
    model::Model,
    pod::PodSettings,
    pool::{PoolRef, refuse_entries, refuse_field},
    secret::SecretKey,
    service::ServiceSettings,
    status::InferenceDeploymentStatus,
    update::UpdateSettings,
};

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
    printcolumn(name = "Status", type_ = "string", json_path = ".status.summary"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = crate::names::service_name_rule(),
    validation = crate::names::reserved_suffix_rule()
)]
#[x_kube(validation = Rule::new("!has(self.autoscaling) || self.autoscaling.minReplicas > 0 || self.gateway.enabled")
    .message("autoscaling.minReplicas is 0, and only the gateway can wake a resource: enable it, or keep one pod"))]
#[x_kube(validation = Rule::new("!has(self.gateway.name) || self.gateway.enabled")
    .message("gateway.name joins a gateway, and gateway.enabled is false: remove one of the two"))]
#[x_kube(validation = Rule::new("self.engine.runtime != 'VLLM' || !self.model.name.startsWith('-')")
    .message("vLLM would read a model.name that starts with '-' as a flag: write a folder as ./NAME"))]
#[x_kube(validation = Rule::new("self.engine.runtime != 'VLLM' || !has(self.model.adapters) || size(self.model.adapters) == 0")
    .message("vLLM cannot follow model.adapters: give it --enable-lora and --lora-modules in engine.args"))]
#[x_kube(validation = refuse_field("engine.image"))]
#[x_kube(validation = refuse_field("engine.resources"))]
#[x_kube(validation = refuse_field("model.cache"))]
#[x_kube(validation = refuse_field("model.tokenSecretRef"))]
#[x_kube(validation = refuse_field("pod.affinity"))]
#[x_kube(validation = refuse_field("pod.schedulerName"))]
#[x_kube(validation = refuse_field("pod.runtimeClassName"))]
#[x_kube(validation = refuse_field("pod.securityContext"))]
#[x_kube(validation = refuse_field("pod.serviceAccountName"))]
#[x_kube(validation = refuse_entries("engine.env"))]
#[x_kube(validation = refuse_entries("engine.envFrom"))]
#[x_kube(validation = refuse_entries("engine.volumeMounts"))]
#[x_kube(validation = refuse_entries("pod.labels"))]
#[x_kube(validation = refuse_entries("pod.annotations"))]
#[x_kube(validation = refuse_entries("pod.nodeSelector"))]
#[x_kube(validation = refuse_entries("pod.tolerations"))]
#[x_kube(validation = refuse_entries("pod.topologySpreadConstraints"))]
#[x_kube(validation = refuse_entries("pod.resourceClaims"))]
#[x_kube(validation = refuse_entries("pod.initContainers"))]
#[x_kube(validation = refuse_entries("pod.volumes"))]
#[x_kube(validation = Rule::new("!has(self.pool) || self.engine.runtime == 'Inflight'")
    .message("a pooled engine cannot take engine.runtime VLLM: remove it, or remove pool"))]
#[x_kube(validation = Rule::new("!has(self.pool) || self.gateway.enabled")
    .message("a pooled engine answers only its resource's gateway: remove gateway.enabled, or remove pool"))]
#[x_kube(validation = Rule::new("!has(self.pool) || !has(self.gateway.name) || !has(self.apiKeySecretRef)")
    .message("a pooled engine cannot take apiKeySecretRef, and a shared gateway checks only its own keys: use the gateway's keysSecretRef"))]
#[serde(rename_all = "camelCase")]
pub struct InferenceDeploymentSpec {
    pub model: Model,

    #[serde(default)]
    pub engine: Engine,

    #[serde(default)]
    pub pod: PodSettings,

    /// The number of engine pods when autoscaling is absent. `kubectl scale` and an HPA write this field, so leave it out of a manifest that they scale.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub replicas: i32,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolRef>,
    #[serde(default)]
    pub gateway: Gateway,

    #[serde(default)]
    pub service: ServiceSettings,

    #[serde(default)]
    pub update: UpdateSettings,

    /// The keys, one a line, of which clients must send one as a bearer token. Running pods follow changes to them.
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

pub(crate) fn default_replicas() -> i32 {
    1
}

pub(crate) fn default_drain_timeout_seconds() -> i32 {
    300
}
