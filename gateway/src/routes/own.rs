//! A request to a resource's own gateway.

use std::sync::Arc;

use axum::{extract::Request, response::Response};
use inflight_serving::{ApiError, Caller};

use super::{Port, kind::Classified, not_inference};
use crate::{
    backend::Backend,
    call::{self, BufferedRequest, Call, RequestKind},
    keys::Identity,
};

/// `identity` is `None` only on a route that needs no key.
pub async fn answer(
    port: &Port,
    backend: &Arc<Backend>,
    request: Request,
    classified: Classified,
    identity: Option<Identity>,
) -> Result<Response, ApiError> {
    let gateway = &port.gateway;
    let caller = if identity.is_some() { Caller::Authorized } else { Caller::Anonymous };
    let is_inference = classified.kind == RequestKind::Inference;
    // The queue would refuse it too, but only after its body had been read.
    if is_inference && backend.queue.is_full() {
        return Err(call::refuse_queue_full(backend));
    }
    let open = is_inference.then(|| port.count_call());
    let request = BufferedRequest::read(request, classified.kind, &gateway.body_budget, caller).await?;
    if !is_inference
        && let Some(response) = not_inference::answer(gateway, backend, &request, &classified, caller).await?
    {
        return Ok(response);
    }

    let open = open.unwrap_or_else(|| port.count_call());
    let inspection = gateway.inspector.inspect(&request.body, request.format(), &identity.unwrap_or_default()).await;
    if let Some(model) = &inspection.model {
        backend.check_model(model)?;
    }
    Call::new(gateway, backend, request, inspection).run(open).await
}
