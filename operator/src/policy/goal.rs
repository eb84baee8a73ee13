//! One latency goal, which is pursued by lowering the number of requests that a replica should carry.
//!
//! Latency is judged over windows of time. After a miss the target falls, and the next window shows what that bought:
//! if 62 ms at 8 requests a pod became 60 ms at 4, a pod with one request would take 58, and no fleet can reach 50.

use std::time::Duration;

use super::{Histogram, Sample, Settings};

/// A window closes at the first of these lengths for which it has that many samples.
const WINDOWS: [(Duration, u64); 2] = [(Duration::from_secs(10), 20), (Duration::from_secs(30), 3)];
/// New pods first take the requests that waited for them, which says nothing of how they will cope.
const SETTLING: Duration = Duration::from_secs(3);
/// A miss multiplies the target by the goal's share of the latency, within these bounds.
const CUTS: (f64, f64) = (0.5, 0.8);
/// There is room while the latency is below this share of the goal.
const ROOM: f64 = 0.8;
const RAISE: f64 = 1.25;
/// How long there must be room before a raise. It doubles whenever a raise leads to a miss.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(960));
/// Prompts change, so a goal that was out of reach is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(1800);

/// From the least to the most that a user should hear of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Unmeasured,
    Met,
    /// More pods are being tried.
    Missed,
    AtMaximum,
    /// With what a pod would take for a request that has it to itself.
    Unreachable(Duration),
}

/// A target below the user's, and the 95th percentile that led to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub target: f64,
    pub after: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Miss {
    p95: Duration,
    per_pod: f64,
    limit_before: Option<Limit>,
}

#[derive(Debug, Default)]
struct Window {
    opened: Duration,
    latencies: Histogram,
    /// The integrals of the total and of its square. Their ratio is the total that a request finds around it.
    moments: (f64, f64),
    waiting_seconds: f64,
}

#[derive(Debug)]
pub struct Goal {
    pub goal: Duration,
    pub standing: Standing,
    pub limit: Option<Limit>,
    window: Window,
    pods: u32,
    /// The last moment at which a pod was on its way, or the number of them changed.
    unsettled_at: Option<Duration>,
    /// The miss that more pods are meant to cure.
    miss: Option<Miss>,
    /// Of the last raise, or the last window without room.
    changed_at: Duration,
    was_raised: bool,
    patience: Duration,
}

impl Goal {
    pub fn new(goal: Duration, now: Duration) -> Self {
        Self {
            goal,
            standing: Standing::Unmeasured,
            limit: None,
            window: Window { opened: now, ..Window::default() },
            pods: 0,
            unsettled_at: None,
            miss: None,
            changed_at: now,
            was_raised: false,
            patience: PATIENCE.0,
        }
    }

    /// `latencies` came in the last `elapsed` seconds.
    pub fn record(&mut self, settings: &Settings, sample: Sample, latencies: &Histogram, elapsed: f64, now: Duration) {
        let has_changed = std::mem::replace(&mut self.pods, sample.reporting_pods) != sample.reporting_pods;
        if has_changed || sample.starting_pods + sample.pending_pods > 0 {
            self.unsettled_at = Some(now);
        } else if self.unsettled_at.take_if(|at| now >= *at + SETTLING).is_some() {
            self.window = Window { opened: now, ..Window::default() };
            return;
        }
        let (window, requests) = (&mut self.window, sample.requests as f64);
        window.latencies.merge(latencies);
        window.moments = (window.moments.0 + requests * elapsed, window.moments.1 + requests * requests * elapsed);
        window.waiting_seconds += sample.waiting as f64 * elapsed;
        let count = window.latencies.count();
        if !WINDOWS.iter().any(|&(length, samples)| now >= window.opened + length && count >= samples) {
            return;
        }
        let window = std::mem::replace(window, Window { opened: now, ..Window::default() });
        match window.latencies.p95() {
            Some(p95) if p95 > self.goal => self.missed(settings, sample, &window, p95, now),
            Some(p95) => self.met(settings, p95, now),
            None => {}
        }
    }

    fn met(&mut self, settings: &Settings, p95: Duration, now: Duration) {
        (self.standing, self.miss) = (Standing::Met, None);
        if p95 > self.goal.mul_f64(ROOM) {
            self.changed_at = now;
        } else if let Some(limit) = self.limit.filter(|_| now >= self.changed_at + self.patience) {
            let raised = Limit { target: tenths(limit.target * RAISE), ..limit };
            self.limit = Some(raised).filter(|limit| limit.target < settings.target);
            (self.changed_at, self.was_raised) = (now, true);
        } else if now >= self.changed_at + 4 * PATIENCE.1 {
            (self.patience, self.was_raised) = (PATIENCE.0, false);
        }
    }

    fn missed(&mut self, settings: &Settings, sample: Sample, window: &Window, p95: Duration, now: Duration) {
        if matches!(self.standing, Standing::Unreachable(_)) && now < self.changed_at + RETRY_AFTER {
            return;
        }
        (self.standing, self.changed_at) = (Standing::Missed, now);
        if self.unsettled_at.is_some() {
            return;
        }
        if std::mem::take(&mut self.was_raised) {
            self.patience = (2 * self.patience).min(PATIENCE.1);
        }
        let (first, second) = window.moments;
        let per_pod = if first > 0.0 { second / first } else { 1.0 } / f64::from(sample.reporting_pods.max(1));
        let target = self.limit.map_or(settings.target, |limit| limit.target.min(settings.target));
        // A queue's wait falls off a cliff when the queue is gone, so nothing can be read from its slope.
        let has_queue = window.waiting_seconds > 0.05 * first;
        let earlier = self.miss.filter(|earlier| per_pod <= 0.9 * earlier.per_pod && !has_queue);
        let alone = match earlier {
            _ if per_pod <= 1.0 && !has_queue => Some(p95),
            Some(earlier) => {
                let further = (per_pod - 1.0) / (earlier.per_pod - per_pod);
                Some(p95.saturating_sub(earlier.p95.saturating_sub(p95).mul_f64(further)))
            }
            None => (target <= 1.0 && !has_queue).then_some(p95),
        };
        if let Some(alone) = alone.filter(|alone| *alone > self.goal) {
            self.standing = Standing::Unreachable(alone);
            self.limit = self.miss.take().and_then(|miss| miss.limit_before);
        } else if sample.reporting_pods as i32 >= settings.max_replicas {
            self.standing = Standing::AtMaximum;
        } else {
            if earlier.is_some() || self.miss.is_none() || has_queue {
                self.miss = Some(Miss { p95, per_pod, limit_before: self.limit });
            }
            let cut = self.goal.div_duration_f64(p95).clamp(CUTS.0, CUTS.1);
            self.limit = Some(Limit { target: tenths(target.min(per_pod) * cut).max(1.0), after: p95 });
        }
    }
}

/// So that the figure in an Event is the one that was used.
fn tenths(target: f64) -> f64 {
    (target * 10.0).floor() / 10.0
}
