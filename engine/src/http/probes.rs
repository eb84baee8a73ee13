//! Routes that read shared state and never wait for the model.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use inflight_serving::{ApiError, exposition};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Api;
use crate::load::Load;
use crate::telemetry::Latencies;

pub async fn health(State(api): State<Arc<Api>>) -> Result<(), ApiError> {
    api.engine.failure().map_or(Ok(()), |cause| Err(ApiError::unavailable(cause)))
}

/// Being busy never fails this: Kubernetes removes unready pods first, and a busy pod is the one to keep.
pub async fn ready(State(api): State<Arc<Api>>) -> Result<(), ApiError> {
    if api.engine.load.read().draining {
        return Err(ApiError::unavailable("this server is shutting down"));
    }
    health(State(api)).await
}

#[derive(Deserialize)]
pub struct LoadQuery {
    latency: Option<String>,
}

#[derive(Serialize)]
pub struct LoadReply {
    #[serde(flatten)]
    load: Load,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency: Option<Latencies>,
}

pub async fn load(
    State(api): State<Arc<Api>>,
    query: Result<Query<LoadQuery>, QueryRejection>,
) -> Result<Json<LoadReply>, ApiError> {
    let query = query.map_err(|rejection| ApiError::status(rejection.status(), rejection.body_text()))?;
    let latency = match query.latency.as_deref().map(str::to_ascii_lowercase).as_deref() {
        Some("true" | "1") => Some(api.engine.metrics.latencies()),
        Some("false" | "0") | None => None,
        Some(_) => return Err(ApiError::invalid("latency", "latency must be true or false")),
    };
    Ok(Json(LoadReply { load: api.engine.load.read(), latency }))
}

pub async fn metrics(State(api): State<Arc<Api>>) -> Response {
    exposition(api.engine.metrics.render(&api.engine.load))
}

pub async fn models(State(api): State<Arc<Api>>) -> Json<Value> {
    let created = api.engine.load.read().started_at.as_second();
    let card = |name: &String| {
        json!({
            "id": name, "object": "model", "created": created, "owned_by": "inflight", "root": api.model.root,
            "parent": null, "max_model_len": api.engine.limits.max_model_len, "permission": [],
        })
    };
    Json(json!({"object": "list", "data": api.model.names.iter().map(card).collect::<Value>()}))
}
