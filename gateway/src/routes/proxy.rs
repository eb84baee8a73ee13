//! Requests that are meant for an engine, on either kind of gateway.
//!
//! An inference request counts as load, and is held until an engine has room. Any other is passed straight through,
//! and if no engine runs, the gateway answers in its place.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, header},
    response::Response,
};
use inflight_serving::{ApiError, unauthorized};

use super::{Port, cors, kind::Classified, own, shared};
use crate::{call::RequestKind, gateway::Role, keys::Identity, telemetry::FailureReason};

pub async fn proxy(State(port): State<Arc<Port>>, request: Request) -> Response {
    // Boxed, because a connection keeps room for this future for as long as it lasts.
    let answering = Box::pin(answer(&port, request));
    let mut response = match port.gateway.drain.timed_out.run_until_cancelled(answering).await {
        Some(Ok(response)) => response,
        Some(Err(error)) => cors::allow_any_origin(error),
        None => cors::allow_any_origin(ApiError::unavailable("the gateway shut down before the reply began")),
    };
    if port.is_draining() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn answer(port: &Port, mut request: Request) -> Result<Response, ApiError> {
    let classified = Classified::of(&request);
    let identity = port.gateway.keys.identify(request.headers());
    // It may have come as `x-api-key`, which vLLM does not read.
    if let Some(Identity { key, .. }) = &identity
        && !key.is_empty()
        && let Ok(bearer) = format!("Bearer {key}").parse()
    {
        request.headers_mut().insert(header::AUTHORIZATION, bearer);
    }
    match (&port.gateway.role, identity) {
        (Role::Own(backend), identity) if identity.is_some() || !classified.needs_key() => {
            own::answer(port, backend, request, classified, identity).await
        }
        // A browser never sends the key with a preflight.
        (Role::Shared(_), _) if classified.kind == RequestKind::Preflight => Ok(cors::preflight(request.headers())),
        (Role::Shared(shared), Some(identity)) => shared::answer(port, shared, request, classified, identity).await,
        _ => {
            let telemetry = port.backend.as_ref().map_or(&port.gateway.telemetry, |backend| &backend.telemetry);
            telemetry.record_failure(FailureReason::Unauthorized);
            Ok(cors::allow_any_origin(unauthorized()))
        }
    }
}
