//! What the policy remembers of one resource's load, and the demand that it reads from that.

use std::time::Duration;

use crate::{
    backlog::Backlog,
    goal::Goal,
    inputs::{ByLatency, Latency, Progress, Sample, Settings},
    rolling_max::RollingMax,
    short_calls::ShortCalls,
    traffic::{Spread, Traffic},
    window::Tick,
};

/// Without a delay from the user, no load older than this keeps a pod.
pub const HISTORY: Duration = Duration::from_secs(600);
const ASSUMED_POD_START: Duration = Duration::from_secs(60);
/// Steady traffic stays within this many deviations of its mean.
const NOISE_DEVIATIONS: f64 = 4.0;
/// To be a step, a rise out of steady traffic must last a twentieth of a pod's start, within these bounds.
const MIN_STEP_TIME: Duration = Duration::from_millis(500);
const MAX_STEP_TIME: Duration = Duration::from_secs(2);
/// From this many bursts on, latency goals treat the traffic as bursty.
const RECURRING_BURSTS: usize = 3;

/// What the pods should be sized for now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Demand {
    /// The total, less the part of the backlog that does not count.
    Instant { requests: u64, backlog: u64 },
    /// The total is within the noise of steady traffic.
    Steady(Spread),
}

impl Demand {
    pub fn requests(self) -> f64 {
        match self {
            Self::Instant { requests, backlog } => (requests - backlog) as f64,
            Self::Steady(Spread { mean, deviation }) => mean + deviation,
        }
    }
}

#[derive(Debug, Default)]
pub struct Observations {
    latest: Sample,
    recorded_at: Option<Duration>,
    /// Every moment from this one on is accounted for.
    known_since: Option<Duration>,
    pod_start: Option<Duration>,
    short_calls: ShortCalls,
    backlog: Backlog,
    /// The requests in the latest sample that would have ended by now, had they been served.
    overdue: f64,
    traffic: Traffic,
    /// The last moment at which the total was within the noise.
    within_noise_at: Duration,
    totals: RollingMax,
    demands: RollingMax,
    goals: ByLatency<Option<Goal>>,
}

impl Observations {
    /// A sample holds until the next one.
    pub fn record(&mut self, settings: &Settings, sample: Sample, progress: &Progress, now: Duration) {
        let elapsed_seconds = (now - self.recorded_at.unwrap_or(now)).as_secs_f64();
        let sample = self.short_calls.record(sample, progress, now);
        let previous = self.latest;
        self.recorded_at = Some(now);
        self.latest = sample;
        self.pod_start = sample.pod_start.or(self.pod_start);

        // The time since the previous sample is judged by that sample, and by what was overdue then.
        let previous_overdue = self.overdue;
        let request_seconds_without_backlog = progress.request_seconds - previous_overdue * elapsed_seconds;
        self.traffic.record(request_seconds_without_backlog, previous.requests as f64 - previous_overdue, now);
        let served_seconds = previous.requests.saturating_sub(previous.waiting) as f64 * elapsed_seconds;
        self.overdue = self.backlog.record(sample, progress, served_seconds, now);
        if self.is_within_noise() {
            self.within_noise_at = now;
        }

        let horizon = now.saturating_sub(settings.scale_down_delay.unwrap_or(HISTORY));
        self.record_peaks(horizon, now);
        self.track_coverage(horizon, now);

        let has_bursts = self.traffic.num_bursts >= RECURRING_BURSTS;
        self.record_goals(settings, Tick { sample, elapsed_seconds, now, has_bursts }, progress);
    }

    fn is_within_noise(&self) -> bool {
        let Some(Spread { mean, deviation }) = self.traffic.steady else { return false };
        self.latest.requests as f64 - self.overdue <= mean + NOISE_DEVIATIONS * deviation
    }

    fn record_peaks(&mut self, horizon: Duration, now: Duration) {
        // A request that came and went between two samples counts as one.
        self.totals.record(self.latest.requests.max(self.latest.active.into()) as f64, horizon, now);
        self.demands.record(self.demand(now).requests(), horizon, now);
    }

    fn track_coverage(&mut self, horizon: Duration, now: Duration) {
        let sample = self.latest;
        let is_known = sample.reporting_pods > 0 && sample.silent_pods == 0 && sample.silent_gateways == 0;
        self.known_since = if is_known { Some(self.known_since.unwrap_or(now).max(horizon)) } else { None };
    }

    fn record_goals(&mut self, settings: &Settings, tick: Tick, progress: &Progress) {
        for latency in Latency::ALL {
            let max_p95 = settings.goals[latency];
            // A goal that the user has set, changed or removed starts afresh.
            if self.goals[latency].as_ref().map(Goal::max_p95) != max_p95 {
                self.goals[latency] = max_p95.map(|max_p95| Goal::new(max_p95, tick.now));
            }
            if let Some(goal) = &mut self.goals[latency] {
                goal.record(settings, tick, &progress.latencies[latency]);
            }
        }
    }

    pub fn latest(&self) -> Sample {
        self.latest
    }

    pub fn goals(&self) -> impl Iterator<Item = (Latency, &Goal)> {
        Latency::ALL.into_iter().filter_map(|latency| Some((latency, self.goals[latency].as_ref()?)))
    }

    pub(crate) fn pod_start(&self) -> Duration {
        self.pod_start.unwrap_or(ASSUMED_POD_START)
    }

    pub(crate) fn burst_height(&self) -> Option<f64> {
        self.traffic.burst_height
    }

    pub(crate) fn demand(&self, now: Duration) -> Demand {
        let step_time = (self.pod_start() / 20).clamp(MIN_STEP_TIME, MAX_STEP_TIME);
        let is_noise = now <= self.within_noise_at + step_time;
        if let Some(steady) = self.traffic.steady
            && is_noise
            && self.latest.silent_pods == 0
        {
            return Demand::Steady(steady);
        }
        // Size the pods to clear the backlog in the time of one pod's start. With requests of 6 s and a start of 60 s,
        // each slot clears 10, so a tenth of the backlog counts.
        let counted_share = (self.backlog.service_seconds() / self.pod_start().as_secs_f64()).min(1.0);
        let backlog = ((self.overdue * (1.0 - counted_share)) as u64).min(self.latest.requests);
        Demand::Instant { requests: self.latest.requests, backlog }
    }

    /// Whether all of the last `window` was observed.
    pub(crate) fn covers(&self, window: Duration, now: Duration) -> bool {
        self.known_since.is_some_and(|since| since + window <= now) && self.latest.pending_pods == 0
    }

    pub(crate) fn highest_total(&self, window: Duration, now: Duration) -> f64 {
        self.totals.since(now.saturating_sub(window))
    }

    pub(crate) fn highest_demand(&self, window: Duration, now: Duration) -> f64 {
        self.demands.since(now.saturating_sub(window))
    }
}
