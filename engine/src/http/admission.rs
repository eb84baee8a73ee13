//! Counts a request before its body is read, and until its reply has been sent or dropped.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use inflight_serving::{ApiError, hold_until_sent};

use super::{from_gateway, headers};
use crate::frontend::{Arrival, Frontend, Origin};
use crate::load::QueueLimit;

/// Gives the request its [`Arrival`], as an extension.
pub async fn admit(
    State(frontend): State<Arc<Frontend>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let engine = &frontend.engine;
    if let Some(cause) = engine.failure() {
        return Err(ApiError::unavailable(cause.to_owned()).because("the model has failed"));
    }
    // A full queue is refused before its body is read. Submitting checks again, with the call's real size.
    if engine.load.read().requests >= frontend.queue_limits().sequences {
        return Err(frontend.queue_full(QueueLimit::Sequences));
    }
    let guard = engine.load.accept().ok_or_else(|| ApiError::unavailable("this server is shutting down"))?;
    let arrival = Arrival {
        time: engine.clock.now(),
        waited: headers::waited(request.headers()),
        trace_headers: headers::trace_context(request.headers()),
        team: from_gateway::team(&request, frontend.options.hand_over_key.as_deref()),
        origin: Origin::new(headers::request_id(request.headers())),
    };
    request.extensions_mut().insert(arrival);
    Ok(hold_until_sent(next.run(request).await, guard))
}
