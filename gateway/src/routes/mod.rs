//! The gateway's routes. Those in `status` describe the gateway itself, and every other request goes to `proxy`.

mod cors;
mod kind;
mod models;
mod not_inference;
mod own;
mod port;
mod proxy;
mod shared;
mod status;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    handler::Handler,
    middleware::from_fn,
    routing::get,
};
use inflight_protocol::shared_gateway::SHARED_LOAD_PATH;
use inflight_serving::{format_errors, log_refusals};
pub use port::Port;

use crate::{Gateway, gateway::Role, peers::PeerReport, shared::Stamp};

pub fn for_clients(port: Port) -> Router {
    let mut routes = Router::new()
        .route("/health", get(()))
        .route("/ping", get(()).post(()))
        .route("/ready", get(status::ready))
        .route("/load", get(status::load))
        .route("/metrics", get(status::metrics));
    if port.backend.is_none() {
        routes = routes.route(SHARED_LOAD_PATH, get(status::shared_load));
    }
    // Not on the routes above: a probe that fails during a drain is no refusal.
    routes.fallback(proxy::proxy.layer(from_fn(log_refusals)).layer(from_fn(format_errors))).with_state(Arc::new(port))
}

pub fn for_peers(gateway: &Arc<Gateway>) -> Router {
    Router::new()
        .route("/peer/{after}", get(peer_report))
        .route("/team/{stamp}/{team}", get(team_open_count))
        .with_state(gateway.clone())
}

async fn peer_report(State(gateway): State<Arc<Gateway>>, Path(after): Path<u64>) -> Json<PeerReport> {
    let has_keys = gateway.keys.report().is_some_and(|keys| keys.is_complete());
    Json(gateway.peers.report(after, has_keys))
}

async fn team_open_count(
    State(gateway): State<Arc<Gateway>>,
    Path((stamp, team)): Path<(Stamp, String)>,
) -> Json<usize> {
    Json(match &gateway.role {
        Role::Own(_) => 0,
        Role::Shared(shared) => shared.team_limits.count_before(&team, stamp),
    })
}
