//! Makes a team's call on the best side of its route. Until the reply begins, it may move to another.

use std::{
    future::pending,
    sync::{Arc, OnceLock},
};

use axum::response::Response;
use inflight_serving::ApiError;
use tokio::time::sleep;

use super::{
    on_side::{check_engine_key, reserve_memory, with_model_of_side},
    stopped::Stopped,
};
use crate::{
    Gateway,
    backend::{POLL_INTERVAL, TeamShare},
    call::{BufferedRequest, Call, Inspection, OpenCounts, SharedSlot, TeamContext, is_server_fault},
    shared::{Side, Split},
    telemetry::Refusal,
};

pub struct RoutedCall<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub share: TeamShare,
    /// For the metrics.
    pub model: String,
    pub request: BufferedRequest,
    pub inspection: Inspection,
    pub open: OpenCounts,
}

impl RoutedCall<'_> {
    pub async fn run(self, mut split: Split<'_>) -> Result<Response, ApiError> {
        loop {
            let side = split.choose();
            let telemetry = &side.backend.telemetry;
            let usage = telemetry.team_usage(&self.share.name, &self.model);
            let team = Arc::new(TeamContext { share: self.share.clone(), usage, refusal: OnceLock::new() });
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

    async fn run_on(&self, side: &Side, team: &Arc<TeamContext>, slot: SharedSlot) -> Result<Response, ApiError> {
        let backend = &side.backend;
        if let Some(stopped) = Stopped::of(backend) {
            return Err(stopped.refuse(team));
        }
        let _memory = match reserve_memory(backend, &self.share.name, &self.request) {
            Ok(memory) => memory,
            Err(error) => {
                team.note_refusal(Refusal::QueueFull);
                return Err(error);
            }
        };
        let mut open = self.open.clone();
        open.add(backend.open_calls.enter());

        let inspection = Inspection { model: Some(side.model.clone()), ..self.inspection.clone() };
        let call = Call::new(self.gateway, backend, self.request_for(side, team), inspection);
        let response = tokio::select! {
            biased;
            response = call.sharing_slot(slot.clone()).run(open) => response?,
            stopped = Stopped::while_held(backend, slot) => return Err(stopped.refuse(team)),
        };
        check_engine_key(backend, &self.share.name, response)
    }

    fn request_for(&self, side: &Side, team: &Arc<TeamContext>) -> BufferedRequest {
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
