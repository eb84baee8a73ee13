//! Calls that last less than the time between two samples, as embeddings do.
//!
//! A sample of those says nothing about the next one: a pod that is idle nine tenths of the time can show eight calls.
//! So their total is the exact mean of the last moments, which the pods' own integrals give.

use std::{collections::VecDeque, time::Duration};

use crate::{
    inputs::{Progress, Sample},
    timing::POLL_INTERVAL,
};

const WINDOW: Duration = Duration::from_secs(2);
/// Fewer do not show how long a call lasts.
const MIN_FINISHED: f64 = 10.0;

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    at: Duration,
    request_seconds: f64,
    finished: f64,
}

#[derive(Debug, Default)]
pub struct ShortCalls {
    /// The oldest is the last from before the window.
    history: VecDeque<Totals>,
}

impl ShortCalls {
    /// Returns the sample to scale on. A burst makes calls wait, so they are no longer short, and it counts in full.
    pub fn record(&mut self, sample: Sample, progress: &Progress, now: Duration) -> Sample {
        let previous = self.history.back().copied().unwrap_or_default();
        let latest = Totals {
            at: now,
            request_seconds: previous.request_seconds + progress.request_seconds,
            finished: previous.finished + progress.finished,
        };
        self.history.push_back(latest);
        while self.history.get(1).is_some_and(|second| second.at + WINDOW <= now) {
            self.history.pop_front();
        }

        let oldest = self.history[0];
        let request_seconds = latest.request_seconds - oldest.request_seconds;
        let finished = latest.finished - oldest.finished;
        let are_short = finished >= MIN_FINISHED && request_seconds / finished < POLL_INTERVAL.as_secs_f64();
        if !are_short || now - oldest.at < WINDOW {
            return sample;
        }
        let requests = (request_seconds / (now - oldest.at).as_secs_f64()).ceil() as u64;
        Sample { requests, waiting: sample.waiting.min(requests), ..sample }
    }
}
