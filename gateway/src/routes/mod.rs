//! The routes that describe the gateway itself. Every other request goes to [`proxy`].

mod cors;
mod models;
mod proxy;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    handler::Handler,
    middleware::from_fn,
    response::Response,
    routing::get,
};
use inflight_protocol::GatewayLoad;
use inflight_serving::{ApiError, exposition, format_errors, log_refusals};

use crate::{Gateway, backend::PeerReport};

pub fn for_clients(gateway: &Arc<Gateway>) -> Router {
    Router::new()
        .route("/health", get(()))
        .route("/ping", get(()).post(()))
        .route("/ready", get(ready))
        .route("/load", get(load))
        .route("/metrics", get(metrics))
        // Not on the routes above: a probe that fails during a drain is no refusal.
        .fallback(proxy::proxy.layer(from_fn(log_refusals)).layer(from_fn(format_errors)))
        .with_state(gateway.clone())
}

pub fn for_peers(gateway: &Arc<Gateway>) -> Router {
    Router::new().route("/peer/{after}", get(peer_report)).with_state(gateway.clone())
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> Result<(), ApiError> {
    if gateway.is_draining() {
        return Err(ApiError::unavailable("this gateway is shutting down"));
    }
    Ok(())
}

async fn load(State(gateway): State<Arc<Gateway>>) -> Json<GatewayLoad> {
    Json(GatewayLoad { key_changes: gateway.api_keys.num_changes(), ..gateway.backend.load(gateway.is_draining()) })
}

async fn metrics(State(gateway): State<Arc<Gateway>>) -> Response {
    let load = gateway.backend.load(gateway.is_draining());
    exposition(gateway.telemetry.render(&load))
}

async fn peer_report(State(gateway): State<Arc<Gateway>>, Path(after): Path<u64>) -> Json<PeerReport> {
    Json(gateway.backend.queue.peer_report(after))
}
