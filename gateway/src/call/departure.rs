//! Takes a reply from an engine that is leaving or silent.
//!
//! The slot on the next engine comes first, so that a reply with nowhere to go stays where it is.

use tokio::time::timeout;

use super::{Call, attempt::AttemptError, frames::FramedReply};
use crate::backend::{RoutingRequest, Unresponsive};

impl Call {
    /// If it finds room, the reply's frames end with `HandedOver` soon after.
    pub(super) async fn hand_over_if_room(&mut self, reply: &mut FramedReply) {
        let Some(journal) = self.progress.journal() else { return };
        // The next engine would refuse a key that has been removed since the call began.
        if self.next_slot.is_some() || !self.gateway.api_keys.admit(&self.request.head.headers) {
            return;
        }
        // Even for a reply with no token yet, since it may get one before the engine stops.
        let routing = RoutingRequest { required_fingerprints: Some(journal.fingerprints), ..self.routing.clone() };
        let Some(slot) = self.backend.queue.try_assign(&routing) else { return };
        if slot.decision.engine != reply.decision.engine && reply.ask_to_hand_over(&self.gateway).await {
            self.next_slot = Some(slot);
        }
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
        if self.next_slot.is_none() {
            let mut position = self.position;
            if required_fingerprints.is_some() {
                position.move_to_front();
            }
            let routing = RoutingRequest { required_fingerprints, has_been_sent: true, ..self.routing.clone() };
            let entry = self.backend.queue.enqueue(position, routing);
            let waiting = timeout(self.backend.settings.queue_timeout, async { entry?.wait_for_slot().await });
            let slot = tokio::select! {
                biased;
                heard = reply.wait_until_heard() => return heard,
                slot = waiting => slot,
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
