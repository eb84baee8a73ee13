//! Puts the probes and the API's routes together, each behind what it needs.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{MethodRouter, get};
use axum::{Extension, Router};
use inflight_serving::{ApiError, BodyBudget, format_errors, log_refusals};
use tower_http::cors::{AllowHeaders, CorsLayer};

use super::body::BodyReader;
use super::{admission, auth, headers, probes};
use crate::frontend::Frontend;

/// What stands before a route.
#[derive(Clone, Copy)]
pub enum Access {
    Open,
    /// It needs the API key, if there is one.
    Key,
    /// It needs the key, and counts in the load.
    Inference,
}

pub struct ApiRoute {
    path: String,
    access: Access,
    handler: MethodRouter<Arc<Frontend>>,
}

impl ApiRoute {
    pub fn new(path: &str, access: Access, handler: MethodRouter<Arc<Frontend>>) -> Self {
        Self { path: path.to_owned(), access, handler }
    }
}

pub fn router(frontend: &Arc<Frontend>, api_routes: Vec<ApiRoute>, budget: Arc<BodyBudget>) -> Result<Router> {
    let mut keyed = Router::new();
    let mut open = Router::new();
    let probes = Router::new()
        .route("/health", get(probes::health))
        .route("/ping", get(probes::health).post(probes::health))
        .route("/ready", get(probes::ready))
        .route("/load", get(probes::load))
        .route("/metrics", get(probes::metrics))
        .route("/version", get(probes::version));
    for ApiRoute { path, access, handler } in api_routes {
        match access {
            Access::Open => open = open.route(&path, handler),
            Access::Key => keyed = keyed.route(&path, handler),
            Access::Inference => {
                let counted = from_fn_with_state(Arc::clone(frontend), admission::admit);
                keyed = keyed.route(&path, handler.route_layer(counted));
            }
        }
    }
    let mut routes = keyed
        .route_layer(from_fn_with_state(Arc::clone(frontend), auth::require_key))
        .merge(open)
        .method_not_allowed_fallback(wrong_method)
        .route_layer(from_fn(log_refusals))
        // A probe's 503 is an answer, and no refusal.
        .merge(probes.method_not_allowed_fallback(wrong_method));

    let options = &frontend.options;
    let prefix = options.root_path.as_deref().unwrap_or_default();
    if !prefix.is_empty() {
        routes = routes.clone().nest(&format!("/{prefix}"), routes);
    }
    routes = routes.fallback(no_route.layer(from_fn(log_refusals))).layer(from_fn(format_errors));
    if options.enable_request_id_headers {
        routes = routes.layer(from_fn(headers::return_request_id));
    }
    let body_reader = Extension(BodyReader { budget, frontend: Arc::clone(frontend) });
    Ok(routes.layer(cors(&options.allowed_origins)?).layer(body_reader).with_state(Arc::clone(frontend)))
}

async fn no_route(method: Method, uri: Uri) -> ApiError {
    ApiError::status(StatusCode::NOT_FOUND, format!("no route for {method} {uri}")).because("there is no such route")
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("no route for {method} {uri}");
    ApiError::status(StatusCode::METHOD_NOT_ALLOWED, message).because("the route takes another method")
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
