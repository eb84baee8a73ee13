//! A request for one backend that is not load. If no engine runs, the gateway answers in its place.

use std::sync::Arc;

use axum::response::Response;
use inflight_serving::{ApiError, Caller};

use super::{cors, kind::Classified, models};
use crate::{
    Gateway,
    backend::Backend,
    call::{self, BufferedRequest, RequestKind},
};

/// `None` if it must be held as a call after all.
pub async fn answer(
    gateway: &Arc<Gateway>,
    backend: &Arc<Backend>,
    request: &BufferedRequest,
    classified: &Classified,
    caller: Caller,
) -> Result<Option<Response>, ApiError> {
    let unserved = match call::pass_through(gateway, backend, request).await {
        Ok(response) => return Ok(Some(response)),
        Err(unserved) => unserved,
    };
    let response = match (request.kind, caller) {
        (RequestKind::ModelList, _) => models::list(&backend.model_names()),
        (RequestKind::Model, _) => {
            backend.check_model(classified.model_in_path())?;
            models::card(classified.model_in_path())
        }
        (RequestKind::Preflight, _) => cors::preflight(&request.head.headers),
        // Some clients tokenize before anything else. Unless that wakes the resource, they never get to inference.
        (RequestKind::Tokenizer, Caller::Authorized) if unserved.ran_out_of_engines => return Ok(None),
        _ => unserved.into_response(gateway, backend)?,
    };
    Ok(Some(response))
}
