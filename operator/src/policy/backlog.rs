//! Tells the requests that have piled up while pods start from the demand that will last.
//!
//! At 5 requests a second that take 4 s each, 20 are in flight. Without pods there are 300 after a minute, and the
//! demand is still 20: those that came within the last 4 s. The rest would have ended by now, had they been served.

use std::{collections::VecDeque, time::Duration};

use super::{Progress, Sample};

/// For a resource that has served nothing yet, and for pods that do not count what they finish.
pub const ASSUMED_SERVICE_SECONDS: f64 = 10.0;
const LONGEST_SERVICE_SECONDS: f64 = 120.0;
/// The service time is a mean over about this many of the latest requests.
const REMEMBERED_REQUESTS: f64 = 500.0;

#[derive(Clone, Copy, Debug)]
struct Point {
    at: Duration,
    requests: f64,
    finished_so_far: f64,
}

#[derive(Debug, Default)]
pub struct Backlog {
    served_seconds: f64,
    served_requests: f64,
    /// From one service time ago on.
    recent: VecDeque<Point>,
    /// The last moment at which a pod was starting, for as long as the pile has not been worked off.
    catching_up: Option<Duration>,
}

impl Backlog {
    /// How long a request takes once it has a slot. The assumed time counts as one request.
    pub fn service_seconds(&self) -> f64 {
        ((self.served_seconds + ASSUMED_SERVICE_SECONDS) / (self.served_requests + 1.0)).min(LONGEST_SERVICE_SECONDS)
    }

    /// Returns how many of the sample's requests are overdue. `served_seconds` is the time that slots were filled.
    pub fn record(&mut self, sample: Sample, progress: &Progress, served_seconds: f64, now: Duration) -> f64 {
        let kept = (-progress.finished / REMEMBERED_REQUESTS).exp();
        self.served_seconds = self.served_seconds * kept + served_seconds;
        self.served_requests = self.served_requests * kept + progress.finished;

        let finished_so_far = self.recent.back().map_or(0.0, |last| last.finished_so_far) + progress.finished;
        let point = Point { at: now, requests: sample.requests as f64, finished_so_far };
        self.recent.push_back(point);
        let service = Duration::from_secs_f64(self.service_seconds());
        while self.recent.get(1).is_some_and(|next| next.at + service <= now) {
            self.recent.pop_front();
        }
        let then = self.recent.front().copied().filter(|then| then.at + service <= now);
        let overdue = then.map_or(0.0, |then| then.requests - (finished_so_far - then.finished_so_far));

        // A pile that stays when no pod is on its way is demand: clients who each wait for their last reply.
        let is_shrinking = then.is_some_and(|then| point.requests < then.requests);
        self.catching_up = match self.catching_up {
            _ if sample.starting_pods + sample.pending_pods > 0 => Some(now),
            since => since.filter(|&since| overdue > 0.0 && (is_shrinking || now < since + service)),
        };
        if self.catching_up.is_some() { overdue.clamp(0.0, point.requests) } else { 0.0 }
    }
}
