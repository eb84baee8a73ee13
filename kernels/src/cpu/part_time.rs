//! When the thread for a fraction of a core may work.
//!
//! At full time it would use up the CPU quota early in each period, and the system would then stop every thread.

use std::time::{Duration, Instant};

/// Kubernetes counts a CPU quota over this long, unless the kubelet is told otherwise.
const QUOTA_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct PartTime {
    first_period: Instant,
    /// At the start of each period.
    working_time: Duration,
}

impl PartTime {
    pub fn new(fraction: f64, now: Instant) -> Self {
        Self { first_period: now, working_time: QUOTA_PERIOD.mul_f64(fraction) }
    }

    /// The time until the next period, if this one's working time is over.
    pub fn rest_at(self, now: Instant) -> Option<Duration> {
        let into_period = Duration::from_nanos(((now - self.first_period).as_nanos() % QUOTA_PERIOD.as_nanos()) as u64);
        (into_period >= self.working_time).then(|| QUOTA_PERIOD - into_period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quarter_of_a_core_works_the_first_25_ms_of_every_100() {
        let start = Instant::now();
        let rest_at = |ms| PartTime::new(0.25, start).rest_at(start + Duration::from_millis(ms));
        assert_eq!([0, 24, 100, 724].map(rest_at), [None; 4]);
        assert_eq!([25, 99, 730].map(rest_at), [75, 1, 70].map(|ms| Some(Duration::from_millis(ms))));
    }
}
