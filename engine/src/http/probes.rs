//! Routes that read shared state and never wait for the model.

use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use inflight_protocol::EngineLoad;
use inflight_serving::{ApiError, exposition};
use serde::{Deserialize, Serialize};

use crate::frontend::Frontend;

pub async fn health(State(frontend): State<Arc<Frontend>>) -> Result<(), ApiError> {
    match frontend.engine.failure() {
        None => Ok(()),
        Some(cause) => Err(ApiError::unavailable(cause.to_owned())),
    }
}

/// Being busy never fails this: Kubernetes removes unready pods first, and a busy pod is the one to keep.
pub async fn ready(State(frontend): State<Arc<Frontend>>) -> Result<(), ApiError> {
    if frontend.engine.load.read().draining {
        return Err(ApiError::unavailable("this server is shutting down"));
    }
    health(State(frontend)).await
}

#[derive(Deserialize)]
pub struct LoadQuery {
    latency: Option<String>,
    adapters: Option<String>,
}

pub async fn load(
    State(frontend): State<Arc<Frontend>>,
    query: Result<Query<LoadQuery>, QueryRejection>,
) -> Result<Json<EngineLoad>, ApiError> {
    frontend.engine.polls.record_poll(Instant::now());
    let query = query.map_err(|rejection| ApiError::status(rejection.status(), rejection.body_text()))?;
    let mut load = EngineLoad {
        fingerprint: frontend.model.fingerprint,
        key_changes: frontend.api_keys.num_changes(),
        adapter_changes: frontend.loras.num_changes(),
        adapter_list_version: frontend.loras.list_version(),
        ..frontend.engine.load.read()
    };
    if is_asked("latency", query.latency.as_deref())? {
        load.latency = Some(frontend.engine.metrics.latencies());
    }
    if is_asked("adapters", query.adapters.as_deref())? {
        let reports = frontend.loras.reports();
        load.adapter_list_version = reports.adapter_list_version;
        load.adapters = Some(reports.adapters);
    }
    Ok(Json(load))
}

fn is_asked(param: &str, value: Option<&str>) -> Result<bool, ApiError> {
    match value.map(str::to_ascii_lowercase).as_deref() {
        Some("true" | "1") => Ok(true),
        Some("false" | "0") | None => Ok(false),
        Some(_) => Err(ApiError::invalid(param, format!("{param} must be true or false"))),
    }
}

pub async fn metrics(State(frontend): State<Arc<Frontend>>) -> Response {
    exposition(frontend.engine.metrics.render(&frontend.engine.load))
}

#[derive(Serialize)]
pub struct Version {
    version: &'static str,
}

pub async fn version() -> Json<Version> {
    Json(Version { version: env!("CARGO_PKG_VERSION") })
}
