//! How strong a resource's claim to one engine is, and who gives way to whom.
//!
//! | The holder has the engine | It goes to a resource that needs one |
//! |---|---|
//! | In case | At once, whatever the priorities |
//! | For its requests, and the other is below its minimum | At once |
//! | For its minimum, and the other only for requests | Never |
//! | For the same reason, at a lower priority | At once |
//! | The same, at the same priority, beside others, and the other has none | At once |
//! | The same, as its only one, and the other's requests wait with none | After its turn |
//! | The same, and both have others | After its turn, if the other has clearly more demand for each engine |

use std::{
    cmp::{Ordering, Reverse},
    time::Duration,
};

use super::Claim;

/// Without a margin, an odd engine would go back and forth between two resources whose loads are about equal.
const DEMAND_MARGIN: f64 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    InCase,
    Needed,
    Minimum,
}

#[derive(Clone, Copy, Debug)]
pub struct Rank {
    pub tier: Tier,
    pub priority: i32,
    /// Which of the resource's engines it is, from 1.
    pub nth: u32,
    /// Demands of 6 and 2 give 6, 3, 2, 1.5 and 2, 1. So the four strongest split 3 to 1, as the demands do.
    demand_per_engine: f64,
    /// How far chance alone moves that.
    noise: f64,
    unserved_since: Option<Duration>,
}

impl Rank {
    pub fn of(claim: &Claim, nth: u32) -> Self {
        let tier = if nth <= claim.minimum {
            Tier::Minimum
        } else if nth <= claim.needed {
            Tier::Needed
        } else {
            Tier::InCase
        };
        // Minimums that do not all fit are met evenly, whatever the load.
        let (demand, noise) = if tier == Tier::Minimum { (1.0, 0.0) } else { (claim.demand, claim.demand_noise) };
        // First engines are equal, so that a small model's requests do not wait behind a large one's for ever.
        let demand_per_engine = if nth == 1 { f64::INFINITY } else { demand / f64::from(nth) };
        let noise = noise / f64::from(nth);
        Self { tier, priority: claim.priority, nth, demand_per_engine, noise, unserved_since: claim.unserved_since }
    }

    /// The stronger is the greater.
    pub fn compare(&self, other: &Self) -> Ordering {
        let longest_wait = |rank: &Self| rank.unserved_since.map(Reverse);
        (self.tier, self.priority)
            .cmp(&(other.tier, other.priority))
            .then(self.demand_per_engine.total_cmp(&other.demand_per_engine))
            .then(longest_wait(self).cmp(&longest_wait(other)))
    }

    /// By the table above.
    pub fn takes_from(&self, holder: &Self, has_had_its_turn: bool) -> bool {
        if self.tier == Tier::InCase {
            return false;
        }
        match (self.tier, self.priority).cmp(&(holder.tier, holder.priority)) {
            Ordering::Greater => true,
            Ordering::Less => false,
            Ordering::Equal => match (self.nth, holder.nth) {
                (1, 1) => has_had_its_turn && self.unserved_since.is_some(),
                (1, _) => true,
                _ => has_had_its_turn && self.has_clearly_more_demand_than(holder),
            },
        }
    }

    fn has_clearly_more_demand_than(&self, other: &Self) -> bool {
        self.demand_per_engine - self.noise > DEMAND_MARGIN * (other.demand_per_engine + other.noise)
    }
}
