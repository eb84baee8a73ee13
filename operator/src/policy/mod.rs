//! The scaling rule. It does no I/O and reads no clock: time is an argument, counted from any fixed moment.

mod observations;

use std::time::Duration;

use inflight_crds::Autoscaling;
pub use observations::{Observations, Sample};

const DEFAULT_SCALE_DOWN_DELAY: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub replicas: i32,
    /// The arithmetic, in one line.
    pub explanation: String,
}

pub fn scale_down_delay(spec: &Autoscaling) -> Duration {
    spec.scale_down_delay_seconds.map_or(DEFAULT_SCALE_DOWN_DELAY, |seconds| Duration::from_secs(seconds.max(0) as u64))
}

/// A new replica count, or `None` to stay at `current`. `current` counts the pods that are still starting.
pub fn decide(spec: &Autoscaling, current: i32, observations: &Observations, now: Duration) -> Option<Decision> {
    let wish = grow(spec, current, observations.latest())
        .or_else(|| shrink(spec, current, observations, now))
        .unwrap_or_else(|| Decision { replicas: current, explanation: format!("{current} wanted") });
    Some(within_bounds(spec, wish)).filter(|decision| decision.replicas != current)
}

/// Whether the load is more than `maxReplicas` pods should carry.
pub fn exceeds_maximum(spec: &Autoscaling, latest: Sample) -> bool {
    replicas_for(spec, latest.requests).replicas > spec.max_replicas
}

fn grow(spec: &Autoscaling, current: i32, latest: Sample) -> Option<Decision> {
    let mut wish = replicas_for(spec, latest.requests);
    // A silent pod counts as full. With a target of 8, two pods at 12 and a silent third want 3 + 1, where reading
    // silence as 0 would want the 3 that are already overloaded.
    if latest.silent_pods > 0 && latest.requests > 0 {
        wish.replicas = wish.replicas.saturating_add_unsigned(latest.silent_pods);
        wish.explanation += &format!(", plus {} of unknown load", latest.silent_pods);
    }
    (wish.replicas > current).then_some(wish)
}

fn shrink(spec: &Autoscaling, current: i32, observations: &Observations, now: Duration) -> Option<Decision> {
    let delay = scale_down_delay(spec);
    let mut wish = replicas_for(spec, observations.peak(delay, now)?);
    wish.explanation = format!("peak of the last {} s: {}", delay.as_secs(), wish.explanation);
    (wish.replicas < current).then_some(wish)
}

fn replicas_for(spec: &Autoscaling, requests: u64) -> Decision {
    let target = spec.target_requests.max(1) as u64;
    let replicas = i32::try_from(requests.div_ceil(target)).unwrap_or(i32::MAX);
    Decision { replicas, explanation: format!("ceil({requests} requests / {target} per replica) = {replicas}") }
}

fn within_bounds(spec: &Autoscaling, wish: Decision) -> Decision {
    let (replicas, bound) = if wish.replicas > spec.max_replicas {
        (spec.max_replicas, "maxReplicas")
    } else if wish.replicas < spec.min_replicas {
        (spec.min_replicas, "minReplicas")
    } else {
        return wish;
    };
    Decision { replicas, explanation: format!("{}, and {bound} is {replicas}", wish.explanation) }
}

#[cfg(test)]
mod tests;
