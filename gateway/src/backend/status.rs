//! Whether the replies that an engine is writing should stay on it. No I/O, and no clock.

use std::time::{Duration, Instant};

use inflight_protocol::Load;
use inflight_serving::LoadError;

/// An engine answers `/load` however long its step takes, so one that is only busy is never silent this long.
const LOST_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EngineStatus {
    /// This includes a draining one, until `gateway.handOverAfterSeconds` has passed.
    Serving,
    /// It has been draining, or not ready, for `gateway.handOverAfterSeconds`.
    Leaving,
    /// Neither its polls nor any of its replies have given a sign of life.
    Lost,
}

pub struct StatusTracker {
    answered_at: Instant,
    /// In a row.
    num_unanswered_polls: u32,
    leaving_since: Option<Instant>,
}

/// What is known of an engine beside its poll's reply.
#[derive(Clone, Copy)]
pub struct Observations {
    /// By its EndpointSlice, which says so seconds before the engine gets its SIGTERM.
    pub is_ready: bool,
    /// Of any of its replies.
    pub last_read_at: Instant,
}

impl StatusTracker {
    pub fn new(now: Instant) -> Self {
        Self { answered_at: now, num_unanswered_polls: 0, leaving_since: None }
    }

    pub fn after_poll(
        &mut self,
        reply: &Result<Load, LoadError>,
        observed: Observations,
        hand_over_after: Duration,
        now: Instant,
    ) -> EngineStatus {
        if matches!(reply, Err(LoadError::Timeout | LoadError::Refused | LoadError::Dropped)) {
            self.num_unanswered_polls = self.num_unanswered_polls.saturating_add(1);
        } else {
            self.num_unanswered_polls = 0;
            self.answered_at = now;
        }
        if !observed.is_ready || reply.as_ref().is_ok_and(|load| load.draining) {
            self.leaving_since.get_or_insert(now);
        } else if reply.is_ok() {
            self.leaving_since = None;
        }

        // One poll proves nothing, however long it took: the gateway itself may have stood still.
        let silence = now - self.answered_at.max(observed.last_read_at);
        if self.num_unanswered_polls > 1 && silence >= LOST_AFTER {
            EngineStatus::Lost
        } else if self.leaving_since.is_some_and(|since| now - since >= hand_over_after) {
            EngineStatus::Leaving
        } else {
            EngineStatus::Serving
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{EngineStatus::*, *};

    const MALFORMED: Result<Load, LoadError> = Err(LoadError::Malformed);
    const TIMEOUT: Result<Load, LoadError> = Err(LoadError::Timeout);

    /// Each poll is the millisecond at which it ended, its reply, and whether the engine was ready.
    fn statuses(last_read_ms: u64, polls: &[(u64, Result<Load, LoadError>, bool)]) -> Vec<EngineStatus> {
        let start = Instant::now();
        let at = |milliseconds| start + Duration::from_millis(milliseconds);
        let mut tracker = StatusTracker::new(start);
        let mut statuses = Vec::new();
        for (ended, reply, is_ready) in polls {
            let observed = Observations { is_ready: *is_ready, last_read_at: at(last_read_ms.min(*ended)) };
            statuses.push(tracker.after_poll(reply, observed, Duration::from_secs(5), at(*ended)));
        }
        statuses
    }

    fn load(draining: bool) -> Result<Load, LoadError> {
        Ok(Load { draining, ..Load::default() })
    }

    #[test]
    fn an_engine_is_lost_after_two_seconds_without_a_poll_or_a_frame() {
        let polls = [(1100, TIMEOUT, true), (2200, TIMEOUT, true), (3300, TIMEOUT, true), (3400, load(false), true)];
        assert_eq!(statuses(0, &polls), [Serving, Lost, Lost, Serving]);
        assert_eq!(statuses(1000, &polls), [Serving, Serving, Lost, Serving]);
        let refused = [1800, 1900, 2000].map(|ended| (ended, Err(LoadError::Refused), true));
        assert_eq!(statuses(0, &refused), [Serving, Serving, Lost]);
    }

    #[test]
    fn a_long_step_or_a_stall_of_the_gateway_loses_no_engine() {
        let polls = [(30_000, load(false), true), (60_000, MALFORMED, true), (90_000, TIMEOUT, true)];
        assert_eq!(statuses(0, &polls), [Serving; 3]);
    }

    #[test]
    fn leaving_counts_from_the_first_sign_of_it_and_ends_if_the_engine_comes_back() {
        let polls = [
            (1000, load(false), false),
            (5900, load(true), true),
            (6000, load(true), true),
            (6100, TIMEOUT, true),
            (6200, load(false), true),
            (6300, load(true), true),
        ];
        assert_eq!(statuses(0, &polls), [Serving, Serving, Leaving, Leaving, Serving, Serving]);
    }
}
