//! One client's request, from its arrival to the end of its reply.
//!
//! ```text
//! request (read whole) -> inspect (size, prefixes) -> wait for a slot -> attempt -> relay
//!                                                           ^              |
//!                                                           +--------------+ it failed before the first byte
//! ```

mod attempt;
mod headers;
mod inspect;
mod pass_through;
mod relay;
mod reply;
mod reply_buffer;
mod request;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use attempt::{AttemptError, MAX_ATTEMPTS, attempt};
use axum::{http::StatusCode, response::Response};
use inflight_protocol::STALE_AFTER;
use inflight_serving::ApiError;
use inspect::Inspection;
pub use inspect::{Inspector, inspect_body};
pub use pass_through::pass_through;
use relay::{LoadShare, relay};
use reply::Reply;
pub use reply_buffer::ReplyBudget;
pub use request::{BufferedRequest, CLIENT_TIMEOUT, RequestKind};
use tokio::time::timeout;

use crate::{
    Gateway,
    backend::{Backend, OpenCallGuard, QueuePosition, RoutingRequest, SilenceLimits, Slot, Unresponsive},
    telemetry::FailureReason,
};

/// How long an engine may be silent, for a call that has left a silent one before. The call itself may be what keeps
/// its engines busy, and each move makes the calls beside it lose their work too.
const SILENCE_AFTER_A_MOVE: Duration = Duration::from_secs(30);

/// A request that counts as load, and is held until an engine has room. Dropping it cancels it, wherever it is.
pub struct Call {
    gateway: Arc<Gateway>,
    backend: Arc<Backend>,
    request: BufferedRequest,
    routing: RoutingRequest,
    position: QueuePosition,
    /// When its body was complete. Engines are told the wait since then, so that a slow upload asks for no pod.
    received_at: Instant,
    /// All its waits share one queue timeout.
    queue_time_left: Duration,
    open: OpenCallGuard,
}

impl Call {
    pub async fn new(
        gateway: &Arc<Gateway>,
        backend: &Arc<Backend>,
        request: BufferedRequest,
        api_key: &str,
        arrived_at: Instant,
        open: OpenCallGuard,
    ) -> Result<Self, ApiError> {
        let received_at = Instant::now();
        let Inspection { model, priority, mut routing } =
            gateway.inspector.inspect(&request.body, request.format(), api_key).await;
        if request.kind != RequestKind::Inference {
            routing = RoutingRequest::default();
        }
        if let Some(model) = model {
            backend.check_model(&model)?;
            if backend.is_adapter(&model) {
                routing.set_adapter(model);
            }
        }
        Ok(Self {
            gateway: gateway.clone(),
            backend: backend.clone(),
            request,
            routing,
            position: QueuePosition::new(priority, arrived_at),
            received_at,
            queue_time_left: backend.settings.queue_timeout,
            open,
        })
    }

    /// Tries engines until one begins a reply. The call stays counted until the engine has ended that reply.
    ///
    /// | The attempt's error | Is one of its attempts | It avoids that engine from then on |
    /// |---|---|---|
    /// | Unreachable | No: it cannot have harmed the engine | Yes |
    /// | Broken reply, or declined | Yes | Yes |
    /// | Unresponsive | Yes | No: the engine may recover before another has room |
    pub async fn run(mut self) -> Result<Response, ApiError> {
        let queue_timeout = self.backend.settings.queue_timeout;
        let mut limits = SilenceLimits { with_other_engine: STALE_AFTER, without_other_engine: queue_timeout };
        let mut failed_attempts = 0;
        loop {
            let slot = self.wait_for_slot().await?;
            let waited = self.received_at.elapsed();
            let decision = slot.decision;
            let error = match attempt(&self.gateway, &self.backend, &self.request, decision, waited, limits).await {
                Ok(reply) => return Ok(self.respond(reply, slot)),
                Err(error) => error,
            };

            // It gets no more calls until it has answered another poll.
            self.backend.queue.update_balancer(|balancer| balancer.record_failure(decision.engine));
            match error {
                AttemptError::Unreachable => self.routing.record_failure(decision.engine),
                AttemptError::BrokenReply | AttemptError::Declined(_) => {
                    failed_attempts += 1;
                    self.routing.record_failure(decision.engine);
                }
                AttemptError::Unresponsive(Unresponsive { has_other_engine: true }) => {
                    failed_attempts += 1;
                    limits.with_other_engine = SILENCE_AFTER_A_MOVE;
                }
                AttemptError::Unresponsive(Unresponsive { has_other_engine: false }) => {
                    return Err(self.time_out("the only engine has not answered"));
                }
            }
            if failed_attempts == MAX_ATTEMPTS {
                return self.give_up(error, slot);
            }
            self.gateway.telemetry.record_retry();
            self.routing.has_been_sent = true;
        }
    }

    async fn wait_for_slot(&mut self) -> Result<Slot, ApiError> {
        let queued_at = Instant::now();
        let Some(entry) = self.backend.queue.enqueue(self.position, self.routing.clone()) else {
            return Err(refuse_queue_full(&self.gateway, &self.backend));
        };
        let Ok(Some(slot)) = timeout(self.queue_time_left, entry.wait_for_slot()).await else {
            return Err(self.time_out("no engine had room"));
        };
        let waited = queued_at.elapsed();
        self.queue_time_left = self.queue_time_left.saturating_sub(waited);
        self.gateway.telemetry.record_routing(waited, slot.decision.routed_by);
        Ok(slot)
    }

    fn time_out(&self, cause: &'static str) -> ApiError {
        self.gateway.telemetry.record_failure(FailureReason::QueueTimeout);
        let limit = self.backend.settings.queue_timeout;
        ApiError::unavailable(format!("{cause} within {limit:?} (gateway.queueTimeoutSeconds)")).because(cause)
    }

    /// The request cannot be sent again from here on, so its body is freed.
    fn respond(self, reply: Reply, slot: Slot) -> Response {
        self.gateway.telemetry.record_first_byte(self.position.arrived_at.elapsed());
        relay(reply, LoadShare { slot: Some(slot), open: Some(self.open) }, &self.gateway)
    }

    fn give_up(self, last_error: AttemptError, slot: Slot) -> Result<Response, ApiError> {
        if let AttemptError::Declined(reply) = last_error {
            return Ok(self.respond(*reply, slot));
        }
        self.gateway.telemetry.record_failure(FailureReason::EnginesFailed);
        let message = format!("{MAX_ATTEMPTS} engines broke off before they replied");
        Err(ApiError::status(StatusCode::BAD_GATEWAY, message).because("engines broke off before they replied"))
    }
}

/// Counts the refusal, and returns its error.
pub fn refuse_queue_full(gateway: &Gateway, backend: &Backend) -> ApiError {
    gateway.telemetry.record_failure(FailureReason::QueueFull);
    let limit = backend.settings.max_queued;
    let message = format!("no engine has room, and the queue is full: it takes {limit} requests (gateway.maxQueued)");
    ApiError::unavailable(message).because("the queue is full")
}
