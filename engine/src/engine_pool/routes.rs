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
use inflight_protocol::pool::{EngineErrors, ORDER_PATH, Order, PooledEngineStatus};
use inflight_protocol::resuming::HAND_OVER_PATH;
use inflight_serving::{ApiError, exposition, presented_keys, unauthorized};
use tower::ServiceExt;

use super::current_model::LoadedModel;
use super::{ModelLoader, PooledEngine};
use crate::http::has_key;
use crate::http::probes::{self, LoadQuery};

type Shared<L> = State<Arc<PooledEngine<L>>>;

pub fn router<L: ModelLoader>(engine: Arc<PooledEngine<L>>) -> Router {
    let operator_only = from_fn_with_state(Arc::clone(&engine), require_operator);
    Router::new()
        .route(ORDER_PATH, get(report).put(take_order).layer(operator_only))
        .route("/health", get(health))
        .route("/ready", get(ready))
        .route("/load", get(load))
        .route("/metrics", get(metrics))
        .route("/version", get(probes::version))
        .route(&format!("{HAND_OVER_PATH}/{{ticket}}"), post(for_ticket).delete(for_ticket))
        .fallback(for_model)
        .with_state(engine)
}

async fn require_operator<L: ModelLoader>(State(engine): Shared<L>, request: Request, next: Next) -> Response {
    let expected = blake3::Hash::from_hex(&engine.config.borrow().operator_key_hash).ok();
    let is_operator = presented_keys(request.headers()).any(|key| Some(blake3::hash(key.as_bytes())) == expected);
    if is_operator { next.run(request).await } else { unauthorized() }
}

async fn take_order<L: ModelLoader>(State(engine): Shared<L>, Json(order): Json<Order>) -> Result<(), ApiError> {
    if engine.current.take_order(order) { Ok(()) } else { Err(shutting_down()) }
}

async fn report<L: ModelLoader>(State(engine): Shared<L>) -> Json<EngineErrors> {
    Json(EngineErrors { load_error: engine.current.load_error(), fetch_errors: engine.prefetcher.errors() })
}

/// A model that fails in a step may have left the device unusable, so the pod is restarted, as any engine's is.
async fn health<L: ModelLoader>(State(engine): Shared<L>) -> Result<(), ApiError> {
    let Some(model) = engine.current.serving() else { return Ok(()) };
    probes::health(State(Arc::clone(model.task.frontend()))).await
}

/// Ready to be lent. Whether it serves a model is in `/load`, which gateways hear of sooner than of a probe.
async fn ready<L: ModelLoader>(State(engine): Shared<L>) -> Result<(), ApiError> {
    if engine.current.is_closed() { Err(shutting_down()) } else { health(State(engine)).await }
}

async fn load<L: ModelLoader>(
    State(engine): Shared<L>,
    query: Result<Query<LoadQuery>, QueryRejection>,
) -> Result<Json<EngineLoad>, ApiError> {
    let (status, model) = engine.current.status();
    let load = match model {
        Some(model) => probes::load(State(Arc::clone(model.task.frontend())), query).await?.0,
        None => EngineLoad { draining: true, ..EngineLoad::default() },
    };
    let progress = engine.prefetcher.progress();
    let status = PooledEngineStatus {
        config_version: progress.config_version,
        fetching: progress.num_pending,
        not_fetched: progress.num_failed,
        ..status
    };
    Ok(Json(EngineLoad { pool: Some(status), ..load }))
}

async fn metrics<L: ModelLoader>(State(engine): Shared<L>) -> Response {
    match engine.current.serving() {
        Some(model) => probes::metrics(State(Arc::clone(model.task.frontend()))).await,
        None => exposition(Ok::<_, prometheus::Error>(String::new())),
    }
}

/// Only a reply's own gateway has its ticket.
async fn for_ticket<L: ModelLoader>(State(engine): Shared<L>, request: Request) -> Response {
    pass_to(engine.current.serving_or_leaving(), request).await
}

/// The key decides, and not `model`: a request may name none, and two resources may have one served name.
async fn for_model<L: ModelLoader>(State(engine): Shared<L>, request: Request) -> Response {
    let model = engine.current.serving().filter(|model| has_key(&request, &model.key));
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
