//! A request to a shared gateway, from a caller whose key is valid.
//!
//! ```text
//! its body -> destination: which sides, if the team may -> the team's limit -> routed_call: a call on one side
//! ```

mod destination;
mod on_side;
mod routed_call;
mod stopped;

use axum::{extract::Request, http::StatusCode, response::Response};
use inflight_serving::{ApiError, Caller, presented_keys, unauthorized};
use routed_call::RoutedCall;

use super::{Port, cors, kind::Classified, models, not_inference};
use crate::{
    call::{BufferedRequest, RequestKind},
    keys::Identity,
    shared::{Catalog, Shared, Split},
    telemetry::{FailureReason, Refusal},
};

pub async fn answer(
    port: &Port,
    shared: &Shared,
    request: Request,
    classified: Classified,
    identity: Identity,
) -> Result<Response, ApiError> {
    let gateway = &port.gateway;
    let team = &identity.team;
    if let Some(response) = answer_about_models(port, &shared.catalog(), &classified, team)? {
        return Ok(response);
    }
    let is_inference = classified.kind == RequestKind::Inference;
    let open = is_inference.then(|| port.count_call());
    let request = BufferedRequest::read(request, classified.kind, &gateway.body_budget, Caller::Authorized).await?;
    let inspection = gateway.inspector.inspect(&request.body, request.format(), &identity).await;

    // The catalog is not kept, or a held call would keep every backend alive.
    let destination = destination::find(port, &shared.catalog(), team, &request, &inspection)?;
    let split = Split::new(&destination.sides, team, inspection.conversation, &gateway.backends.placements);
    let side = split.preferred();
    // A gateway without keys cannot tell a wrong one, but a request with none at all must wake nothing.
    let has_key = presented_keys(&request.head.headers).next().is_some();
    if side.backend.settings().has_own_keys && classified.needs_key() && !has_key {
        side.backend.telemetry.record_failure(FailureReason::Unauthorized);
        return Ok(cors::allow_any_origin(unauthorized()));
    }
    if !is_inference {
        let _memory = on_side::reserve_memory(&side.backend, team, &request)?;
        let request = on_side::with_model_of_side(request.clone(), &inspection, &side);
        let answering = not_inference::answer(gateway, &side.backend, &request, &classified, Caller::Authorized);
        if let Some(response) = answering.await? {
            return on_side::check_engine_key(&side.backend, team, response);
        }
    }

    let limit = shared.catalog().team(team).max_requests;
    let Some(in_team) = shared.team_limits.admit(team, limit, &gateway.peers, &gateway.engine_client).await else {
        side.backend.telemetry.record_refusal(team, &destination.model, Refusal::MaxRequests);
        let message = format!("team {team} has {} requests open, which is its maxRequests", limit.unwrap_or_default());
        return Err(ApiError::status(StatusCode::TOO_MANY_REQUESTS, message).because("a team is at its maxRequests"));
    };
    let mut open = open.unwrap_or_else(|| port.count_call());
    open.add(in_team);
    let share = shared.catalog().team_share(team);
    RoutedCall { gateway, share, model: destination.model, request, inspection, open }.run(split).await
}

/// `None` unless it asks which models there are, and no engine can say that for this team.
fn answer_about_models(
    port: &Port,
    catalog: &Catalog,
    classified: &Classified,
    team: &str,
) -> Result<Option<Response>, ApiError> {
    if !matches!(classified.kind, RequestKind::ModelList | RequestKind::Model) {
        return Ok(None);
    }
    let names = match &port.backend {
        None => catalog.model_names(team),
        Some(_) if catalog.team(team).models.is_none() => return Ok(None),
        Some(backend) => {
            backend.model_names().into_iter().filter(|name| catalog.may_use_on(team, name, backend)).collect()
        }
    };
    let asked = classified.model_in_path();
    match classified.kind {
        RequestKind::ModelList => Ok(Some(models::list(&names))),
        _ if names.iter().any(|name| name == asked) => Ok(Some(models::card(asked))),
        _ => Err(destination::unknown_model(asked)),
    }
}
