//! Which resource holds which of a pool's engines.
//!
//! ```text
//! each resource's samples -> demand: its Claim -+-> lend: a holder for each engine, by `rank`
//!                                               +-> size: how many engines an autoscaled pool runs
//! ```
//!
//! A resource first gets its count from [`crate::decide`], as one with pods does. That is what it *wants*. What its
//! requests take up now is what it *needs*, and it holds the rest *in case*.

mod demand;
mod rank;
mod size;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, time::Duration};

use self::rank::{Rank, Tier};
pub use self::{
    demand::{Claim, DemandTracker},
    size::PoolSizer,
};

/// A busy engine serves for this many times its load time before it moves to an equal, so a fifth as much is lost.
const TURN_IN_LOAD_TIMES: u32 = 5;
const MIN_TURN: Duration = Duration::from_secs(5);
/// Well within the default time for which a gateway holds a request.
const MAX_TURN: Duration = Duration::from_secs(120);

/// An index into the claims.
pub type ClaimIndex = usize;

/// One that can be lent: it runs, and its pod is not being removed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PoolEngine {
    pub holder: Option<ClaimIndex>,
    /// Whose present model it has or is loading. A spare engine keeps that of its last holder, and a lent one may
    /// have an older one of its holder's, which counts as none.
    pub model: Option<ClaimIndex>,
    pub requests: u64,
    /// How long its model took to load. `None` while it is loading, or has no model.
    pub load_time: Option<Duration>,
    /// When it last began to serve its holder, or became spare.
    pub since: Duration,
}

impl PoolEngine {
    fn has_had_its_turn(&self, now: Duration) -> bool {
        let turn = |load_time: Duration| (load_time * TURN_IN_LOAD_TIMES).clamp(MIN_TURN, MAX_TURN);
        self.load_time.is_some_and(|load_time| self.since + turn(load_time) <= now)
    }
}

/// The holder that each engine should have now.
pub fn lend(claims: &[Claim], engines: &[PoolEngine], now: Duration) -> Vec<Option<ClaimIndex>> {
    let mut pool = Pool::new(claims, engines, now);
    pool.take_back_unwanted();
    pool.return_to_last_holders();
    while let Some((engine, taker)) = pool.next_move() {
        pool.set_holder(engine, Some(taker));
        pool.has_moved[engine] = true;
    }
    pool.holders
}

struct Pool<'a> {
    claims: &'a [Claim],
    engines: &'a [PoolEngine],
    now: Duration,
    /// By engine.
    holders: Vec<Option<ClaimIndex>>,
    /// By engine. Each moves once at most, which ends the search.
    has_moved: Vec<bool>,
    /// By claim.
    num_held: Vec<u32>,
}

impl<'a> Pool<'a> {
    fn new(claims: &'a [Claim], engines: &'a [PoolEngine], now: Duration) -> Self {
        let mut num_held = vec![0; claims.len()];
        for holder in engines.iter().filter_map(|engine| engine.holder) {
            num_held[holder] += 1;
        }
        let holders = engines.iter().map(|engine| engine.holder).collect();
        Self { claims, engines, now, holders, has_moved: vec![false; engines.len()], num_held }
    }

    fn set_holder(&mut self, engine: usize, holder: Option<ClaimIndex>) {
        if let Some(earlier) = std::mem::replace(&mut self.holders[engine], holder) {
            self.num_held[earlier] -= 1;
        }
        if let Some(holder) = holder {
            self.num_held[holder] += 1;
        }
    }

    fn take_back_unwanted(&mut self) {
        let mut least_useful_first = Vec::from_iter(0..self.engines.len());
        least_useful_first.sort_by_key(|&index| {
            let engine = &self.engines[index];
            (engine.load_time.is_some(), engine.model == engine.holder, engine.requests)
        });
        for index in least_useful_first {
            if self.holders[index].is_some_and(|holder| self.num_held[holder] > self.claims[holder].wanted) {
                self.set_holder(index, None);
            }
        }
    }

    /// Before any other lending, since these need no load.
    fn return_to_last_holders(&mut self) {
        for (index, engine) in self.engines.iter().enumerate() {
            if let (None, Some(last)) = (self.holders[index], engine.model)
                && self.num_held[last] < self.claims[last].wanted
            {
                self.set_holder(index, Some(last));
            }
        }
    }

    /// For the strongest claim that can get an engine.
    fn next_move(&self) -> Option<(usize, ClaimIndex)> {
        let mut takers = Vec::new();
        for (index, claim) in self.claims.iter().enumerate() {
            if claim.may_load && self.num_held[index] < claim.wanted {
                takers.push((index, Rank::of(claim, self.num_held[index] + 1)));
            }
        }
        takers.sort_by(|(_, one), (_, other)| other.compare(one));
        for (taker, rank) in takers {
            if let Some(engine) = self.spare_engine().or_else(|| self.held_engine_for(taker, &rank)) {
                return Some((engine, taker));
            }
        }
        None
    }

    /// One that has no last requests to finish, and no model or else the one that was used longest ago.
    fn spare_engine(&self) -> Option<usize> {
        let spare = (0..self.engines.len()).filter(|&index| self.holders[index].is_none());
        spare.min_by_key(|&index| {
            let engine = &self.engines[index];
            (engine.requests, engine.model.is_some(), engine.since)
        })
    }

    /// Of the holder with the weakest claim, among those that must give way.
    fn held_engine_for(&self, taker: ClaimIndex, taker_rank: &Rank) -> Option<usize> {
        let mut candidates = Vec::new();
        for (index, engine) in self.engines.iter().enumerate() {
            let Some(holder) = self.holders[index].filter(|&holder| holder != taker) else { continue };
            let rank = Rank::of(&self.claims[holder], self.num_held[holder]);
            if !self.has_moved[index] && taker_rank.takes_from(&rank, engine.has_had_its_turn(self.now)) {
                candidates.push(Candidate { index, engine, holder: &self.claims[holder], rank });
            }
        }
        Some(least_used_in_case(&candidates).or_else(|| with_weakest_claim(&candidates))?.index)
    }
}

/// An engine that its holder would have to give up.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    index: usize,
    engine: &'a PoolEngine,
    holder: &'a Claim,
    rank: Rank,
}

/// A resource's last engine goes after its others, since its next request would wait for a load.
fn least_used_in_case<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    let in_case = candidates.iter().copied().filter(|it| it.rank.tier == Tier::InCase);
    in_case.min_by_key(|it| (it.rank.priority, it.engine.requests, Reverse(it.rank.nth), it.holder.active_at))
}

/// Of several with one holder, the least busy. Among holders of one engine each, the one that has served longest.
fn with_weakest_claim<'a>(candidates: &[Candidate<'a>]) -> Option<Candidate<'a>> {
    let cost = |it: &Candidate<'_>| (if it.rank.nth > 1 { it.engine.requests } else { 0 }, it.engine.since);
    candidates.iter().copied().min_by(|one, other| one.rank.compare(&other.rank).then(cost(one).cmp(&cost(other))))
}
