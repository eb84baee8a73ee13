//! How long each new pod takes to start.
//!
//! One mean would hide the slow starts that make the tail: a burst starts many pods together, and they share a node.

use std::{collections::VecDeque, fmt, time::Duration};

/// The next pod's first. After the last, they begin again.
#[derive(Clone, Debug)]
pub struct PodStarts(VecDeque<Duration>);

impl PodStarts {
    pub fn new(times: Vec<Duration>) -> Self {
        Self(times.into())
    }

    pub fn take(&mut self) -> Duration {
        let time = self.0.pop_front().unwrap_or_default();
        self.0.push_back(time);
        time
    }

    pub fn median(&self) -> Duration {
        median(self.0.clone().into()).unwrap_or_default()
    }
}

impl fmt::Display for PodStarts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shortest = self.0.iter().min().copied().unwrap_or_default();
        let longest = self.0.iter().max().copied().unwrap_or_default();
        if shortest == longest {
            write!(formatter, "{shortest:?}")
        } else {
            write!(formatter, "{shortest:?} to {longest:?}")
        }
    }
}

/// The lower of two in the middle, as the operator takes it.
pub fn median(mut times: Vec<Duration>) -> Option<Duration> {
    times.sort_unstable();
    times.get(times.len().saturating_sub(1) / 2).copied()
}
