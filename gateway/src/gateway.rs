//! The state of one gateway process.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use inflight_serving::{ApiKeys, BodyBudget, follow_adapter_list};
use tokio_util::sync::CancellationToken;

use crate::{
    Settings,
    backend::{Backend, BackendSettings, Endpoints},
    call::{Inspector, JournalBudget, ReplyBudget},
    engine_client::EngineClient,
    telemetry::Telemetry,
};

/// For the request bodies of callers with the key.
const BODY_BUDGET_BYTES: usize = 512 << 20;

/// What all calls share. Whatever belongs to one resource is in its backend.
pub struct Gateway {
    pub(crate) backend: Arc<Backend>,
    pub(crate) api_keys: ApiKeys,
    pub(crate) engine_client: EngineClient,
    pub(crate) body_budget: BodyBudget,
    pub(crate) reply_budget: ReplyBudget,
    pub(crate) journal_budget: JournalBudget,
    pub(crate) inspector: Inspector,
    pub(crate) telemetry: Telemetry,
    pub(crate) drain: Drain,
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
        let backend = Backend::new(BackendSettings {
            served_model_name: settings.served_model_name,
            adapter_list: settings.adapters_file.as_deref().map(follow_adapter_list),
            refuses_other_models: settings.refuse_other_models,
            max_requests_per_replica: settings.max_requests_per_replica,
            max_queued: settings.max_queued,
            queue_timeout: settings.queue_timeout,
            hand_over_after: Duration::from_secs(settings.hand_over_after.into()),
            hand_over_key: settings.hand_over_key,
        });
        Ok(Arc::new(Self {
            backend: Arc::new(backend),
            api_keys: ApiKeys::new(settings.api_key.as_slice(), settings.api_key_file.as_deref()),
            engine_client: EngineClient::new(),
            body_budget: BodyBudget::new(BODY_BUDGET_BYTES),
            reply_budget: ReplyBudget::default(),
            journal_budget: JournalBudget::default(),
            inspector: Inspector::new(),
            telemetry: Telemetry::new()?,
            drain: Drain {
                linger: settings.linger,
                timeout: settings.shutdown_timeout,
                started: CancellationToken::new(),
                timed_out: CancellationToken::new(),
            },
        }))
    }

    /// Replaces the backend's engines and peers.
    pub fn set_endpoints(&self, endpoints: Endpoints) {
        self.backend.set_endpoints(endpoints);
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.drain.started.is_cancelled()
    }
}
