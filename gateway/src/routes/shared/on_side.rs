//! What any request needs on its way to one side and back, whether it is held as a call or passed through.

use axum::{http::StatusCode, response::Response};
use inflight_serving::ApiError;

use crate::{
    backend::Backend,
    call::{BufferedRequest, Inspection},
    memory::Reservation,
    shared::Side,
    telemetry::FailureReason,
};

/// For all bodies whose model is known. It leaves an eighth of the bodies' budget to those that are still being read.
const MAX_KEPT_BYTES: usize = 448 << 20;
/// What a call takes beside its body: its connection's buffers, and its own state.
const CALL_BYTES: usize = 32 << 10;

/// For the time until the reply begins. A body that is kept after that counts with the journals.
pub fn reserve_memory(backend: &Backend, team: &str, request: &BufferedRequest) -> Result<Reservation, ApiError> {
    let mut memory = Reservation::empty(&backend.memory.waiting_calls.part(team));
    let limit = MAX_KEPT_BYTES.saturating_sub(backend.memory.journals.bytes_in_all());
    if !memory.try_resize(request.body.len() + CALL_BYTES, limit) {
        backend.telemetry.record_failure(FailureReason::QueueFull);
        return Err(ApiError::unavailable("the requests that wait for this model have used up their share of memory"));
    }
    Ok(memory)
}

/// Gives the request the name that this side's engines know.
pub fn with_model_of_side(mut request: BufferedRequest, inspection: &Inspection, side: &Side) -> BufferedRequest {
    if let Some(layout) = &inspection.layout
        && inspection.model.as_ref().is_some_and(|asked| *asked != side.model)
    {
        request.edits.set_model(layout, &side.model);
    }
    request
}

/// The gateway has accepted a team's key, so an engine's 401 is not the caller's to mend.
pub fn check_engine_key(backend: &Backend, team: &str, response: Response) -> Result<Response, ApiError> {
    if response.status() != StatusCode::UNAUTHORIZED || team.is_empty() {
        return Ok(response);
    }
    backend.record_key_refusal();
    backend.telemetry.record_failure(FailureReason::EnginesFailed);
    let message = "the model's engines refuse the key that they are sent: set engineKeySecretRef to one of theirs";
    Err(ApiError::status(StatusCode::BAD_GATEWAY, message))
}
