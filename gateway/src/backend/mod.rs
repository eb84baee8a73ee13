//! One resource's engines, and the queue of calls that wait for them.
//!
//! ```text
//! endpoints -> polling: each engine's /load -> balancer: which engine
//!                                                 ^
//!              the peers' reports ------------> queue: which call, and when -> a slot
//! ```

mod balancer;
mod endpoints;
mod open_calls;
mod polling;
mod queue;
mod registry;
mod settings;
mod status;

use std::{
    future::pending,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use balancer::Balancer;
pub use balancer::{Placements, RoutedBy, RoutingDecision, RoutingRequest};
pub use endpoints::{Endpoints, EngineEndpoint, EngineId};
use inflight_protocol::{GatewayLoad, STALE_AFTER, resuming::Fingerprints};
use inflight_serving::ApiError;
pub use open_calls::{OpenCallGuard, OpenCalls};
use parking_lot::Mutex;
use polling::Pollers;
pub use polling::{EnginePoller, POLL_INTERVAL};
use queue::Queue;
pub use queue::{LineReport, QueuePosition, QueueReport, Slot, TeamShare};
pub use registry::Backends;
pub use settings::{BackendSettings, ListedAdapters};
pub use status::EngineStatus;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{memory::MemoryUse, telemetry::Telemetry};

/// Many polls, so that one failure moves no conversation to another side of its route.
const ENGINE_GONE_AFTER: Duration = Duration::from_secs(1);
/// So that the status is steady while engines take some teams' keys and refuse others.
const KEY_REFUSAL_REPORTED_FOR: Duration = Duration::from_secs(60);
/// Long enough for several of the operator's readings.
const ENGINE_WANTED_FOR: Duration = Duration::from_secs(2);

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
    /// The resource's. It is empty in a resource's own gateway.
    pub name: String,
    settings: watch::Sender<Arc<BackendSettings>>,
    pub queue: Arc<Queue>,
    pub open_calls: Arc<OpenCalls>,
    pub memory: BackendMemory,
    pub telemetry: Arc<Telemetry>,
    pollers: Mutex<Pollers>,
    /// When a route last passed it over for having no engine.
    engine_wanted_at: Mutex<Option<Instant>>,
    /// Its resource is gone, and has not just left the gateway.
    pub is_deleted: AtomicBool,
    /// When its engines last answered a request of a team with 401.
    key_refused_at: Mutex<Option<Instant>>,
}

/// Each has a limit of its own, where it is used.
#[derive(Clone, Default)]
pub struct BackendMemory {
    /// Calls whose replies have not begun.
    pub waiting_calls: Arc<MemoryUse>,
    pub replies: Arc<MemoryUse>,
    pub journals: Arc<MemoryUse>,
}

impl Backend {
    fn new(
        name: &str,
        settings: BackendSettings,
        placements: Arc<Mutex<Placements>>,
        memory: BackendMemory,
        telemetry: Arc<Telemetry>,
    ) -> Self {
        let balancer = Balancer::new(settings.max_requests_per_replica, placements);
        let queue = Arc::new(Queue::new(balancer, settings.max_queued));
        let settings = watch::Sender::new(Arc::new(settings));
        Self {
            name: name.to_owned(),
            queue,
            open_calls: Arc::new(OpenCalls::new()),
            memory,
            telemetry,
            pollers: Mutex::new(Pollers::new(settings.subscribe())),
            settings,
            engine_wanted_at: Mutex::new(None),
            is_deleted: AtomicBool::new(false),
            key_refused_at: Mutex::new(None),
        }
    }

    pub fn settings(&self) -> Arc<BackendSettings> {
        self.settings.borrow().clone()
    }

    fn set_settings(&self, settings: BackendSettings) {
        self.queue.set_limits(settings.max_queued, settings.max_requests_per_replica);
        self.settings.send_replace(Arc::new(settings));
    }

    pub fn set_engines(&self, engines: &[EngineEndpoint]) {
        let mut pollers = self.pollers.lock();
        self.queue.update_balancer(|balancer| balancer.set_engines(engines));
        pollers.set_engines(engines, &self.queue);
    }

    pub fn has_usable_engine(&self) -> bool {
        self.queue.num_usable_engines() > 0
    }

    /// The same, but an engine still counts that has just failed a call, and is back after its next poll.
    pub fn has_engine_lately(&self) -> bool {
        self.has_usable_engine() || self.queue.last_serving_at().is_some_and(|at| at.elapsed() < ENGINE_GONE_AFTER)
    }

    /// Sets `wants_engine` in `/load` for a moment, which makes the operator start a pod.
    pub fn ask_for_engine(&self) {
        *self.engine_wanted_at.lock() = Some(Instant::now());
    }

    pub fn record_key_refusal(&self) {
        *self.key_refused_at.lock() = Some(Instant::now());
    }

    pub fn has_refused_key_lately(&self) -> bool {
        self.key_refused_at.lock().is_some_and(|at| at.elapsed() < KEY_REFUSAL_REPORTED_FOR)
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
        if !self.settings().refuses_other_models || self.has_usable_engine() {
            return Ok(());
        }
        let names = self.model_names();
        if names.iter().any(|name| name == asked) { Ok(()) } else { Err(ApiError::unknown_model(asked, &names)) }
    }

    /// As far as they are known without an engine.
    pub fn model_names(&self) -> Vec<String> {
        let settings = self.settings();
        settings.served_model_name.iter().cloned().chain(settings.adapters.names()).collect()
    }

    /// Whether `model` is one, by the operator's list or by any engine's word.
    pub fn is_adapter(&self, model: &str) -> bool {
        let settings = self.settings();
        settings.served_model_name.as_deref() != Some(model)
            && (settings.adapters.contains(model) || self.queue.any_engine_knows_adapter(model))
    }

    /// What `/load` says of this backend.
    pub fn load(&self, draining: bool) -> GatewayLoad {
        let open = self.open_calls.read();
        let counts = self.queue.counts();
        let wants_engine = counts.usable_engines == 0
            && self.engine_wanted_at.lock().is_some_and(|wanted_at| wanted_at.elapsed() < ENGINE_WANTED_FOR);
        GatewayLoad {
            queued: counts.queued_sequences,
            on_engines: counts.sequences_on_engines,
            engines: counts.usable_engines,
            server_load: open.count,
            request_seconds_total: open.seconds_total,
            draining,
            key_changes: None,
            adapter_list_version: self.settings().adapters.file_version(),
            wants_engine,
        }
    }
}
