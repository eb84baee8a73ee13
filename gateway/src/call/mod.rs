//! One client's request, from its arrival to the end of its reply.
//!
//! ```text
//! request (read whole) -> inspect (size, prefixes) -> wait for a slot -> attempt -> relay
//!                                                           ^              |          |
//!                                                           +---- retry ---+----------+ resuming: with its journal
//! ```
//!
//! [`Call`] has its methods in `waiting`, `retry`, `resuming` and `departure`, a step to a file.

mod attempt;
mod begun;
mod body_edits;
mod departure;
mod frames;
mod headers;
mod inspect;
mod journal;
mod pass_through;
mod progress;
mod relay;
mod reply;
mod reply_buffer;
mod request;
mod resuming;
mod retry;
mod team;
mod usage_scanner;
mod waiting;

use std::{sync::Arc, time::Duration};

use attempt::{Attempt, AttemptError};
use axum::response::Response;
use begun::Begun;
use futures::StreamExt;
use inflight_protocol::STALE_AFTER;
use inflight_serving::ApiError;
pub use inspect::{Inspection, Inspector, inspect_body};
pub use pass_through::pass_through;
use progress::Progress;
use relay::{LoadShare, relay};
pub use relay::{OpenCounts, SharedSlot};
use reply::Reply;
pub use reply::is_server_fault;
pub use request::{BufferedRequest, CLIENT_TIMEOUT, RequestKind};
pub use team::TeamContext;
pub use waiting::refuse_queue_full;

use crate::{
    Gateway,
    backend::{Backend, QueuePosition, RoutingRequest, SilenceLimits, Slot},
    telemetry::FailureReason,
};

/// A request that counts as load, and is held until an engine has room. Dropping it cancels it, wherever it is.
pub struct Call {
    gateway: Arc<Gateway>,
    backend: Arc<Backend>,
    request: BufferedRequest,
    routing: RoutingRequest,
    position: QueuePosition,
    /// All its waits share one queue timeout, which starts again whenever its reply leaves an engine.
    queue_time_left: Duration,
    slot: SharedSlot,
    silence_limits: SilenceLimits,
    num_failed_attempts: usize,

    progress: Progress,
    /// The client has had some of the reply, so it cannot start again.
    is_streaming: bool,
    /// Taken on another engine before the reply left its own.
    next_slot: Option<Slot>,
}

impl Call {
    pub fn new(
        gateway: &Arc<Gateway>,
        backend: &Arc<Backend>,
        request: BufferedRequest,
        inspection: Inspection,
    ) -> Self {
        let Inspection { model, priority, mut routing, .. } = inspection;
        if request.kind != RequestKind::Inference {
            routing = RoutingRequest::default();
        }
        if let Some(model) = model
            && backend.is_adapter(&model)
        {
            routing.set_adapter(model);
        }
        let queue_timeout = backend.settings().queue_timeout;
        Self {
            gateway: gateway.clone(),
            backend: backend.clone(),
            position: QueuePosition::new(priority, request.arrived_at),
            // It may have waited on another side of a route.
            queue_time_left: queue_timeout.saturating_sub(request.received_at.elapsed()),
            request,
            routing,
            slot: SharedSlot::default(),
            silence_limits: SilenceLimits { with_other_engine: STALE_AFTER, without_other_engine: queue_timeout },
            num_failed_attempts: 0,
            progress: Progress::Nothing,
            is_streaming: false,
            next_slot: None,
        }
    }

    /// Lets the owner of `slot` see whether the call is held, which is when that is empty.
    pub fn sharing_slot(self, slot: SharedSlot) -> Self {
        Self { slot, ..self }
    }

    /// The call stays counted in `open` until an engine has ended its reply.
    pub async fn run(mut self, open: OpenCounts) -> Result<Response, ApiError> {
        let begun = self.begin_reply().await?;
        let gateway = self.gateway.clone();
        let backend = self.backend.clone();
        backend.telemetry.record_first_byte(self.position.arrived_at.elapsed());
        let share = LoadShare { slot: self.slot.clone(), open };
        let reply = match begun {
            Begun::Plain(reply) => {
                // The request cannot be sent again, so its body is freed. The relay then has the only share of the slot.
                drop(self);
                reply
            }
            Begun::Stream(mut reply, events) => {
                let headers = reply.take_stream_headers();
                let engine = reply.decision.address;
                let format = self.request.format();
                let mut response = Response::new(self.into_stream(reply, events).boxed());
                *response.headers_mut() = headers;
                Reply::of_chunks(response, format, engine, &backend.memory.replies)
            }
        };
        Ok(relay(reply, share, &gateway, &backend))
    }

    /// Tries engines until one has something for the client.
    async fn begin_reply(&mut self) -> Result<Begun, ApiError> {
        loop {
            let slot = self.take_slot().await?;
            let decision = slot.decision;
            self.slot.set(slot);
            let attempt = Attempt {
                gateway: self.gateway.clone(),
                backend: self.backend.clone(),
                decision,
                waited: self.request.received_at.elapsed(),
                silence_limits: self.silence_limits,
            };
            let outcome = if decision.is_resumable && self.request.kind == RequestKind::Inference {
                self.attempt_resumable(&attempt).await
            } else {
                attempt.run(&self.request).await.map(Begun::Plain)
            };
            match outcome {
                Ok(begun) => return Ok(begun),
                Err(AttemptError::Declined(reply)) if self.is_on_last_attempt() => {
                    self.backend.queue.update_balancer(|balancer| balancer.record_failure(decision.engine));
                    return Ok(Begun::Plain(*reply));
                }
                Err(error) => self.prepare_next_attempt(decision.engine, error)?,
            }
        }
    }

    fn count_failed_call(&self, reason: FailureReason) {
        // The relay counts every stream that breaks, whatever the reason.
        if !self.is_streaming {
            self.backend.telemetry.record_failure(reason);
        }
    }
}
