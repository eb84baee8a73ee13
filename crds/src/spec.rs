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

fn default_replicas() -> i32 {
    1
}

fn default_drain_timeout_seconds() -> i32 {
    300
}
