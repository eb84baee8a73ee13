//! From a resource's samples to what it claims of its pool.

use std::time::Duration;

use crate::{Observations, Sample, Settings, decide, rolling_max::RollingMax};

/// A need is the highest of this window, or of the model's load time if that is longer, so a short pause ends none.
const MIN_PAUSE: Duration = Duration::from_secs(1);

/// `minimum <= needed <= wanted`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Claim {
    pub priority: i32,
    pub minimum: u32,
    pub needed: u32,
    pub wanted: u32,
    /// The engines that its requests would fill, with no upper bound.
    pub demand: f64,
    /// Its deviation, if requests come independently: the root of their number.
    pub demand_noise: f64,
    /// Since when its requests have waited while it had no engine.
    pub unserved_since: Option<Duration>,
    /// When it last had a request.
    pub active_at: Duration,
    /// False after its model has failed to load. It then keeps what it has.
    pub may_load: bool,
}

#[derive(Debug, Default)]
pub struct DemandTracker {
    requests: RollingMax,
    replicas: RollingMax,
    load_time: Duration,
    unserved_since: Option<Duration>,
    active_at: Duration,
}

impl DemandTracker {
    /// For a resource with `autoscaling`, whose `observations` have the latest sample.
    pub fn autoscaled(
        &mut self,
        settings: &Settings,
        observations: &Observations,
        wanted: u32,
        now: Duration,
    ) -> Claim {
        let sample = observations.latest();
        self.observe(sample, now);
        let claim = self.claim(settings.min_replicas.unsigned_abs(), wanted);
        let mut replicas = 0;
        if is_active(sample) {
            // What the policy would grow to from nothing. It is less than it keeps for traffic that may return.
            replicas = decide(settings, 0, observations, now).map_or(0, |decision| decision.replicas).max(1);
        }
        let pause_began = now.saturating_sub(self.load_time.max(MIN_PAUSE));
        self.replicas.record(replicas.into(), pause_began, now);
        self.requests.record(sample.requests as f64, pause_began, now);
        let requests = self.requests.since(pause_began);
        Claim {
            needed: (self.replicas.since(pause_began) as u32).clamp(claim.minimum, wanted),
            demand: requests / settings.target,
            demand_noise: requests.sqrt() / settings.target,
            ..claim
        }
    }

    /// For a count that the user or an HPA has chosen, all of which is needed.
    pub fn fixed(&mut self, sample: Sample, minimum: u32, wanted: u32, now: Duration) -> Claim {
        self.observe(sample, now);
        self.claim(minimum, wanted)
    }

    fn observe(&mut self, sample: Sample, now: Duration) {
        // For a pool's engine that is the time of its load.
        self.load_time = sample.pod_start.unwrap_or(self.load_time);
        if is_active(sample) {
            self.active_at = now;
        }
        let is_unserved = sample.waiting > 0 && sample.reporting_pods + sample.starting_pods == 0;
        self.unserved_since = if is_unserved { self.unserved_since.or(Some(now)) } else { None };
    }

    /// With all of `wanted` needed, at the default priority.
    fn claim(&self, minimum: u32, wanted: u32) -> Claim {
        Claim {
            priority: 0,
            minimum: minimum.min(wanted),
            needed: wanted,
            wanted,
            demand: wanted.into(),
            demand_noise: 0.0,
            unserved_since: self.unserved_since,
            active_at: self.active_at,
            may_load: true,
        }
    }
}

fn is_active(sample: Sample) -> bool {
    sample.requests > 0 || sample.active
}
