//! Every route, and what stands before it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{get, post};
use axum::{Json, Router};
use inflight_serving::{ApiError, MAX_BODY_BYTES};
use serde_json::json;
use tower_http::cors::{AllowHeaders, CorsLayer};

use super::chat::Chat;
use super::completions::Completions;
use super::generate::generate;
use super::{Api, admission, auth, headers, openapi, probes, tokenize};

pub fn router(api: &Arc<Api>) -> Result<Router> {
    let counted = || from_fn_with_state(Arc::clone(api), admission::admit);
    let refuse = |status: StatusCode| {
        move |method: Method, uri: Uri| async move { ApiError::status(status, format!("no route for {method} {uri}")) }
    };
    let mut routes = Router::new()
        .route("/v1/chat/completions", post(generate::<Chat>).route_layer(counted()))
        .route("/v1/completions", post(generate::<Completions>).route_layer(counted()))
        .route("/v1/models", get(probes::models))
        .route_layer(from_fn_with_state(Arc::clone(api), auth::require_key))
        .route("/tokenize", post(tokenize::tokenize))
        .route("/detokenize", post(tokenize::detokenize))
        .route("/health", get(probes::health))
        .route("/ping", get(probes::health).post(probes::health))
        .route("/ready", get(probes::ready))
        .route("/load", get(probes::load))
        .route("/metrics", get(probes::metrics))
        .route("/version", get(async || Json(json!({"version": env!("CARGO_PKG_VERSION")}))))
        .route("/openapi.json", get(openapi::openapi))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED));

    let options = &api.options;
    if let Some(prefix) =
        options.root_path.as_deref().map(|path| path.trim_matches('/')).filter(|path| !path.is_empty())
    {
        ensure!(!prefix.contains(['{', '}', '*', ':']) && prefix != "v1", "--root-path cannot be /{prefix}");
        routes = routes.clone().nest(&format!("/{prefix}"), routes);
    }
    routes = routes.fallback(refuse(StatusCode::NOT_FOUND));
    if options.enable_request_id_headers {
        routes = routes.layer(from_fn(headers::return_request_id));
    }
    Ok(routes
        .layer(cors(&options.allowed_origins)?)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::clone(api)))
}

fn cors(origins: &[String]) -> Result<CorsLayer> {
    // Browsers do not let a wildcard stand for Authorization.
    let any_origin = CorsLayer::permissive().allow_headers(AllowHeaders::mirror_request());
    if origins.iter().any(|origin| origin == "*") {
        return Ok(any_origin);
    }
    let origins: Result<Vec<_>, _> = origins.iter().map(|origin| origin.parse()).collect();
    Ok(any_origin.allow_origin(origins.context("--allowed-origins has something that is not an origin")?))
}
