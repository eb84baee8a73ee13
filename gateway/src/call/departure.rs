//! Takes a reply from an engine that is leaving or silent.
//!
//! The slot on the next engine comes first, so that a reply with nowhere to go stays where it is.

use std::{
    future::pending,
    time::{Duration, Instant},
};

use tokio::time::timeout;

use super::{Call, attempt::AttemptError, frames::FramedReply, progress::Progress, retry::SILENCE_AFTER_A_MOVE};
use crate::backend::{RoutingRequest, Unresponsive};

/// An engine stops a reply between two steps. If its step takes longer, the reply goes on without that token.
const LAST_STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// Room for the journal of that step. A reply that has been stopped must not then lose its journal.
const LAST_STEP_BYTES: usize = 16 << 10;

impl Call {
    /// If it finds room, the reply's frames end with `HandedOver` soon after.
    pub(super) async fn hand_over_if_room(&mut self, reply: &mut FramedReply) -> Result<(), AttemptError> {
        if let Some(agreed_at) = reply.hand_over_agreed_at {
            return if agreed_at.elapsed() < LAST_STEP_TIMEOUT { Ok(()) } else { Err(AttemptError::HandedOver) };
        }
        let Progress::OnEngine(journal) = &mut self.progress else { return Ok(()) };
        // The next engine would refuse a key that has been removed since the call began.
        if self.gateway.keys.identify(&self.request.head.headers).is_none() || journal.reserve(LAST_STEP_BYTES).is_err()
        {
            return Ok(());
        }
        // Even for a reply with no token yet, since it may get one before the engine stops.
        let routing = RoutingRequest { required_fingerprints: Some(journal.fingerprints), ..self.routing.clone() };
        let Some(slot) = self.backend.queue.try_assign(&routing) else { return Ok(()) };
        if slot.decision.engine != reply.decision.engine && reply.ask_to_hand_over(&self.gateway).await {
            reply.hand_over_agreed_at = Some(Instant::now());
            self.next_slot = Some(slot);
        }
        Ok(())
    }

    /// Holds the call, which so counts as load, until another engine has room. Returns `Ok` if its own wakes first.
    pub(super) async fn leave_unless_heard(&mut self, reply: &mut FramedReply) -> Result<(), AttemptError> {
        let required_fingerprints = self.progress.required_fingerprints(self.is_streaming);
        if self.is_streaming && required_fingerprints.is_none() {
            // The stream cannot move, so it keeps waiting.
            return Ok(());
        }
        let engine = reply.decision.engine;
        self.backend.queue.update_balancer(|balancer| balancer.record_failure(engine));
        // Leaving would end the call, and an engine that is only short of CPU will wake.
        if self.has_one_attempt_left()
            && let Ok(heard) = timeout(SILENCE_AFTER_A_MOVE, reply.wait_until_heard()).await
        {
            return heard;
        }
        if self.next_slot.is_none() {
            let mut position = self.position;
            if required_fingerprints.is_some() {
                position.move_to_front();
            }
            let routing = RoutingRequest { required_fingerprints, has_been_sent: true, ..self.routing.clone() };
            let entry = self.backend.queue.enqueue(&self.team_share(), position, routing);
            let waiting = timeout(self.backend.settings().queue_timeout, async { entry?.wait_for_slot().await });
            let must_start_again = async {
                match required_fingerprints {
                    Some(required) if !self.is_streaming => self.backend.wait_until_only_other_models(required).await,
                    _ => pending().await,
                }
            };
            let slot = tokio::select! {
                biased;
                heard = reply.wait_until_heard() => return heard,
                slot = waiting => slot,
                () = must_start_again => {
                    // After the next poll it is held again, for any engine.
                    self.progress = Progress::Nothing;
                    return Ok(());
                }
            };
            match slot {
                Ok(Some(slot)) if slot.decision.engine == engine => return Ok(()),
                Ok(Some(slot)) => self.next_slot = Some(slot),
                _ => return Err(AttemptError::Unresponsive(Unresponsive { has_other_engine: false })),
            }
        }
        reply.abandon(&self.gateway);
        Err(AttemptError::WentSilent)
    }
}
