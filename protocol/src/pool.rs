//! Between the operator and the engines of an EnginePool.
//!
//! ```text
//! operator -- PoolConfig, in a mounted file --> every engine: whose orders to take, which weights to fetch
//!          -- PUT an Order, with its key -----> one engine: which model to have
//!          <- PooledEngineStatus in /load, and an EngineErrors when something has failed
//! ```

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{AdapterList, AdapterSource, Fingerprint};

/// The variable that names an engine's file with a [`PoolConfig`].
pub const CONFIG_VARIABLE: &str = "INFLIGHT_POOL_FILE";
/// The variable that tells an engine which of the pool's pod templates it has.
pub const TEMPLATE_VARIABLE: &str = "INFLIGHT_POOL_TEMPLATE";
/// Takes an [`Order`] by PUT, and gives an [`EngineErrors`] by GET. Both need the operator's key as a bearer token.
pub const ORDER_PATH: &str = "/pool/order";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolConfig {
    /// Differs whenever the rest does. Engines repeat it, which tells the operator that it has arrived.
    pub version: u32,
    /// BLAKE3, in hexadecimal. Whoever can read the file still cannot give orders.
    pub operator_key_hash: String,
    pub models: Vec<ListedModel>,
    /// After an edit of the pool, until one of its new pods is ready.
    pub start_check: Option<StartCheck>,
}

/// An engine with this template is ready only once it has loaded each of these models.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartCheck {
    pub template: String,
    pub models: Vec<ListedModel>,
}

/// One whose files every engine fetches beforehand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedModel {
    pub resource: String,
    /// As in its [`Assignment`].
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adapters: Vec<AdapterSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// `None` unloads the model. One with the key and the template of the present one only changes its adapters.
    pub assignment: Option<Assignment>,
    /// Whether the replies of the model that leaves go back to their gateways at once. Otherwise they may finish.
    #[serde(default)]
    pub hand_over: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The resource's hand-over key, which is its UID. The model answers no request without it.
    pub key: String,
    /// Of `args` and `drain_timeout_seconds`.
    pub template: Fingerprint,
    /// Flags of `serve`, which go above the pool's own.
    pub args: Vec<String>,
    #[serde(default)]
    pub adapters: AdapterList,
    pub drain_timeout_seconds: u32,
}

/// Whose model it is, and from which of its specs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelId {
    /// Of the assignment's key.
    pub key_hash: Fingerprint,
    pub template: Fingerprint,
}

/// What a pool's engine adds to `/load`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PooledEngineStatus {
    pub phase: Phase,
    /// Of the last order.
    pub model: Option<ModelId>,
    /// While it serves: how long the load took, without any download.
    pub load_seconds: Option<f64>,
    pub config_version: u32,
    /// The listed models whose files it is still fetching for the first time.
    pub fetching: u32,
    /// Those that it could not fetch.
    pub not_fetched: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Empty,
    /// The model before is finishing its replies, or a load that cannot be stopped.
    Draining,
    /// The model's files are not all there yet. Another order ends this at once.
    Fetching,
    Loading,
    Serving,
    /// The load failed, and the engine has no model.
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EngineErrors {
    pub load_error: Option<String>,
    /// By the resource's name.
    pub fetch_errors: BTreeMap<String, String>,
}

impl PooledEngineStatus {
    pub fn serves(&self, key_hash: Fingerprint) -> bool {
        self.phase == Phase::Serving && self.model.is_some_and(|model| model.key_hash == key_hash)
    }
}
