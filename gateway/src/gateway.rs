//! The state of one gateway process.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use inflight_serving::{ApiKeys, BodyBudget, follow_json_file};
use tokio_util::sync::CancellationToken;

use crate::{
    Settings,
    backend::{Backend, BackendSettings, Backends, Endpoints, ListedAdapters, OpenCalls},
    call::Inspector,
    discovery::Services,
    engine_client::EngineClient,
    keys::{Keys, TeamKeys},
    peers::Peers,
    shared::Shared,
    telemetry::Telemetry,
};

/// For the request bodies of callers with the key.
const BODY_BUDGET_BYTES: usize = 512 << 20;

/// What all calls share. Whatever belongs to one resource is in its backend.
pub struct Gateway {
    pub(crate) role: Role,
    pub(crate) backends: Arc<Backends>,
    pub(crate) peers: Peers,
    pub(crate) keys: Keys,
    /// Each counts from its headers, before a shared gateway knows its backend.
    pub(crate) open_calls: Arc<OpenCalls>,
    pub(crate) engine_client: EngineClient,
    pub(crate) body_budget: BodyBudget,
    pub(crate) inspector: Inspector,
    /// For requests that have no backend.
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) drain: Drain,
}

pub(crate) enum Role {
    /// The gateway of one resource.
    Own(Arc<Backend>),
    /// An InferenceGateway.
    Shared(Shared),
}

/// How the gateway shuts down, and how far it has come.
pub(crate) struct Drain {
    /// How long it keeps listening even if idle.
    pub linger: Duration,
    /// How long open calls have after that.
    pub timeout: Duration,
    pub started: CancellationToken,
    /// Ends every open call with an error.
    pub timed_out: CancellationToken,
}

impl Gateway {
    pub fn new(settings: Settings) -> Result<Arc<Self>> {
        let telemetry = Arc::new(Telemetry::new()?);
        let (backends, role, open_calls) = match &settings.config {
            Some(file) => {
                (Backends::for_many(), Role::Shared(Shared::new(follow_json_file(file))), Arc::new(OpenCalls::new()))
            }
            None => {
                let (backends, backend) = Backends::with_one(backend_settings(&settings), telemetry.clone());
                (backends, Role::Own(backend.clone()), backend.open_calls.clone())
            }
        };
        let backends = Arc::new(backends);
        let keys = match settings.team_keys {
            Some(folder) => Keys::OfTeams(TeamKeys::follow(folder, settings.engine_key_file)),
            None => Keys::OfResource(ApiKeys::new(settings.api_key.as_slice(), settings.api_key_file.as_deref())),
        };
        Ok(Arc::new(Self {
            role,
            peers: Peers::new(backends.clone()),
            backends,
            keys,
            open_calls,
            engine_client: EngineClient::new(),
            body_budget: BodyBudget::new(BODY_BUDGET_BYTES),
            inspector: Inspector::new(),
            telemetry,
            drain: Drain {
                linger: settings.linger,
                timeout: settings.shutdown_timeout,
                started: CancellationToken::new(),
                timed_out: CancellationToken::new(),
            },
        }))
    }

    /// Replaces the peers, and the engines of a resource's own gateway.
    pub fn set_endpoints(&self, endpoints: Endpoints) {
        if let Role::Own(backend) = &self.role {
            backend.set_engines(&endpoints.engines);
        }
        self.peers.set_addresses(&endpoints.peers);
    }

    /// `name` is that of the InferenceDeployment or the InferenceGateway.
    pub(crate) fn set_services(&self, name: &str, services: Services) {
        match &self.role {
            Role::Own(_) => self.set_endpoints(services.endpoints(name)),
            Role::Shared(shared) => {
                self.peers.set_addresses(&services.peers(name));
                shared.set_services(services, &self.backends);
            }
        }
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.drain.started.is_cancelled()
    }
}

fn backend_settings(settings: &Settings) -> BackendSettings {
    BackendSettings {
        served_model_name: settings.served_model_name.clone(),
        adapters: match &settings.adapters_file {
            Some(file) => ListedAdapters::InFile(follow_json_file(file)),
            None => ListedAdapters::Named(Vec::new()),
        },
        refuses_other_models: settings.refuse_other_models,
        has_own_keys: false,
        state: Default::default(),
        max_requests_per_replica: settings.max_requests_per_replica,
        max_queued: settings.max_queued,
        queue_timeout: settings.queue_timeout,
        hand_over_after: Duration::from_secs(settings.hand_over_after.into()),
        hand_over_key: settings.hand_over_key.clone(),
    }
}
