//! How many engines a pool with `autoscaling` runs.

use std::time::Duration;

use inflight_crds::PoolAutoscaling;

use super::Claim;
use crate::{Decision, rolling_max::RollingMax};

#[derive(Debug, Default)]
pub struct PoolSizer {
    wanted: RollingMax,
    first_seen_at: Option<Duration>,
}

impl PoolSizer {
    /// A new count, or `None` to stay at `current`. Call it whenever the claims change.
    pub fn decide(
        &mut self,
        spec: &PoolAutoscaling,
        current: i32,
        claims: &[Claim],
        now: Duration,
    ) -> Option<Decision> {
        let delay = Duration::from_secs(spec.scale_down_delay_seconds.unsigned_abs().into());
        let window_began = now.saturating_sub(delay);
        let total: f64 = claims.iter().map(|claim| f64::from(claim.wanted)).sum();
        self.wanted.record(total, window_began, now);
        let peak = self.wanted.since(window_began) as i32;

        let mut replicas = peak.saturating_add(spec.spare);
        // What was wanted before the first call is unknown, and not zero.
        if now < *self.first_seen_at.get_or_insert(now) + delay {
            replicas = replicas.max(current);
        }
        let replicas = replicas.max(spec.min_replicas).min(spec.max_replicas);
        if replicas == current {
            return None;
        }
        let PoolAutoscaling { min_replicas, max_replicas, spare, .. } = spec;
        let explanation = format!("{peak} wanted + {spare} spare, within {min_replicas} to {max_replicas}");
        Some(Decision { replicas, explanation })
    }
}
