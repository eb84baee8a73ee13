//! What a call makes of an attempt that has ended without the whole reply.
//!
//! | The attempt's error | Counts towards `MAX_ATTEMPTS` | The call avoids that engine afterwards |
//! |---|---|---|
//! | Handed over | No | No: the engine is leaving |
//! | Unreachable, or a 503 for a reply that is being resumed | No: it cannot have harmed the engine | Yes |
//! | Declined, engine failed, not resumed, or broken with nothing to resume | Yes | Yes |
//! | Unresponsive, went silent, or broken and to be resumed | Yes | No: the engine may be back before another has room |
//! | Unresponsive, with no other engine for the whole queue timeout | It ends the call | |

use std::time::Duration;

use axum::http::StatusCode;
use inflight_serving::ApiError;

use super::{
    Call,
    attempt::{AttemptError, MAX_ATTEMPTS},
    progress::Progress,
    reply::broke_off,
};
use crate::{
    backend::{EngineId, Unresponsive},
    telemetry::{FailureReason, HandOverCause},
};

/// How long an engine may be silent, for a call that has left a silent one before. The call itself may be what keeps
/// its engines busy, and each move makes the calls beside it lose their work too.
pub(super) const SILENCE_AFTER_A_MOVE: Duration = Duration::from_secs(30);

impl Call {
    /// An error ends the call.
    pub(super) fn prepare_next_attempt(&mut self, engine: EngineId, error: AttemptError) -> Result<(), ApiError> {
        if !matches!(error, AttemptError::HandedOver | AttemptError::NotResumed(_)) {
            // It gets no more calls until it has answered another poll.
            self.backend.queue.update_balancer(|balancer| balancer.record_failure(engine));
        }
        drop(self.slot.take());
        self.routing.has_been_sent = true;

        self.resume_or_start_again(&error)?;
        self.count_attempt(engine, &error)?;
        if self.num_failed_attempts == MAX_ATTEMPTS {
            return Err(self.out_of_attempts(&error));
        }
        // Refusals that count as no attempt could otherwise go on for ever.
        if let Progress::BetweenEngines { since, .. } = self.progress
            && since.elapsed() > self.backend.settings().queue_timeout
        {
            return Err(self.time_out("no engine had room"));
        }
        if !self.progress.is_between_engines() && !matches!(error, AttemptError::HandedOver) {
            self.backend.telemetry.record_retry();
        }
        Ok(())
    }

    /// Whether an engine's refusal would be the call's last attempt, and so is for the client to read.
    pub(super) fn is_on_last_attempt(&self) -> bool {
        !self.progress.is_between_engines() && self.has_one_attempt_left()
    }

    pub(super) fn has_one_attempt_left(&self) -> bool {
        self.num_failed_attempts + 1 == MAX_ATTEMPTS
    }

    fn resume_or_start_again(&mut self, error: &AttemptError) -> Result<(), ApiError> {
        let cause = match error {
            AttemptError::HandedOver => HandOverCause::Leaving,
            AttemptError::WentSilent | AttemptError::Unresponsive(_) => HandOverCause::Silent,
            AttemptError::EngineFailed | AttemptError::Declined(_) => HandOverCause::Failed,
            _ => HandOverCause::Broken,
        };
        if self.progress.leave_engine(cause, self.is_streaming) {
            self.position.move_to_front();
            self.queue_time_left = self.backend.settings().queue_timeout;
        }
        if self.is_streaming && !self.progress.is_between_engines() {
            return Err(broke_off());
        }
        if !self.is_streaming && matches!(error, AttemptError::NotResumed(_)) {
            self.progress = Progress::Nothing;
        }
        Ok(())
    }

    /// By the table above.
    fn count_attempt(&mut self, engine: EngineId, error: &AttemptError) -> Result<(), ApiError> {
        let is_resuming = self.progress.is_between_engines();
        match error {
            AttemptError::HandedOver => {}
            AttemptError::Unreachable => self.routing.avoid_engine(engine),
            AttemptError::Declined(reply) if is_resuming && reply.status == StatusCode::SERVICE_UNAVAILABLE => {
                self.routing.avoid_engine(engine);
            }
            AttemptError::BrokenReply if is_resuming => self.num_failed_attempts += 1,
            AttemptError::BrokenReply
            | AttemptError::Declined(_)
            | AttemptError::EngineFailed
            | AttemptError::NotResumed(_) => {
                self.num_failed_attempts += 1;
                self.routing.avoid_engine(engine);
            }
            AttemptError::WentSilent | AttemptError::Unresponsive(Unresponsive { has_other_engine: true }) => {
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
        self.count_failed_call(FailureReason::EnginesFailed);
        let message = match last_error {
            AttemptError::NotResumed(status) => format!("the engine was lost, and the next would not go on: {status}"),
            _ if self.is_streaming => format!("{MAX_ATTEMPTS} engines broke off before the reply was complete"),
            _ => format!("{MAX_ATTEMPTS} engines broke off before they replied"),
        };
        ApiError::status(StatusCode::BAD_GATEWAY, message).because("engines broke off before they replied")
    }
}
