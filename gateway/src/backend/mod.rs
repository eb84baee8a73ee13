//! One resource's engines, and the queue of calls that wait for them.
//!
//! ```text
//! discovery -> polling -+- each engine's /load -> balancer: which engine
//!                       |                            ^
//!                       +- each peer's report --> queue: which call, and when -> a slot
//! ```

mod balancer;
mod discovery;
mod endpoints;
mod open_calls;
mod peers;
mod polling;
mod queue;
mod status;

use std::{future::pending, num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::Result;
use axum::http::HeaderValue;
use balancer::Balancer;
pub use balancer::{RoutedBy, RoutingDecision, RoutingRequest};
pub use endpoints::{Endpoints, EngineEndpoint, EngineId};
use inflight_protocol::{AdapterList, GatewayLoad, STALE_AFTER, resuming::Fingerprints};
use inflight_serving::ApiError;
pub use open_calls::OpenCallGuard;
use open_calls::OpenCalls;
use parking_lot::Mutex;
pub use peers::{PEER_PORT, PeerReport};
pub use polling::EnginePoller;
use polling::{POLL_INTERVAL, Pollers};
use queue::Queue;
pub use queue::{QueuePosition, Slot};
pub use status::EngineStatus;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

pub struct BackendSettings {
    /// What `/v1/models` lists while no engine runs.
    pub served_model_name: Option<String>,
    /// And these after it.
    pub adapter_list: Option<watch::Receiver<AdapterList>>,
    /// Whether the engines are known to answer to no other name.
    pub refuses_other_models: bool,
    /// The load at which an engine is full, in place of the capacity that it reports.
    pub max_requests_per_replica: Option<NonZeroU32>,
    pub max_queued: usize,
    pub queue_timeout: Duration,
    /// How long a leaving engine keeps its replies.
    pub hand_over_after: Duration,
    pub hand_over_key: Option<HeaderValue>,
}

/// For how long a request waits for an engine that answers no poll. It is never less than routing takes to drop one.
#[derive(Clone, Copy)]
pub struct SilenceLimits {
    pub with_other_engine: Duration,
    /// An engine that is only overloaded would lose its work, and then get the same requests again.
    pub without_other_engine: Duration,
}

pub struct Unresponsive {
    pub has_other_engine: bool,
}

pub struct Backend {
    pub settings: BackendSettings,
    pub queue: Arc<Queue>,
    pub open_calls: Arc<OpenCalls>,
    pollers: Mutex<Pollers>,
}

impl Backend {
    pub fn new(settings: BackendSettings) -> Self {
        let balancer = Balancer::new(settings.max_requests_per_replica);
        Self {
            queue: Arc::new(Queue::new(balancer, settings.max_queued)),
            open_calls: Arc::new(OpenCalls::new()),
            pollers: Mutex::new(Pollers::new(settings.hand_over_after)),
            settings,
        }
    }

    /// Keeps the endpoints up to date with those of this InferenceDeployment. Returns once they have been listed.
    pub async fn start_discovery(self: &Arc<Self>, deployment: &str) -> Result<()> {
        let backend = self.clone();
        discovery::watch(deployment, move |endpoints| backend.set_endpoints(endpoints)).await
    }

    /// Replaces the engines and peers.
    pub fn set_endpoints(&self, endpoints: Endpoints) {
        let mut pollers = self.pollers.lock();
        self.queue.update_balancer(|balancer| balancer.set_engines(&endpoints.engines));
        pollers.set_endpoints(&endpoints, &self.queue);
    }

    /// The engine is polled for as long as this is held, even if it has left the endpoints.
    pub fn poller(&self, decision: RoutingDecision) -> Arc<EnginePoller> {
        self.pollers.lock().engine(decision.engine, decision.address, &self.queue)
    }

    /// Completes when, for [`STALE_AFTER`], there are usable engines but none with these fingerprints. That follows an
    /// update of the model, so no engine that starts later would have them either.
    pub async fn wait_until_only_other_models(&self, fingerprints: Fingerprints) {
        let mut since = Instant::now();
        while since.elapsed() < STALE_AFTER {
            sleep(POLL_INTERVAL).await;
            if !self.queue.has_only_other_models(fingerprints) {
                since = Instant::now();
            }
        }
    }

    /// Completes when this engine has answered no poll for longer than a request should wait.
    pub async fn wait_until_unresponsive(&self, decision: RoutingDecision, limits: SilenceLimits) -> Unresponsive {
        let poller = self.poller(decision);
        let mut updates = poller.silence.clone();
        loop {
            let silence = *updates.borrow_and_update();
            if silence >= limits.with_other_engine.max(STALE_AFTER) {
                let has_other_engine = self.queue.least_loaded_engine(&[decision.engine]).is_some();
                if has_other_engine || silence >= limits.without_other_engine {
                    return Unresponsive { has_other_engine };
                }
            }
            if updates.changed().await.is_err() {
                // The runtime is shutting down.
                return pending().await;
            }
        }
    }

    /// Refuses a request that would start an engine only to get its 404. An engine that runs answers for itself.
    pub fn check_model(&self, asked: &str) -> Result<(), ApiError> {
        if !self.settings.refuses_other_models || self.queue.counts().usable_engines > 0 {
            return Ok(());
        }
        let names = self.model_names();
        if names.iter().any(|name| name == asked) { Ok(()) } else { Err(ApiError::unknown_model(asked, &names)) }
    }

    /// As far as they are known without an engine.
    pub fn model_names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.settings.served_model_name.clone());
        if let Some(list) = &self.settings.adapter_list {
            names.extend(list.borrow().adapters.iter().map(|adapter| adapter.name.clone()));
        }
        names
    }

    /// Whether `model` is one, by the operator's list or by any engine's word.
    pub fn is_adapter(&self, model: &str) -> bool {
        let lists =
            |list: &watch::Receiver<AdapterList>| list.borrow().adapters.iter().any(|listed| listed.name == model);
        self.settings.served_model_name.as_deref() != Some(model)
            && (self.settings.adapter_list.as_ref().is_some_and(lists) || self.queue.any_engine_knows_adapter(model))
    }

    /// What `/load` says of this backend.
    pub fn load(&self, draining: bool) -> GatewayLoad {
        let open = self.open_calls.read();
        let counts = self.queue.counts();
        GatewayLoad {
            queued: counts.queued_sequences,
            on_engines: counts.sequences_on_engines,
            engines: counts.usable_engines,
            server_load: open.count,
            request_seconds_total: open.seconds_total,
            draining,
            key_changes: None,
            adapter_list_version: self.settings.adapter_list.as_ref().map(|list| list.borrow().version),
        }
    }
}
