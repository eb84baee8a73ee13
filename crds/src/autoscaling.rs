//! `spec.autoscaling`.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::{DAY_SECONDS, MAX_REPLICAS};

/// The default of `targetRequests`.
pub const DEFAULT_TARGET_REQUESTS: i32 = 8;

/// Scales on the requests in flight: ceil(demand / targetRequests) pods, within the bounds.
#[derive(KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("self.minReplicas <= self.maxReplicas")
    .message("minReplicas is above maxReplicas: lower the one or raise the other"))]
#[serde(rename_all = "camelCase")]
pub struct Autoscaling {
    /// The fewest pods to run. At 0 the gateway holds the first request until a pod has started.
    #[serde(default = "default_min_replicas")]
    #[schemars(range(min = 0, max = MAX_REPLICAS))]
    pub min_replicas: i32,

    /// The most pods to run. At least minReplicas.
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

fn default_min_replicas() -> i32 {
    1
}

fn default_target_requests() -> i32 {
    DEFAULT_TARGET_REQUESTS
}
