//! Where a request to a shared gateway may go. No I/O.

use std::sync::Arc;

use axum::http::StatusCode;
use inflight_serving::ApiError;

use crate::{
    backend::Backend,
    call::{BufferedRequest, Inspection, RequestKind},
    routes::Port,
    shared::{Catalog, Side},
    telemetry::Refusal,
};

pub struct Destination {
    /// For the metrics, and so never a name that only the client knows.
    pub model: String,
    /// At least one.
    pub sides: Vec<Side>,
}

/// A refusal is counted.
pub fn find(
    port: &Port,
    catalog: &Catalog,
    team: &str,
    request: &BufferedRequest,
    inspection: &Inspection,
) -> Result<Destination, ApiError> {
    let (outcome, telemetry) = match &port.backend {
        None => (by_model(catalog, team, request, inspection), &port.gateway.telemetry),
        Some(backend) => (on_backend(backend, catalog, team, request, inspection), &backend.telemetry),
    };
    outcome.map_err(|(refusal, error)| {
        telemetry.record_refusal(team, "", refusal);
        error
    })
}

/// The same for a model that the team may not use, so that it learns nothing of other teams' models.
pub fn unknown_model(asked: &str) -> ApiError {
    let message = format!("The model `{asked:.256}` does not exist, or this key may not use it. See GET /v1/models.");
    ApiError::model_not_found(message)
}

fn by_model(
    catalog: &Catalog,
    team: &str,
    request: &BufferedRequest,
    inspection: &Inspection,
) -> Result<Destination, (Refusal, ApiError)> {
    if request.kind == RequestKind::Other {
        let message = "no such method and path: correct them, or send this request to the model's own Service";
        return Err((Refusal::BadRequest, ApiError::status(StatusCode::NOT_FOUND, message)));
    }
    if !request.has_json_body() {
        let message =
            "a shared gateway goes by the `model` in a JSON body: send this request to the model's own Service";
        return Err((Refusal::BadRequest, ApiError::status(StatusCode::BAD_REQUEST, message)));
    }
    if inspection.layout.is_none() {
        return Err(unreadable_body());
    }
    let Some(model) = &inspection.model else {
        let message = "model is missing, or is not a string: give one of the names in GET /v1/models";
        return Err((Refusal::BadRequest, ApiError::invalid("model", message)));
    };
    let sides = catalog.sides(team, model).ok_or_else(|| (Refusal::UnknownModel, unknown_model(model)))?;
    Ok(Destination { model: model.clone(), sides: sides.to_vec() })
}

/// For a request that came through the resource's own Service.
fn on_backend(
    backend: &Arc<Backend>,
    catalog: &Catalog,
    team: &str,
    request: &BufferedRequest,
    inspection: &Inspection,
) -> Result<Destination, (Refusal, ApiError)> {
    // An engine might read a model or a salt in it that the gateway has not seen.
    if inspection.layout.is_none() && request.has_json_body() {
        return Err(unreadable_body());
    }
    let settings = backend.settings();
    let served_name = settings.served_model_name.as_deref().unwrap_or_default();
    let asked = inspection.model.as_deref().unwrap_or(served_name);
    if !request.is_repeatable() && catalog.team(team).models.is_some() {
        let message = "this request may change an engine, which a team that is limited to some models may not do";
        return Err((Refusal::BadRequest, ApiError::status(StatusCode::FORBIDDEN, message)));
    }
    if !catalog.may_use_on(team, asked, backend) || backend.check_model(asked).is_err() {
        return Err((Refusal::UnknownModel, unknown_model(asked)));
    }
    let model = if settings.adapters.contains(asked) { asked } else { served_name };
    let side = Side { backend: backend.clone(), model: asked.to_owned(), weight: 1 };
    Ok(Destination { model: model.to_owned(), sides: vec![side] })
}

fn unreadable_body() -> (Refusal, ApiError) {
    (Refusal::BadRequest, ApiError::schema("", "expected a JSON object in UTF-8, with each field once"))
}
