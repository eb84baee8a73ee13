//! What `/load?latency=true` adds.

use std::{ops::Range, time::Duration};

use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Reply {
    pub latency: Latencies,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Latencies {
    pub time_to_first_token_with_wait_seconds: Buckets,
    pub inter_token_latency_seconds: Buckets,
}

/// `counts[i]` samples since the pod's start were at most `le[i]`, out of `count`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Buckets {
    le: Vec<f64>,
    counts: Vec<u64>,
    count: u64,
}

impl Buckets {
    /// The samples that came after `earlier`. Those above the last edge are taken to be at it.
    pub fn since(&self, earlier: &Self) -> Vec<(Range<Duration>, u64)> {
        // A container that restarted begins again at 0.
        let earlier = Some(earlier).filter(|earlier| earlier.le == self.le && earlier.count <= self.count);
        let before = earlier.into_iter().flat_map(Self::each).map(|(_, count)| count).chain(std::iter::repeat(0));
        self.each().zip(before).map(|((bucket, count), before)| (bucket, count.saturating_sub(before))).collect()
    }

    fn each(&self) -> impl Iterator<Item = (Range<Duration>, u64)> {
        let edges = self.le.iter().chain(self.le.last()).map(|&edge| Duration::try_from_secs_f64(edge.min(1e6)));
        edges.zip(self.counts.iter().chain([&self.count])).scan((Duration::ZERO, 0), |below, (edge, &count)| {
            let edge = edge.unwrap_or_default();
            let (low, fewer) = std::mem::replace(below, (edge, count));
            Some((low..edge, count.saturating_sub(fewer)))
        })
    }
}
