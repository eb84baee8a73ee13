//! Requests that are meant for an engine.
//!
//! An inference request counts as load, and is held until an engine has room. Any other is passed straight through,
//! and if no engine runs, the gateway answers in its place.

use std::{sync::Arc, time::Instant};

use axum::{
    Json,
    extract::{Request, State},
    http::{HeaderValue, Method, header},
    response::Response,
};
use inflight_serving::{ApiError, Caller, unauthorized};
use percent_encoding::percent_decode_str;

use super::{
    cors,
    models::{ModelCard, ModelList},
};
use crate::{
    Gateway,
    call::{self, BufferedRequest, Call, RequestKind},
    telemetry::FailureReason,
};

/// How the paths of inference end, vLLM's included. Only a POST to one of these is counted, and can wake a resource.
const INFERENCE_PATH_SUFFIXES: [&str; 18] = [
    "/completions",
    "/completions/batch",
    "/responses",
    "/messages",
    "/embeddings",
    "/embed",
    "/pooling",
    "/classify",
    "/score",
    "/rerank",
    "/transcriptions",
    "/translations",
    "/invocations",
    "/inference/v1/generate",
    "/generative_scoring",
    "/cohere/v2/chat",
    "/v1/decisions",
    "/v1/systemone",
];
const TOKENIZER_PATH_SUFFIXES: [&str; 3] = ["/tokenize", "/detokenize", "/messages/count_tokens"];
const MODEL_PATH_PREFIX: &str = "/v1/models/";

fn classify(method: &Method, path: &str) -> RequestKind {
    let ends_in = |suffixes: &[&str]| suffixes.iter().any(|suffix| path.ends_with(suffix));
    match *method {
        Method::POST if ends_in(&INFERENCE_PATH_SUFFIXES) => RequestKind::Inference,
        Method::POST if ends_in(&TOKENIZER_PATH_SUFFIXES) => RequestKind::Tokenizer,
        Method::GET | Method::HEAD if path.ends_with("/v1/models") => RequestKind::ModelList,
        Method::GET | Method::HEAD if path.contains(MODEL_PATH_PREFIX) => RequestKind::Model,
        Method::GET if path.ends_with("/tokenizer_info") => RequestKind::Tokenizer,
        Method::OPTIONS => RequestKind::Preflight,
        _ => RequestKind::Other,
    }
}

fn needs_key(kind: RequestKind, path: &str) -> bool {
    match kind {
        RequestKind::Inference => true,
        // A browser never sends the key with a preflight.
        RequestKind::Preflight => false,
        RequestKind::Tokenizer | RequestKind::ModelList | RequestKind::Model | RequestKind::Other => {
            path.contains("/v1/")
        }
    }
}

pub async fn proxy(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    // Boxed, because a connection keeps room for this future for as long as it lasts.
    let answering = Box::pin(answer(&gateway, request));
    let mut response = match gateway.drain.timed_out.run_until_cancelled(answering).await {
        Some(Ok(response)) => response,
        Some(Err(error)) => cors::allow_any_origin(error),
        None => cors::allow_any_origin(ApiError::unavailable("the gateway shut down before the reply began")),
    };
    if gateway.is_draining() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn answer(gateway: &Arc<Gateway>, mut request: Request) -> Result<Response, ApiError> {
    let arrived_at = Instant::now();
    let backend = &gateway.backend;
    // vLLM decodes a path before it routes, so an escaped letter must not lead past the queue.
    let decoded_path = percent_decode_str(request.uri().path()).decode_utf8_lossy().into_owned();
    let path = decoded_path.trim_end_matches('/');
    let kind = classify(request.method(), path);
    let api_key = gateway.api_keys.check(request.headers()).map(str::to_owned);
    let is_authorized = api_key.is_some();
    if needs_key(kind, path) && !is_authorized {
        gateway.telemetry.record_failure(FailureReason::Unauthorized);
        return Ok(cors::allow_any_origin(unauthorized()));
    }
    let caller = if is_authorized { Caller::Authorized } else { Caller::Anonymous };
    let api_key = api_key.unwrap_or_default();
    // It may have come as `x-api-key`, which vLLM does not read.
    if !api_key.is_empty()
        && let Ok(bearer) = format!("Bearer {api_key}").parse()
    {
        request.headers_mut().insert(header::AUTHORIZATION, bearer);
    }

    if kind == RequestKind::Inference {
        // The queue would refuse it too, but only after its body had been read.
        if backend.queue.is_full() {
            return Err(call::refuse_queue_full(gateway, backend));
        }
        let open = backend.open_calls.enter();
        let request = BufferedRequest::read(request, kind, &gateway.body_budget, caller).await?;
        return Call::new(gateway, backend, request, &api_key, arrived_at).await?.run(open).await;
    }

    let request = BufferedRequest::read(request, kind, &gateway.body_budget, caller).await?;
    let unserved = match call::pass_through(gateway, backend, &request).await {
        Ok(response) => return Ok(response),
        Err(unserved) => unserved,
    };
    match kind {
        RequestKind::ModelList => Ok(cors::allow_any_origin(Json(ModelList::new(&backend.model_names())))),
        RequestKind::Model => {
            let asked = path.split_once(MODEL_PATH_PREFIX).unwrap_or_default().1;
            backend.check_model(asked)?;
            Ok(cors::allow_any_origin(Json(ModelCard::new(asked))))
        }
        RequestKind::Preflight => Ok(cors::preflight(&request.head.headers)),
        // Some clients tokenize before anything else. Unless that wakes the resource, they never get to inference.
        RequestKind::Tokenizer if is_authorized && unserved.ran_out_of_engines => {
            drop(unserved);
            let open = backend.open_calls.enter();
            Call::new(gateway, backend, request, &api_key, arrived_at).await?.run(open).await
        }
        _ => unserved.into_response(gateway),
    }
}
