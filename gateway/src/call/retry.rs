//! What a call makes of an attempt that failed.
//!
//! | The attempt's error | Is one of its attempts | It avoids that engine from then on |
//! |---|---|---|
//! | Unreachable, or a 503 for a reply that is being resumed | No: it cannot have harmed the engine | Yes |
//! | Broken reply, before it has a journal to resume from | Yes | Yes |
//! | Declined, engine failed, or not resumed | Yes | Yes |
//! | Unresponsive, lost, or a broken reply that can be resumed | Yes | No: the engine may be back before another has room |
//! | Handed over | No | No: the engine is leaving |

use std::time::Duration;

use axum::http::StatusCode;
use inflight_serving::ApiError;

use super::{
    Call,
    attempt::{AttemptError, MAX_ATTEMPTS},
    journal::Journal,
    reply::broke_off,
};
use crate::{
    backend::{EngineId, Unresponsive},
    telemetry::{FailureReason, HandOverCause},
};

/// How long an engine may be silent, for a call that has left a silent one before. The call itself may be what keeps
/// its engines busy, and each move makes the calls beside it lose their work too.
const SILENCE_AFTER_A_MOVE: Duration = Duration::from_secs(30);

impl Call {
    /// Makes the call ready for its next attempt. An error ends it.
    pub(super) fn record_failure(&mut self, engine: EngineId, error: &AttemptError) -> Result<(), ApiError> {
        if !matches!(error, AttemptError::HandedOver) {
            // It gets no more calls until it has answered another poll.
            self.backend.queue.update_balancer(|balancer| balancer.record_failure(engine));
        }
        drop(self.slot.take());
        self.routing.has_been_sent = true;

        self.journal = self.journal.take().and_then(Journal::rewound);
        // An unstreamed call can still start again, on any engine.
        let is_worth_keeping = |journal: &Journal| journal.has_tokens && !matches!(error, AttemptError::NotResumed(_));
        match &self.journal {
            Some(journal) if self.is_streaming || is_worth_keeping(journal) => self.prepare_to_resume(error),
            _ if self.is_streaming => return Err(broke_off()),
            _ => self.start_again(),
        }

        self.count_failure(engine, error)?;
        if self.num_failed_attempts == MAX_ATTEMPTS {
            return Err(self.out_of_attempts(error));
        }
        if self.journal.is_none() && !matches!(error, AttemptError::HandedOver) {
            self.gateway.telemetry.record_retry();
        }
        Ok(())
    }

    pub(super) fn start_again(&mut self) {
        self.journal = None;
        self.routing.resumes = None;
        self.hand_over_cause = None;
    }

    fn prepare_to_resume(&mut self, error: &AttemptError) {
        if self.hand_over_cause.is_some() {
            // No engine has taken the reply since it left the last one.
            return;
        }
        self.hand_over_cause = Some(match error {
            AttemptError::HandedOver => HandOverCause::Leaving,
            AttemptError::Lost | AttemptError::Unresponsive(_) => HandOverCause::Silent,
            AttemptError::EngineFailed | AttemptError::Declined(_) => HandOverCause::Failed,
            _ => HandOverCause::Broken,
        });
        self.routing.resumes = self.journal.as_ref().map(|journal| journal.fingerprints);
        self.position.move_to_front();
        self.queue_time_left = self.backend.settings.queue_timeout;
    }

    /// By the table above.
    fn count_failure(&mut self, engine: EngineId, error: &AttemptError) -> Result<(), ApiError> {
        let is_resuming = self.journal.is_some();
        match error {
            AttemptError::HandedOver => {}
            AttemptError::Unreachable => self.routing.record_failure(engine),
            AttemptError::Declined(reply) if is_resuming && reply.status == StatusCode::SERVICE_UNAVAILABLE => {
                self.routing.record_failure(engine);
            }
            AttemptError::BrokenReply if is_resuming => self.num_failed_attempts += 1,
            AttemptError::Lost => self.num_failed_attempts += 1,
            AttemptError::BrokenReply
            | AttemptError::Declined(_)
            | AttemptError::EngineFailed
            | AttemptError::NotResumed(_) => {
                self.num_failed_attempts += 1;
                self.routing.record_failure(engine);
            }
            AttemptError::Unresponsive(Unresponsive { has_other_engine: true }) => {
                self.num_failed_attempts += 1;
                self.silence_limits.with_other_engine = SILENCE_AFTER_A_MOVE;
            }
            AttemptError::Unresponsive(Unresponsive { has_other_engine: false }) => {
                return Err(self.time_out("the only engine has not answered"));
            }
        }
        Ok(())
    }

    fn out_of_attempts(&self, last_error: &AttemptError) -> ApiError {
        self.record_loss(FailureReason::EnginesFailed);
        let message = match last_error {
            AttemptError::NotResumed(status) => format!("the engine was lost, and the next would not go on: {status}"),
            _ if self.is_streaming => format!("{MAX_ATTEMPTS} engines broke off before the reply was complete"),
            _ => format!("{MAX_ATTEMPTS} engines broke off before they replied"),
        };
        ApiError::status(StatusCode::BAD_GATEWAY, message).because("engines broke off before they replied")
    }

    /// Whether an engine's refusal would be the call's last attempt, and so is for the client to read.
    pub(super) fn is_on_last_attempt(&self) -> bool {
        self.journal.is_none() && self.num_failed_attempts + 1 == MAX_ATTEMPTS
    }
}
