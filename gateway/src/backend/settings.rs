//! What a resource's spec says of its backend.

use std::{num::NonZeroU32, time::Duration};

use axum::http::HeaderValue;
use inflight_protocol::{
    AdapterList,
    shared_gateway::{BackendConfig, BackendState},
};
use tokio::sync::watch;

pub struct BackendSettings {
    /// What `/v1/models` lists while no engine runs.
    pub served_model_name: Option<String>,
    pub adapters: ListedAdapters,
    /// Whether the engines are known to answer to no other name.
    pub refuses_other_models: bool,
    /// Whether they are known to need a key that the gateway does not have.
    pub has_own_keys: bool,
    pub state: BackendState,
    /// The load at which an engine is full, in place of the capacity that it reports.
    pub max_requests_per_replica: Option<NonZeroU32>,
    pub max_queued: usize,
    pub queue_timeout: Duration,
    /// How long a leaving engine keeps its replies.
    pub hand_over_after: Duration,
    pub hand_over_key: Option<HeaderValue>,
}

/// `model.adapters`.
pub enum ListedAdapters {
    /// A resource's own gateway follows the same file as its engines.
    InFile(watch::Receiver<AdapterList>),
    Named(Vec<String>),
}

impl ListedAdapters {
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::InFile(list) => list.borrow().adapters.iter().map(|adapter| adapter.name.clone()).collect(),
            Self::Named(names) => names.clone(),
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        match self {
            Self::InFile(list) => list.borrow().adapters.iter().any(|adapter| adapter.name == name),
            Self::Named(names) => names.iter().any(|listed| listed == name),
        }
    }

    pub fn file_version(&self) -> Option<u32> {
        match self {
            Self::InFile(list) => Some(list.borrow().version),
            Self::Named(_) => None,
        }
    }
}

impl From<&BackendConfig> for BackendSettings {
    fn from(config: &BackendConfig) -> Self {
        Self {
            served_model_name: Some(config.served_name.clone()),
            adapters: ListedAdapters::Named(config.adapters.clone()),
            refuses_other_models: config.refuses_other_models,
            has_own_keys: config.has_own_keys,
            state: config.state,
            max_requests_per_replica: config.max_requests_per_replica.and_then(NonZeroU32::new),
            max_queued: config.max_queued as usize,
            queue_timeout: Duration::from_secs(config.queue_timeout_seconds.into()),
            hand_over_after: Duration::from_secs(config.hand_over_after_seconds.into()),
            hand_over_key: config.hand_over_key.as_ref().and_then(|key| key.parse().ok()),
        }
    }
}
