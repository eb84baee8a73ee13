//! A gateway that many resources share: the configuration that the operator gives its pods, and what they report.
//!
//! The operator has settled every conflict, so a pod takes the configuration as it is. A *backend* is one
//! InferenceDeployment, and has its name.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

/// The variable that names a pod's file with a [`GatewayConfig`].
pub const CONFIG_VARIABLE: &str = "INFLIGHT_GATEWAY_CONFIG";
/// The variable that names the folder with a file of keys for each team.
pub const TEAM_KEYS_VARIABLE: &str = "INFLIGHT_TEAM_KEYS";
/// The variable that names the file with the key that engines are sent.
pub const ENGINE_KEY_VARIABLE: &str = "INFLIGHT_ENGINE_KEY_FILE";
/// Where a pod answers with a [`SharedLoad`]. Unlike `/load`, it needs no resource's port.
pub const SHARED_LOAD_PATH: &str = "/load/backends";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayConfig {
    /// Differs whenever the rest does. Pods repeat it, which tells the operator that it has arrived.
    pub version: u32,
    pub backends: BTreeMap<String, BackendConfig>,
    /// Every name that a request's `model` may have. Only a route has several targets.
    pub models: BTreeMap<String, Vec<Target>>,
    /// A team that is not listed has the defaults.
    pub teams: BTreeMap<String, TeamConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackendConfig {
    /// Where the resource's own Service leads. A port tells it from the others even if they have the same served name.
    pub port: u16,
    pub served_name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adapters: Vec<String>,
    /// Further names of the base model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// Whether the engines take an empty `model` for their own, in every API.
    #[serde(default)]
    pub takes_empty_model: bool,
    /// Whether the engines are known to answer to no other name.
    #[serde(default)]
    pub refuses_other_models: bool,
    /// Whether the engines are known to need a key.
    #[serde(default)]
    pub has_own_keys: bool,
    #[serde(default)]
    pub state: BackendState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_requests_per_replica: Option<u32>,
    pub max_queued: u32,
    pub queue_timeout_seconds: u32,
    pub hand_over_after_seconds: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hand_over_key: Option<String>,
    /// Only outside a cluster, where there are no EndpointSlices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub engines: Vec<SocketAddr>,
}

/// What a call can expect of a backend while that has no engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackendState {
    /// One is starting, or would start for the call.
    #[default]
    Active,
    /// Its count is fixed at zero, or its pods fail.
    Down,
    Suspended,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub backend: String,
    /// What its engines are sent as `model`. They take an empty one for their own, whatever they call that.
    pub model: String,
    /// Above 0.
    pub weight: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TeamConfig {
    pub share: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_requests: Option<u32>,
    /// `None` allows all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
}

impl Default for TeamConfig {
    fn default() -> Self {
        Self { share: 1, max_requests: None, models: None }
    }
}

/// A pod writes it with [`crate::GatewayLoad`], and the operator reads it with [`crate::Load`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedLoad<L> {
    pub config_version: u32,
    /// `None` if it needs no keys.
    pub keys: Option<KeyReport>,
    /// Those that have left the configuration stay until their last call has ended.
    pub backends: BTreeMap<String, BackendLoad<L>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackendLoad<L> {
    /// `None` unless the backend is in the configuration and the pod listens on its port.
    pub port: Option<u16>,
    /// Its engines have answered a request of a team with 401 in the last minute.
    #[serde(default)]
    pub refuses_key: bool,
    pub load: L,
}

/// What a pod has found in its Secrets, which the operator cannot read. It has nothing of any key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyReport {
    /// How often the keys have changed.
    pub changes: u32,
    /// Those that have a key.
    pub teams: Vec<String>,
    /// Each is a set of teams that have a key in common.
    pub shared_by: Vec<Vec<String>>,
    /// A key for the engines has been asked for, and its file has none.
    pub lacks_engine_key: bool,
}

impl<L> SharedLoad<L> {
    pub fn lacks_keys(&self) -> bool {
        self.keys.as_ref().is_some_and(|keys| !keys.is_complete())
    }
}

impl KeyReport {
    /// False if a Secret that the gateway was given is missing or empty.
    pub fn is_complete(&self) -> bool {
        !self.teams.is_empty() && !self.lacks_engine_key
    }
}
