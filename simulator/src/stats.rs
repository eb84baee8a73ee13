//! What a run counts: how long requests waited, and how many devices were in use.

use std::time::Duration;

use inflight_policy::POLL_INTERVAL;

/// Of the requests that arrived after the warm-up.
pub struct RequestStats {
    late: Duration,
    warm_up: Duration,
    requests: usize,
    late_requests: usize,
    times_to_first_token: Vec<Duration>,
}

impl RequestStats {
    pub fn new(late: Duration, warm_up: Duration) -> Self {
        Self { late, warm_up, requests: 0, late_requests: 0, times_to_first_token: Vec::new() }
    }

    pub fn record_arrival(&mut self, arrival: Duration) {
        if arrival >= self.warm_up {
            self.requests += 1;
        }
    }

    /// A request's waits for a slot add up, so a stream that stalls after a hand-over is late too, and only once.
    pub fn record_wait(&mut self, arrival: Duration, total_before: Duration, total: Duration) {
        if arrival >= self.warm_up && total_before <= self.late && total > self.late {
            self.late_requests += 1;
        }
    }

    pub fn record_first_token(&mut self, arrival: Duration, after: Duration) {
        if arrival >= self.warm_up {
            self.times_to_first_token.push(after);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.requests += other.requests;
        self.late_requests += other.late_requests;
        self.times_to_first_token.extend(&other.times_to_first_token);
    }

    pub fn requests(&self) -> usize {
        self.requests
    }

    pub fn awaits_first_token(&self) -> bool {
        self.times_to_first_token.len() < self.requests
    }

    pub fn late_fraction(&self) -> f64 {
        self.late_requests as f64 / self.requests.max(1) as f64
    }

    /// `None` if there were no requests, or too many never had a token.
    pub fn p95_time_to_first_token_ms(&mut self) -> Option<f64> {
        self.times_to_first_token.sort_unstable();
        let index = (self.requests * 95).div_ceil(100).checked_sub(1)?;
        Some(self.times_to_first_token.get(index)?.as_micros() as f64 / 1e3)
    }
}

/// A count of pods, taken once in each [`POLL_INTERVAL`].
#[derive(Clone, Copy, Default)]
pub struct Usage {
    sum: usize,
    ticks: usize,
    peak: usize,
}

impl Usage {
    pub fn record(&mut self, pods: usize) {
        self.sum += pods;
        self.ticks += 1;
        self.peak = self.peak.max(pods);
    }

    pub fn mean(self) -> f64 {
        self.sum as f64 / self.ticks as f64
    }

    pub fn peak(self) -> usize {
        self.peak
    }

    pub fn seconds(self) -> f64 {
        self.sum as f64 * POLL_INTERVAL.as_secs_f64()
    }
}
