//! `spec.gateway`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::DAY_SECONDS;

/// As long as a deleted pod waits for its SIGTERM, so that a shorter time would free no device sooner.
pub const DEFAULT_HAND_OVER_SECONDS: i32 = 5;

/// Pods in front of the engines that route each request by live load, and hold it while every engine is full.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gateway {
    /// False points the Service straight at the engines.
    pub enabled: bool,

    /// An InferenceGateway in this namespace, to use in place of gateway pods of its own. The fields that shape those pods then have no effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 55), pattern(r"^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: Option<String>,

    /// The number of gateway pods.
    #[schemars(range(min = 1, max = 16))]
    pub replicas: i32,

    /// The requests at which an engine is full. Absent means the capacity that it reports, or no limit if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_requests_per_replica: Option<i32>,

    /// The requests that each gateway pod may hold. Further ones get 503.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_queued: i32,

    /// How long a request may be held before it gets 503.
    #[schemars(range(min = 1, max = DAY_SECONDS))]
    pub queue_timeout_seconds: i32,

    /// How long a leaving engine keeps its replies, before others with room take them over.
    #[schemars(range(min = 0, max = DAY_SECONDS))]
    pub hand_over_after_seconds: i32,

    /// Requests and limits, as in a container. Absent asks for 50m and 64Mi, limited to 1Gi, and to 500m if a quota demands a CPU limit.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "crate::quantities::deserialize")]
    pub resources: Option<ResourceRequirements>,

    /// Further labels of the gateway pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,

    /// The gateway pods' annotations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,

    /// Labels that a gateway pod's node must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,

    /// The gateway pods' node and pod affinity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,

    /// Taints that the gateway pods tolerate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
}

impl Default for Gateway {
    fn default() -> Self {
        Self {
            enabled: true,
            name: None,
            replicas: 2,
            max_requests_per_replica: None,
            max_queued: 1000,
            queue_timeout_seconds: 600,
            hand_over_after_seconds: DEFAULT_HAND_OVER_SECONDS,
            resources: None,
            labels: BTreeMap::new(),
            annotations: None,
            node_selector: None,
            affinity: None,
            tolerations: None,
        }
    }
}
