//! Makes a team's call on the best side of its route. Until the reply begins, it may move to another.

use std::{
    future::pending,
    sync::{Arc, OnceLock},
};

use axum::{http::StatusCode, response::Response};
use inflight_protocol::shared_gateway::BackendState;
use inflight_serving::ApiError;
use tokio::time::sleep;

use crate::{
    Gateway,
    backend::{Backend, POLL_INTERVAL, TeamShare},
    call::{BufferedRequest, Call, CallTeam, Inspection, OpenCounts, SharedSlot, is_server_fault},
    memory::Reservation,
    shared::{Side, Split},
    telemetry::{FailureReason, Refusal},
};

/// For all bodies that have arrived. It leaves an eighth of the bodies' budget to those that are still arriving.
const MAX_KEPT_BYTES: usize = 448 << 20;
/// What a call takes beside its body: its connection's buffers, and its own state.
const CALL_BYTES: usize = 32 << 10;

pub struct TeamCall<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub share: TeamShare,
    /// For the metrics.
    pub model: String,
    pub request: BufferedRequest,
    pub inspection: Inspection,
    pub open: OpenCounts,
}

impl TeamCall<'_> {
    pub async fn run(self, mut split: Split<'_>) -> Result<Response, ApiError> {
        loop {
            let side = split.choose();
            let telemetry = &side.backend.telemetry;
            let usage = telemetry.team_usage(&self.share.name, &self.model);
            let team = Arc::new(CallTeam { share: self.share.clone(), usage, refusal: OnceLock::new() });
            let slot = SharedSlot::default();
            let outcome = tokio::select! {
                biased;
                outcome = self.run_on(&side, &team, slot.clone()) => outcome,
                () = wait_for_better_side(&split, &side, slot) => continue,
            };
            if !is_fault_of_side(&outcome) {
                split.record_answer(&side);
            } else if split.give_up_on(&side) {
                continue;
            }
            match team.refusal.get() {
                Some(&refusal) => telemetry.record_refusal(&self.share.name, &self.model, refusal),
                None => team.usage.record_request(),
            }
            return outcome;
        }
    }

    async fn run_on(&self, side: &Side, team: &Arc<CallTeam>, slot: SharedSlot) -> Result<Response, ApiError> {
        let backend = &side.backend;
        if backend.settings().state == BackendState::Suspended {
            let _ = team.refusal.set(Refusal::Suspended);
            return Err(ApiError::unavailable("the model is suspended (spec.suspend)"));
        }
        let _memory = reserve_memory(backend, &self.share.name, &self.request)
            .inspect_err(|_| _ = team.refusal.set(Refusal::QueueFull))?;
        let mut open = self.open.clone();
        open.add(backend.open_calls.enter());

        let inspection = Inspection { model: Some(side.model.clone()), ..self.inspection.clone() };
        let call = Call::new(self.gateway, backend, self.request_for(side, team), inspection);
        let response = call.sharing_slot(slot).run(open).await?;
        // The gateway has accepted the caller's key, so this is not the caller's to mend.
        if response.status() == StatusCode::UNAUTHORIZED && !self.share.name.is_empty() {
            backend.telemetry.record_failure(FailureReason::EnginesFailed);
            let message = "the model's engines refuse the key that the gateway sends them (engineKeySecretRef)";
            return Err(ApiError::status(StatusCode::BAD_GATEWAY, message));
        }
        Ok(response)
    }

    fn request_for(&self, side: &Side, team: &Arc<CallTeam>) -> BufferedRequest {
        let mut request = with_model_of_side(self.request.clone(), &self.inspection, side);
        if let Some(layout) = &self.inspection.layout
            && !self.share.name.is_empty()
        {
            let settings = side.backend.settings();
            let secret = settings.hand_over_key.as_ref().map_or(&[][..], |key| key.as_bytes());
            request.edits.salt_for_team(layout, &self.request.body, &self.share.name, secret);
        }
        request.team = Some(team.clone());
        request
    }
}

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

async fn wait_for_better_side(split: &Split<'_>, side: &Side, slot: SharedSlot) {
    if !split.has_several_sides() {
        return pending().await;
    }
    loop {
        sleep(POLL_INTERVAL).await;
        if slot.is_empty() && split.has_better_than(side) {
            return;
        }
    }
}

/// Whether another side might answer where this one did not.
fn is_fault_of_side(outcome: &Result<Response, ApiError>) -> bool {
    match outcome {
        Ok(response) => is_server_fault(response.status(), response.headers()),
        Err(error) => error.is_server_fault(),
    }
}
