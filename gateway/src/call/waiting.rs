//! How a call gets a slot for its next attempt.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use inflight_serving::ApiError;
use tokio::time::timeout;

use super::{Call, progress::Progress};
use crate::{
    backend::{Backend, RoutingRequest, Slot, TeamShare},
    telemetry::{FailureReason, Refusal},
};

impl Call {
    pub(super) async fn take_slot(&mut self) -> Result<Slot, ApiError> {
        if let Some(slot) = self.next_slot.take() {
            self.backend.telemetry.record_routing(Duration::ZERO, slot.decision.routed_by);
            return Ok(slot);
        }
        if let Some(fingerprints) = self.progress.required_fingerprints(self.is_streaming) {
            let backend = self.backend.clone();
            tokio::select! {
                biased;
                slot = self.wait_in_queue() => return slot,
                () = backend.wait_until_only_other_models(fingerprints) => {}
            }
            if self.is_streaming {
                let message =
                    "the engine was lost, and no other has the same model and settings (`fingerprint` in /load)";
                return Err(ApiError::status(StatusCode::BAD_GATEWAY, message));
            }
            self.progress = Progress::Nothing;
            self.backend.telemetry.record_retry();
        }
        self.wait_in_queue().await
    }

    async fn wait_in_queue(&mut self) -> Result<Slot, ApiError> {
        let queued_at = Instant::now();
        let required_fingerprints = self.progress.required_fingerprints(self.is_streaming);
        let routing = RoutingRequest { required_fingerprints, ..self.routing.clone() };
        let Some(entry) = self.backend.queue.enqueue(&self.team_share(), self.position, routing) else {
            return Err(self.queue_full());
        };
        let slot = match timeout(self.queue_time_left, entry.wait_for_slot()).await {
            Ok(Some(slot)) => slot,
            Ok(None) => return Err(self.queue_full()),
            Err(_) => return Err(self.time_out("no engine had room")),
        };
        let waited = queued_at.elapsed();
        self.queue_time_left = self.queue_time_left.saturating_sub(waited);
        self.backend.telemetry.record_routing(waited, slot.decision.routed_by);
        if let Some(team) = &self.request.team {
            team.usage.record_wait(waited);
        }
        Ok(slot)
    }

    pub(super) fn team_share(&self) -> TeamShare {
        self.request.team.as_ref().map(|team| team.share.clone()).unwrap_or_default()
    }

    fn note_refusal(&self, refusal: Refusal) {
        if let Some(team) = &self.request.team {
            team.note_refusal(refusal);
        }
    }

    fn queue_full(&self) -> ApiError {
        self.note_refusal(Refusal::QueueFull);
        refuse_queue_full(&self.backend)
    }

    pub(super) fn time_out(&self, cause: &'static str) -> ApiError {
        self.count_failed_call(FailureReason::QueueTimeout);
        self.note_refusal(Refusal::QueueTimeout);
        let limit = self.backend.settings().queue_timeout;
        ApiError::unavailable(format!("{cause} within {limit:?} (gateway.queueTimeoutSeconds)")).because(cause)
    }
}

/// Counts the refusal, and returns its error.
pub fn refuse_queue_full(backend: &Backend) -> ApiError {
    backend.telemetry.record_failure(FailureReason::QueueFull);
    let limit = backend.settings().max_queued;
    let message = format!("no engine has room, and the queue is full: it takes {limit} requests (gateway.maxQueued)");
    ApiError::unavailable(message).because("the queue is full")
}
