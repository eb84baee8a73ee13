//! The door: a request is counted before its body is read, and until its reply has been sent or dropped.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use inflight_serving::{ApiError, hold_until_sent};

use super::Api;
use crate::load::{QueueLimit, QueueLimits};

#[derive(Clone, Copy)]
pub struct Arrival(pub Instant);

pub async fn admit(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Result<Response, ApiError> {
    if let Some(cause) = api.engine.failure() {
        return Err(ApiError::unavailable(cause));
    }
    // A full queue is refused before its body is read. Submitting checks again, with the call's real size.
    if api.engine.load.read().requests >= api.queue_limits().sequences {
        return Err(queue_full(&api, QueueLimit::Sequences));
    }
    let guard = api.engine.load.accept().ok_or_else(|| ApiError::unavailable("this server is shutting down"))?;
    request.extensions_mut().insert(Arrival(api.engine.clock.now()));
    Ok(hold_until_sent(next.run(request).await, guard))
}

pub fn queue_full(api: &Api, limit: QueueLimit) -> ApiError {
    api.engine.metrics.calls.record_rejection(limit);
    let QueueLimits { sequences, prompt_tokens } = api.queue_limits();
    ApiError::unavailable(match limit {
        QueueLimit::Sequences => {
            format!("the queue has no room: it takes {sequences} sequences (--max-num-queued-reqs)")
        }
        QueueLimit::PromptTokens => {
            format!("the queue has no room: it takes {prompt_tokens} tokens (--max-num-queued-tokens)")
        }
    })
}
