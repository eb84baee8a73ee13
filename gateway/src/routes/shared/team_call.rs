//! Makes a team's call on the best side of its route. Until the reply begins, it may move to another.

use std::{future::pending, sync::Arc};

use axum::response::Response;
use inflight_protocol::shared_gateway::BackendState;
use inflight_serving::ApiError;
use tokio::time::sleep;

use crate::{
    Gateway,
    backend::{POLL_INTERVAL, TeamShare},
    call::{BufferedRequest, Call, CallTeam, Inspection, OpenCounts, SharedSlot, is_server_fault},
    memory::Reservation,
    shared::{Side, Split},
    telemetry::{FailureReason, Refusal},
};

/// For the calls whose replies have not begun. It leaves an eighth of the bodies' budget to those that are arriving.
const MAX_WAITING_BYTES: usize = 448 << 20;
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
            let Some(outcome) = self.run_on(&side, &split).await else { continue };
            if !is_fault_of_side(&outcome) {
                split.record_answer(&side);
                return outcome;
            }
            if !split.give_up_on(&side) {
                return outcome;
            }
        }
    }

    /// `None` if it was still held when another side became the better one.
    async fn run_on(&self, side: &Side, split: &Split<'_>) -> Option<Result<Response, ApiError>> {
        let _memory = match self.admit_to(side) {
            Ok(memory) => memory,
            Err(error) => return Some(Err(error)),
        };
        let call = self.call_on(side);
        let slot = call.slot();
        let mut open = self.open.clone();
        open.add(side.backend.open_calls.enter());
        tokio::select! {
            biased;
            outcome = call.run(open) => Some(outcome),
            () = wait_for_better_side(split, side, slot) => None,
        }
    }

    fn admit_to(&self, side: &Side) -> Result<Reservation, ApiError> {
        let backend = &side.backend;
        let count = |refusal| backend.telemetry.record_refusal(&self.share.name, &self.model, refusal);
        if backend.settings().state == BackendState::Suspended {
            count(Refusal::Suspended);
            return Err(ApiError::unavailable("the model is suspended (spec.suspend)"));
        }
        let mut memory = Reservation::empty(&backend.memory.waiting_calls.part(&self.share.name));
        if !memory.try_resize(self.request.body.len() + CALL_BYTES, MAX_WAITING_BYTES) {
            count(Refusal::QueueFull);
            backend.telemetry.record_failure(FailureReason::QueueFull);
            return Err(ApiError::unavailable(
                "the requests that wait for this model have used up their share of memory",
            ));
        }
        Ok(memory)
    }

    fn call_on(&self, side: &Side) -> Call {
        let team = &self.share.name;
        let mut request = with_model_of_side(self.request.clone(), &self.inspection, side);
        if let Some(layout) = &self.inspection.layout
            && !team.is_empty()
        {
            let settings = side.backend.settings();
            let secret = settings.hand_over_key.as_ref().map_or(&[][..], |key| key.as_bytes());
            request.edits.salt_for_team(layout, &self.request.body, team, secret);
        }
        let usage = side.backend.telemetry.team_usage(team, &self.model);
        request.team = Some(Arc::new(CallTeam { share: self.share.clone(), model: self.model.clone(), usage }));
        let inspection = Inspection { model: Some(side.model.clone()), ..self.inspection.clone() };
        Call::new(self.gateway, &side.backend, request, inspection)
    }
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
