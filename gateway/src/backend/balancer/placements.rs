//! Which engines were sent which prefixes, by this gateway or by its peers.

use std::collections::{HashSet, VecDeque};

use crate::{backend::endpoints::EngineId, prefix::PrefixHash};

const MAX_LOG_LENGTH: usize = 8192;

/// A prefix and an engine that was sent it, as one number. Peers exchange these, so the formula must not change.
fn placement(prefix: &PrefixHash, engine: EngineId) -> u64 {
    prefix.hash ^ engine
}

/// A set that forgets the least recently recorded: when the current generation is full, it replaces the previous one.
#[derive(Default)]
pub struct Placements {
    per_generation: usize,
    current_generation: HashSet<u64>,
    previous_generation: HashSet<u64>,
    /// The newest of this gateway's own placements, for peers to fetch.
    own_log: VecDeque<u64>,
    /// How many have ever entered the log.
    own_total: u64,
}

impl Placements {
    pub fn new(per_generation: usize) -> Self {
        Self { per_generation, ..Self::default() }
    }

    pub fn contains(&self, prefix: &PrefixHash, engine: EngineId) -> bool {
        let placement = placement(prefix, engine);
        self.current_generation.contains(&placement) || self.previous_generation.contains(&placement)
    }

    pub fn record_own(&mut self, prefixes: &[PrefixHash], engine: EngineId) {
        for prefix in prefixes {
            let placement = placement(prefix, engine);
            let is_new = self.insert(placement);
            if is_new {
                self.own_log.push_back(placement);
                self.own_total += 1;
            }
        }
        let excess = self.own_log.len().saturating_sub(MAX_LOG_LENGTH);
        self.own_log.drain(..excess);
    }

    pub fn record_from_peer(&mut self, placements: &[u64]) {
        for &placement in placements {
            self.insert(placement);
        }
    }

    /// This gateway's own placements after the first `after`, as far as the log still has them.
    pub fn own_after(&self, after: u64) -> Vec<u64> {
        let wanted = usize::try_from(self.own_total.saturating_sub(after)).unwrap_or(usize::MAX);
        let start = self.own_log.len().saturating_sub(wanted);
        self.own_log.range(start..).copied().collect()
    }

    pub fn own_total(&self) -> u64 {
        self.own_total
    }

    /// Returns whether the current generation lacked it.
    fn insert(&mut self, placement: u64) -> bool {
        if self.current_generation.len() >= self.per_generation {
            // The table is used again, since growing one holds up every call.
            std::mem::swap(&mut self.previous_generation, &mut self.current_generation);
            self.current_generation.clear();
        }
        self.current_generation.insert(placement)
    }
}
