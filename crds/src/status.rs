//! What the operator reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator last saw and decided.
#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InferenceDeploymentStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// The conditions in one word, such as Serving, Updating or UpdateFailed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,

    /// Engine pods that exist and are not being removed.
    #[serde(default)]
    pub replicas: i32,

    /// Engine pods that take requests.
    #[serde(default)]
    pub ready_replicas: i32,

    /// Engine pods that the operator asks for.
    #[serde(default)]
    pub desired_replicas: i32,

    /// Requests in flight on the pods that report and held by the gateway, refreshed at most every 5 s. Absent when no pod reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<i64>,

    /// The label selector of the engine pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,

    /// Where clients in the cluster reach the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,

    /// Ready, Reconciling, Stalled, RolledOut, LoadKnown, ScalingLimited and SingleWriter; LatencyGoalMet if there is a goal, AdaptersLoaded if there are adapters, and Joined with gateway.name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
