//! A backend whose resource has been suspended or deleted. A call that was held for it would wait out its whole timeout,
//! and count against its team's limit meanwhile.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use inflight_protocol::shared_gateway::BackendState;
use inflight_serving::ApiError;
use tokio::time::sleep;

use crate::{
    backend::Backend,
    call::{SharedSlot, TeamContext},
    telemetry::Refusal,
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub enum Stopped {
    Suspended,
    Deleted,
}

impl Stopped {
    pub fn of(backend: &Backend) -> Option<Self> {
        if backend.is_deleted.load(Relaxed) {
            Some(Self::Deleted)
        } else if backend.settings().state == BackendState::Suspended {
            Some(Self::Suspended)
        } else {
            None
        }
    }

    /// Completes once the call is held, the backend has stopped, and no engine is left that could still serve it.
    pub async fn while_held(backend: &Backend, slot: SharedSlot) -> Self {
        loop {
            sleep(CHECK_INTERVAL).await;
            if let Some(stopped) = Self::of(backend)
                && slot.is_empty()
                && backend.queue.has_no_engine_pod()
            {
                return stopped;
            }
        }
    }

    pub fn refuse(self, team: &TeamContext) -> ApiError {
        let (refusal, message) = match self {
            Self::Suspended => (Refusal::Suspended, "the model is suspended (spec.suspend)"),
            Self::Deleted => (Refusal::UnknownModel, "the model has been deleted"),
        };
        team.note_refusal(refusal);
        ApiError::unavailable(message)
    }
}
