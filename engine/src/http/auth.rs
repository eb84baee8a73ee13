//! The API key.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use inflight_serving::unauthorized;

use crate::frontend::Frontend;

/// Stands before admission, so a caller without a key can never add to the load that scales the fleet.
pub async fn require_key(State(frontend): State<Arc<Frontend>>, request: Request, next: Next) -> Response {
    if frontend.api_keys.admit(request.headers()) { next.run(request).await } else { unauthorized() }
}
