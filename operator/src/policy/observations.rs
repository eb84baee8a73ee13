//! What the policy remembers of one resource's load.

use std::{collections::VecDeque, time::Duration};

/// The pods at one instant. Those that are starting or terminating have no part in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The total over the reporting pods, and what the gateways hold.
    pub requests: u64,
    /// Whether any request has been open since the sample before. A short one can come and go between two.
    pub active: bool,
    pub reporting_pods: u32,
    /// Pods that take traffic and do not say how much.
    pub silent_pods: u32,
    /// Pods that have just begun to take traffic, whose first reading is on its way.
    pub pending_pods: u32,
    /// Gateways that take traffic and do not say what they hold.
    pub silent_gateways: u32,
}

impl Sample {
    /// What shrinking must leave room for.
    fn demand(self) -> u64 {
        self.requests.max(self.active.into())
    }
}

#[derive(Debug, Default)]
pub struct Observations {
    latest: Sample,
    /// Totals that no later one has reached, so highest first, each with the time that it ended.
    peaks: VecDeque<(u64, Duration)>,
    /// `peaks` and `latest` account for every moment from this one on.
    known_since: Option<Duration>,
}

impl Observations {
    /// A sample holds until the next one. What is older than `keep` is forgotten.
    pub fn record(&mut self, sample: Sample, keep: Duration, now: Duration) {
        let ended = std::mem::replace(&mut self.latest, sample).demand();
        while self.peaks.pop_back_if(|(requests, _)| *requests <= ended).is_some() {}
        self.peaks.push_back((ended, now));

        let horizon = now.saturating_sub(keep);
        while self.peaks.pop_front_if(|(_, until)| *until <= horizon).is_some() {}
        let known = sample.reporting_pods > 0 && sample.silent_pods == 0 && sample.silent_gateways == 0;
        self.known_since = known.then(|| self.known_since.unwrap_or(now).max(horizon));
    }

    pub fn latest(&self) -> Sample {
        self.latest
    }

    /// The highest total of the last `window`, or `None` if any of that time went unobserved.
    pub fn peak(&self, window: Duration, now: Duration) -> Option<u64> {
        let start = now.checked_sub(window)?;
        if self.known_since? > start || self.latest.pending_pods > 0 {
            return None;
        }
        let earlier = self.peaks.iter().find(|(_, until)| *until > start).map_or(0, |(requests, _)| *requests);
        Some(earlier.max(self.latest.demand()))
    }
}
