//! The probes and the operator's route, which are there with or without a model. All else goes to the model's own router.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use inflight_protocol::EngineLoad;
use inflight_protocol::pool::{ORDER_PATH, Order, PoolReport, PoolStatus};
use inflight_protocol::resuming::HAND_OVER_PATH;
use inflight_serving::{ApiError, exposition, presented_keys, unauthorized};
use tower::ServiceExt;

use super::slot::LoadedModel;
use super::{ModelLoader, PoolMember};
use crate::http::has_key;
use crate::http::probes::{self, LoadQuery};

type Member<L> = State<Arc<PoolMember<L>>>;

pub fn router<L: ModelLoader>(member: Arc<PoolMember<L>>) -> Router {
    let operator_only = from_fn_with_state(Arc::clone(&member), require_operator);
    Router::new()
        .route(ORDER_PATH, get(report).put(take_order).layer(operator_only))
        .route("/health", get(health))
        .route("/ready", get(ready))
        .route("/load", get(load))
        .route("/metrics", get(metrics))
        .route("/version", get(probes::version))
        .route(&format!("{HAND_OVER_PATH}/{{ticket}}"), post(hand_over))
        .fallback(for_model)
        .with_state(member)
}

async fn require_operator<L: ModelLoader>(State(member): Member<L>, request: Request, next: Next) -> Response {
    let expected = blake3::Hash::from_hex(&member.config.borrow().operator_key_hash).ok();
    let is_operator = presented_keys(request.headers()).any(|key| Some(blake3::hash(key.as_bytes())) == expected);
    if is_operator { next.run(request).await } else { unauthorized() }
}

async fn take_order<L: ModelLoader>(State(member): Member<L>, Json(order): Json<Order>) -> Result<(), ApiError> {
    if member.slot.take_order(order) { Ok(()) } else { Err(shutting_down()) }
}

async fn report<L: ModelLoader>(State(member): Member<L>) -> Json<PoolReport> {
    Json(PoolReport { load_error: member.slot.load_error(), fetch_errors: member.prefetcher.progress().errors })
}

/// A model that fails in a step may have left the device unusable, so the pod is restarted, as any engine's is.
async fn health<L: ModelLoader>(State(member): Member<L>) -> Result<(), ApiError> {
    let Some(model) = member.slot.serving() else { return Ok(()) };
    probes::health(State(Arc::clone(model.task.frontend()))).await
}

/// Ready to be lent. Whether it serves a model is in `/load`, which gateways hear of sooner than of a probe.
async fn ready<L: ModelLoader>(State(member): Member<L>) -> Result<(), ApiError> {
    if member.slot.is_closed() { Err(shutting_down()) } else { health(State(member)).await }
}

async fn load<L: ModelLoader>(
    State(member): Member<L>,
    query: Result<Query<LoadQuery>, QueryRejection>,
) -> Result<Json<EngineLoad>, ApiError> {
    let (status, model) = member.slot.status();
    let load = match model {
        Some(model) => probes::load(State(Arc::clone(model.task.frontend())), query).await?.0,
        None => EngineLoad { draining: true, ..EngineLoad::default() },
    };
    let progress = member.prefetcher.progress();
    let status = PoolStatus {
        config_version: progress.config_version,
        fetching: progress.num_pending,
        not_fetched: progress.errors.len() as u32,
        ..status
    };
    Ok(Json(EngineLoad { pool: Some(status), ..load }))
}

async fn metrics<L: ModelLoader>(State(member): Member<L>) -> Response {
    match member.slot.serving() {
        Some(model) => probes::metrics(State(Arc::clone(model.task.frontend()))).await,
        None => exposition(Ok::<_, prometheus::Error>(String::new())),
    }
}

/// Only a reply's own gateway has its ticket.
async fn hand_over<L: ModelLoader>(State(member): Member<L>, request: Request) -> Response {
    pass_to(member.slot.serving_or_leaving(), request).await
}

/// The key decides, and not `model`: a request may name none, and two resources may have one served name.
async fn for_model<L: ModelLoader>(State(member): Member<L>, request: Request) -> Response {
    let model = member.slot.serving().filter(|model| has_key(&request, &model.key));
    pass_to(model, request).await
}

async fn pass_to(model: Option<Arc<LoadedModel>>, mut request: Request) -> Response {
    // What this router has matched would be added to what the model's does.
    request.extensions_mut().clear();
    if let Some(model) = model
        && let Some(Ok(response)) = model.unloaded.run_until_cancelled(model.router.clone().oneshot(request)).await
    {
        return response;
    }
    let message = "this engine is a pool's, and answers only the gateway of the resource that it is lent to: \
                   call the resource's Service";
    ApiError::status(StatusCode::MISDIRECTED_REQUEST, message).into_response()
}

fn shutting_down() -> ApiError {
    ApiError::unavailable("this server is shutting down")
}
