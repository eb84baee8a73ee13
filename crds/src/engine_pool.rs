//! The EnginePool resource: running engines that the operator lends to InferenceDeployments.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Engine, ModelCache, PodSettings, SecretKey,
    limits::{DAY_SECONDS, MAX_REPLICAS},
    spec::{default_drain_timeout_seconds, default_replicas},
};

/// The pool's pods, how many of them run, and where they keep weights.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "inflight.dev",
    version = "v1alpha1",
    kind = "EnginePool",
    shortname = "epool",
    namespaced,
    doc = "Running engines that load whichever model has requests. An InferenceDeployment of this namespace borrows them with spec.pool.name.",
    status = "EnginePoolStatus",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".status.desiredReplicas"),
    printcolumn(name = "Spare", type_ = "integer", json_path = ".status.spareReplicas"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.summary"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = crate::names::pool_name_rule(),
    validation = crate::names::reserved_suffix_rule()
)]
#[x_kube(validation = Rule::new("!has(self.engine) || self.engine.runtime == 'Inflight'")
    .message("engine.runtime: vLLM cannot change its model in place, so a pool runs Inflight's engine"))]
#[serde(rename_all = "camelCase")]
pub struct EnginePoolSpec {
    /// The number of engines when autoscaling is absent.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub replicas: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<PoolAutoscaling>,
    /// The engines' container. Its args apply to every model, beneath those of the model's own resource.
    #[serde(default)]
    pub engine: Engine,
    #[serde(default)]
    pub pod: PodSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<ModelCache>,
    /// A Hugging Face token, for gated or private models.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_secret_ref: Option<SecretKey>,
    /// How long a pod that is being removed may take to finish its open requests.
    #[serde(default = "default_drain_timeout_seconds")]
    #[schemars(range(min = 0, max = DAY_SECONDS))]
    pub drain_timeout_seconds: i32,
}

/// Runs the engines that the pool's resources want, and some more, within the bounds.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("self.minReplicas <= self.maxReplicas")
    .message("minReplicas is above maxReplicas: lower the one or raise the other"))]
#[serde(rename_all = "camelCase")]
pub struct PoolAutoscaling {
    /// The fewest engines to run.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub min_replicas: i32,
    /// The most engines to run.
    #[schemars(range(min = 1, max = MAX_REPLICAS))]
    pub max_replicas: i32,
    /// The engines to keep free, so that a resource that grows waits for no pod.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub spare: i32,
    /// How long an engine must have been one too many before its pod is removed.
    #[serde(default = "default_scale_down_delay_seconds")]
    #[schemars(range(min = 0, max = DAY_SECONDS))]
    pub scale_down_delay_seconds: i32,
}

fn default_scale_down_delay_seconds() -> i32 {
    60
}

/// What the operator last saw and decided.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnginePoolStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The conditions in one word, such as Serving or Updating.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// Pods that exist and are not being removed.
    #[serde(default)]
    pub replicas: i32,
    /// Engines that can be lent, whether they are or not.
    #[serde(default)]
    pub ready_replicas: i32,
    /// Pods that the operator asks for.
    #[serde(default)]
    pub desired_replicas: i32,
    /// Ready engines that no resource holds.
    #[serde(default)]
    pub spare_replicas: i32,
    /// The InferenceDeployments that borrow from the pool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<PoolShare>,
    /// Ready, Reconciling, Stalled, DemandMet and WeightsCached.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// One resource's part of a pool.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolShare {
    /// The InferenceDeployment.
    pub name: String,
    /// Its pool.priority.
    pub priority: i32,
    /// The engines that are lent to it, also those that are still loading.
    pub holds: i32,
    /// The engines that it asks for.
    pub wants: i32,
    /// Those of them that its minimum or its requests need now. It wants the rest in case more requests come.
    pub needs: i32,
}
