//! Notices that this process has stood still, by the gap in the reads of `/load`. A gateway makes ten a second.
//!
//! The gateway may have taken its replies elsewhere meanwhile, and its requests to hand them over then wait in the
//! sockets. A runner that went straight on would count tokens, and even write records, that another engine has too.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A gateway gives an engine up after 2 s.
const LONG_GAP: Duration = Duration::from_millis(1500);
/// For the server to read the requests that wait.
const CATCH_UP_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct PollWatch(Mutex<State>);

#[derive(Default)]
struct State {
    /// `None` before the first poll, and once the gap since the last has been noticed.
    last_poll: Option<Instant>,
    caught_up_at: Option<Instant>,
}

impl PollWatch {
    pub fn record_poll(&self, now: Instant) {
        let mut state = self.0.lock();
        state.notice_gap(now);
        state.last_poll = Some(now);
    }

    /// How long to wait before tokens are counted again, if there has been a long gap since the last call.
    pub fn time_to_catch_up(&self, now: Instant) -> Option<Duration> {
        let mut state = self.0.lock();
        state.notice_gap(now);
        Some(state.caught_up_at.take()?.saturating_duration_since(now))
    }
}

impl State {
    fn notice_gap(&mut self, now: Instant) {
        if self.last_poll.take_if(|polled_at| now - *polled_at >= LONG_GAP).is_some() {
            self.caught_up_at = Some(now + CATCH_UP_TIME);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runner_waits_once_for_each_long_gap_whoever_notices_it_first() {
        let start = Instant::now();
        let at = |milliseconds| start + Duration::from_millis(milliseconds);
        let watch = PollWatch::default();
        let wait_at = |milliseconds| watch.time_to_catch_up(at(milliseconds)).map(|wait| wait.as_millis());
        assert_eq!(wait_at(9000), None);
        watch.record_poll(at(10_000));
        assert_eq!([wait_at(11_400), wait_at(13_000), wait_at(13_001), wait_at(20_000)], [None, Some(500), None, None]);

        watch.record_poll(at(21_000));
        watch.record_poll(at(24_000));
        assert_eq!([wait_at(24_100), wait_at(24_101)], [Some(400), None]);
    }
}
