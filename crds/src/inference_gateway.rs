//! The InferenceGateway resource: one endpoint for the InferenceDeployments that join it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Affinity, LocalObjectReference, ResourceRequirements, Toleration},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    limits::DAY_SECONDS,
    secret::{SecretKey, SecretName},
    service::ServiceSettings,
};

/// The gateway's pods, who may call them, and names that lead to several InferenceDeployments.
#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "inflight.dev",
    version = "v1alpha1",
    kind = "InferenceGateway",
    shortname = "igw",
    namespaced,
    doc = "One endpoint for many models and many teams. An InferenceDeployment of this namespace joins it with spec.gateway.name.",
    status = "InferenceGatewayStatus",
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Models", type_ = "integer", json_path = ".status.models"),
    printcolumn(name = "Teams", type_ = "integer", json_path = ".status.teams"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.summary"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    validation = crate::names::service_name_rule(),
    validation = crate::names::reserved_suffix_rule()
)]
#[x_kube(validation = Rule::new("has(self.keysSecretRef) || !has(self.teams) || size(self.teams) == 0")
    .message("teams are known by their keys: set keysSecretRef"))]
#[x_kube(validation = Rule::new("has(self.keysSecretRef) || !has(self.engineKeySecretRef)")
    .message("engineKeySecretRef without keysSecretRef would open every model to callers who have no key"))]
#[serde(rename_all = "camelCase")]
pub struct InferenceGatewaySpec {
    /// The number of gateway pods.
    #[serde(default = "default_replicas")]
    #[schemars(range(min = 1, max = 16))]
    pub replicas: i32,

    /// A Secret with an entry for each team, named after it, with one key a line. Running pods follow changes to it. Absent lets everyone in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys_secret_ref: Option<SecretName>,

    /// The key that engines are sent in place of the caller's, for resources that have an apiKeySecretRef.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine_key_secret_ref: Option<SecretKey>,

    /// Shares and limits. A team that is not listed has share 1 and no limits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub teams: Vec<Team>,

    /// Further names for a request's `model`. Each resource also answers to its served name and its adapters' names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["model"]))]
    pub routes: Vec<Route>,

    /// How long a gateway pod that is being removed may take to finish its requests, held ones included.
    #[serde(default = "default_drain_timeout_seconds")]
    #[schemars(range(min = 0, max = DAY_SECONDS))]
    pub drain_timeout_seconds: i32,

    #[serde(default)]
    pub service: ServiceSettings,

    /// Requests and limits, as in a container. Absent asks for 50m and 64Mi, limited to 1Gi, and to 500m if a quota demands a CPU limit.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "crate::quantities::deserialize")]
    pub resources: Option<ResourceRequirements>,

    /// Further labels of the pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,

    /// The pods' annotations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,

    /// Labels that a node must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,

    /// Node and pod affinity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,

    /// Taints that the pods tolerate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,

    /// The pods' PriorityClass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,

    /// Secrets for pulling the gateway's image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
}

fn default_replicas() -> i32 {
    2
}

/// A resource's default wait, and then its default time to drain.
fn default_drain_timeout_seconds() -> i32 {
    900
}

/// The callers who have one of the keys in one entry of the Secret.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Team {
    /// Its entry in the Secret.
    #[schemars(length(min = 1, max = 253), pattern(r"^[-._a-zA-Z0-9]+$"))]
    pub name: String,

    /// Its weight among the teams whose requests wait for a model.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub share: i32,

    /// The requests that it may have open, held or not, over all models and gateway pods. Further ones get 429.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub max_requests: Option<i32>,

    /// The only names that it may put in `model`: served names, adapters and routes. Absent allows all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), inner(length(min = 1, max = 1024)))]
    pub models: Option<Vec<String>>,
}

/// One name, whose requests are split between InferenceDeployments.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("self.to.exists(target, target.weight > 0)")
    .message("a route needs a target whose weight is above 0"))]
pub struct Route {
    /// What clients put in a request's `model`. It goes before a resource's served name.
    #[schemars(length(min = 1, max = 1024))]
    pub model: String,

    /// Each gets the share of conversations that its weight is of the sum.
    #[schemars(length(min = 1, max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub to: Vec<RouteTarget>,
}

/// One side of a route.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteTarget {
    /// An InferenceDeployment that has joined this gateway.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,

    /// With 0 it gets no requests by this route.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 1_000_000))]
    pub weight: i32,
}

fn one() -> i32 {
    1
}

/// What the operator last saw.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InferenceGatewayStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// The conditions in one word, such as Serving or NoKeys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,

    /// Gateway pods that take requests.
    #[serde(default)]
    pub ready_replicas: i32,

    /// The names that a request's `model` may have.
    #[serde(default)]
    pub models: i32,

    /// The teams that have a key. Absent without keysSecretRef, and until a pod has reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub teams: Option<i32>,

    /// Where clients in the cluster reach the models.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,

    /// Ready, Reconciling, Stalled and ModelsResolved, and KeysValid if there are keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
