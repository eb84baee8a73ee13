//! One engine's health and load, as this gateway best knows them.
//!
//! The gateway knows its own calls exactly, and learns of the rest from `/load`. Say it has 2 calls on the engine
//! during a poll, and the reply says 7. Then 5 are other load. If one of the 2 ends, the load is 6 at once.

use std::{net::SocketAddr, num::NonZeroU32, time::Instant};

use inflight_protocol::{Fingerprint, Load, STALE_AFTER, resuming::Fingerprints};
use inflight_serving::LoadError;

use super::adapters::EngineAdapters;
use crate::backend::endpoints::EngineId;

pub struct EngineState {
    pub id: EngineId,
    pub address: SocketAddr,
    /// What its EndpointSlice says.
    pub is_ready: bool,
    pub adapters: EngineAdapters,
    /// `None` if it cannot resume replies, as vLLM cannot.
    pub fingerprint: Option<Fingerprint>,
    /// False until it first answers a poll, while it drains, and from a failure until it answers a later poll.
    is_healthy: bool,
    /// If so, the reply to the current poll may be from before the failure, and proves nothing.
    failed_during_poll: bool,
    last_answered_at: Option<Instant>,
    /// When it last answered a poll without draining.
    pub last_serving_at: Option<Instant>,
    capacity: Option<u32>,

    /// This gateway's calls, exact at every instant.
    own_calls: u32,
    /// The most of them that the reply to the current poll can include: all that were open at any time during it.
    own_calls_during_poll: u32,
    /// The rest of the last reading: other gateways, direct callers, and the extra sequences of own calls.
    other_load: u32,
    /// A call's extra sequences are those beyond its first. These were sent before the current poll began, so its
    /// reply will move them to `other_load`.
    extra_sequences_before_poll: u32,
    /// These were sent since, and are sure to be included only in the next poll.
    extra_sequences_since_poll: u32,
}

impl EngineState {
    pub fn new(id: EngineId, address: SocketAddr) -> Self {
        Self {
            id,
            address,
            is_ready: false,
            adapters: EngineAdapters::default(),
            fingerprint: None,
            is_healthy: false,
            failed_during_poll: false,
            last_answered_at: None,
            last_serving_at: None,
            capacity: None,
            own_calls: 0,
            own_calls_during_poll: 0,
            other_load: 0,
            extra_sequences_before_poll: 0,
            extra_sequences_since_poll: 0,
        }
    }

    /// In sequences.
    pub fn load(&self) -> u32 {
        self.own_calls
            .saturating_add(self.other_load)
            .saturating_add(self.extra_sequences_before_poll)
            .saturating_add(self.extra_sequences_since_poll)
    }

    pub fn is_usable(&self) -> bool {
        self.is_ready && self.is_healthy
    }

    pub fn can_resume(&self, wanted: Fingerprints) -> bool {
        self.fingerprint == Some(wanted.model)
            && wanted.adapter.is_none_or(|adapter| self.adapters.fingerprints.contains(&adapter))
    }

    /// `max_requests` overrides the capacity that the engine reports. With neither, it is never full.
    pub fn has_room(&self, max_requests: Option<NonZeroU32>) -> bool {
        let limit = max_requests.map(u32::from).or(self.capacity);
        self.is_usable() && limit.is_none_or(|limit| self.load() < limit)
    }

    pub fn add_call(&mut self, sequences: u32) {
        self.own_calls += 1;
        self.own_calls_during_poll = self.own_calls_during_poll.saturating_add(1);
        let extra_sequences = sequences.saturating_sub(1);
        self.extra_sequences_since_poll = self.extra_sequences_since_poll.saturating_add(extra_sequences);
    }

    pub fn remove_call(&mut self) {
        // An engine that left the endpoints and came back has forgotten the calls that it had.
        self.own_calls = self.own_calls.saturating_sub(1);
    }

    pub fn move_call_to_other_load(&mut self) {
        self.remove_call();
        self.own_calls_during_poll = self.own_calls_during_poll.saturating_sub(1);
        self.other_load = self.other_load.saturating_add(1);
    }

    pub fn record_failure(&mut self) {
        self.is_healthy = false;
        self.failed_during_poll = true;
    }

    pub fn begin_poll(&mut self) {
        self.failed_during_poll = false;
        self.own_calls_during_poll = self.own_calls;
        self.extra_sequences_before_poll =
            self.extra_sequences_before_poll.saturating_add(self.extra_sequences_since_poll);
        self.extra_sequences_since_poll = 0;
    }

    pub fn end_poll(&mut self, reply: Result<Load, LoadError>, now: Instant) {
        match reply {
            Ok(load) => self.record_reading(load, now),
            // The engine answers but gives no count, so only this gateway's own calls are counted.
            Err(LoadError::Status(_) | LoadError::Malformed) => {
                self.record_reading(Load { capacity: self.capacity, ..Load::default() }, now);
            }
            Err(LoadError::Refused) => {
                self.is_healthy = false;
                // No later reading would take these away.
                self.other_load = 0;
                self.extra_sequences_before_poll = 0;
            }
            // This may be one lost packet, so the last reading stands until it is stale.
            Err(LoadError::Timeout | LoadError::Dropped) => {
                let is_stale = self.last_answered_at.is_none_or(|answered_at| now - answered_at >= STALE_AFTER);
                if is_stale {
                    self.is_healthy = false;
                }
            }
        }
    }

    fn record_reading(&mut self, load: Load, now: Instant) {
        self.other_load = load.requests.saturating_sub(self.own_calls_during_poll);
        self.extra_sequences_before_poll = 0;
        self.capacity = load.capacity;
        self.fingerprint = load.fingerprint;
        self.is_healthy = !load.draining && !self.failed_during_poll;
        self.last_answered_at = Some(now);
        self.last_serving_at = (!load.draining).then_some(now);
    }
}
