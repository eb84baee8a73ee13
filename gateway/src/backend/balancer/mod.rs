//! Chooses an engine for a call: the least loaded, unless another has its prefix cached or its adapter in a
//! slot. No I/O, and no clock.

mod adapters;
mod engine;
mod placements;

use std::{collections::BTreeMap, net::SocketAddr, num::NonZeroU32, sync::Arc, time::Instant};

use adapters::{AdapterState, EngineAdapters};
use engine::EngineState;
use inflight_protocol::{AdapterReport, Load, resuming::Fingerprints};
use inflight_serving::LoadError;
use parking_lot::Mutex;
pub use placements::Placements;

use super::endpoints::{EngineEndpoint, EngineId};
use crate::prefix::{PrefixAffinity, PrefixHash, finalize_u64};

/// What the balancer needs to know of a call.
#[derive(Clone, Debug)]
pub struct RoutingRequest {
    /// Its prompts times its choices, which is how the engine will count it.
    pub sequences: u32,
    /// Shortest first.
    pub prefixes: Vec<PrefixHash>,
    pub adapter: Option<String>,
    /// The engines on which it has failed.
    pub failed_engines: Vec<EngineId>,
    pub has_been_sent: bool,
    /// If its reply has begun: what an engine must have to go on with it.
    pub required_fingerprints: Option<Fingerprints>,
}

impl Default for RoutingRequest {
    /// One sequence, routed by load alone.
    fn default() -> Self {
        Self {
            sequences: 1,
            prefixes: Vec::new(),
            adapter: None,
            failed_engines: Vec::new(),
            has_been_sent: false,
            required_fingerprints: None,
        }
    }
}

impl RoutingRequest {
    /// An engine caches each adapter's prefixes apart from all others.
    pub fn set_adapter(&mut self, name: String) {
        let salt = finalize_u64(blake3::Hasher::new().update(name.as_bytes()));
        for prefix in &mut self.prefixes {
            prefix.hash ^= salt;
        }
        self.adapter = Some(name);
    }

    pub fn avoid_engine(&mut self, engine: EngineId) {
        if !self.failed_engines.contains(&engine) {
            self.failed_engines.push(engine);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoutingDecision {
    pub engine: EngineId,
    pub address: SocketAddr,
    pub routed_by: RoutedBy,
    /// The engine can write a reply that another goes on with.
    pub is_resumable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RoutedBy {
    Load,
    Prefix,
    Adapter,
}

impl RoutingDecision {
    fn new(engine: &EngineState, routed_by: RoutedBy) -> Self {
        Self { engine: engine.id, address: engine.address, routed_by, is_resumable: engine.fingerprint.is_some() }
    }
}

pub struct Balancer {
    engines: BTreeMap<EngineId, EngineState>,
    pub max_requests_per_replica: Option<NonZeroU32>,
    /// One for all backends.
    placements: Arc<Mutex<Placements>>,
}

impl Balancer {
    pub fn new(max_requests_per_replica: Option<NonZeroU32>, placements: Arc<Mutex<Placements>>) -> Self {
        Self { engines: BTreeMap::new(), max_requests_per_replica, placements }
    }

    /// An engine that was known before keeps its counts.
    pub fn set_engines(&mut self, endpoints: &[EngineEndpoint]) {
        let mut previous = std::mem::take(&mut self.engines);
        for endpoint in endpoints {
            let id = endpoint.id();
            if let Some(listed_twice) = self.engines.get_mut(&id) {
                // A pod can be in two EndpointSlices for a moment.
                listed_twice.is_ready |= endpoint.ready;
                continue;
            }
            let mut engine = previous.remove(&id).unwrap_or_else(|| EngineState::new(id, endpoint.address));
            engine.is_ready = endpoint.ready;
            self.engines.insert(id, engine);
        }
    }

    pub fn begin_poll(&mut self, id: EngineId) {
        if let Some(engine) = self.engines.get_mut(&id) {
            engine.begin_poll();
        }
    }

    pub fn end_poll(&mut self, id: EngineId, reply: Result<Load, LoadError>, now: Instant) {
        if let Some(engine) = self.engines.get_mut(&id) {
            engine.end_poll(reply, now);
        }
    }

    pub fn set_adapters(&mut self, id: EngineId, reports: &[AdapterReport]) {
        if let Some(engine) = self.engines.get_mut(&id) {
            engine.adapters = EngineAdapters::new(reports);
        }
    }

    pub fn any_engine_knows_adapter(&self, name: &str) -> bool {
        self.engines.values().any(|engine| engine.adapters.state(name) != AdapterState::Unknown)
    }

    /// Whether some usable engine would not get this call, even with room.
    pub fn avoids_an_engine(&self, request: &RoutingRequest) -> bool {
        let untried = self.suitable_engines(request).filter(|engine| !request.failed_engines.contains(&engine.id));
        untried.count() < self.usable_engines()
    }

    pub fn is_ready(&self, id: EngineId) -> bool {
        self.engines.get(&id).is_some_and(|engine| engine.is_ready)
    }

    /// Whether there are usable engines, and none of them can resume such a reply.
    pub fn has_only_other_models(&self, fingerprints: Fingerprints) -> bool {
        let can_resume = |engine: &EngineState| engine.is_usable() && engine.can_resume(fingerprints);
        self.usable_engines() > 0 && !self.engines.values().any(can_resume)
    }

    pub fn record_failure(&mut self, id: EngineId) {
        if let Some(engine) = self.engines.get_mut(&id) {
            engine.record_failure();
        }
    }

    /// Chooses an engine, and counts the call on it until [`Self::release`].
    ///
    /// `tie_breaker` orders engines with the same load. It is random, so that gateways do not all choose the same one.
    pub fn assign(&mut self, request: &RoutingRequest, tie_breaker: u64) -> Option<RoutingDecision> {
        let decision = self.choose(request, tie_breaker)?;
        let engine = self.engines.get_mut(&decision.engine)?;
        engine.add_call(request.sequences);
        if let Some(name) = &request.adapter {
            engine.adapters.record_call(name);
        }
        self.placements.lock().record_own(&request.prefixes, decision.engine);
        Some(decision)
    }

    pub fn release(&mut self, id: EngineId) {
        if let Some(engine) = self.engines.get_mut(&id) {
            engine.remove_call();
        }
    }

    /// Like [`Self::release`], for a call that may still be running. It counts for as long as the engine reports it.
    pub fn release_to_other_load(&mut self, id: EngineId) {
        if let Some(engine) = self.engines.get_mut(&id) {
            engine.move_call_to_other_load();
        }
    }

    pub fn usable_engines(&self) -> usize {
        self.engines.values().filter(|engine| engine.is_usable()).count()
    }

    /// Whether there are none at all, not even one that is starting.
    pub fn is_empty(&self) -> bool {
        self.engines.is_empty()
    }

    /// Of the engines that are ready.
    pub fn last_serving_at(&self) -> Option<Instant> {
        self.engines.values().filter(|engine| engine.is_ready).filter_map(|engine| engine.last_serving_at).max()
    }

    /// Of the engines that are ready, since the operator reads no other.
    pub fn total_load(&self) -> u32 {
        self.engines.values().filter(|engine| engine.is_ready).map(EngineState::load).fold(0, u32::saturating_add)
    }

    pub fn has_room(&self) -> bool {
        self.engines.values().any(|engine| engine.has_room(self.max_requests_per_replica))
    }

    /// The usable engine with the least load, even if it is full.
    pub fn least_loaded(&self, excluded: &[EngineId]) -> Option<RoutingDecision> {
        let usable = self.engines.values().filter(|engine| engine.is_usable() && !excluded.contains(&engine.id));
        let engine = usable.min_by_key(|engine| engine.load())?;
        Some(RoutingDecision::new(engine, RoutedBy::Load))
    }

    fn choose(&self, request: &RoutingRequest, tie_breaker: u64) -> Option<RoutingDecision> {
        let mut candidates = self.candidates(request);
        candidates.sort_unstable_by_key(|engine| (engine.load(), engine.id ^ tie_breaker));
        let least_loaded = *candidates.first()?;

        let placements = self.placements.lock();
        for prefix in request.prefixes.iter().rev() {
            let Some(allowed_lead) = allowed_lead(prefix.affinity, least_loaded.load()) else { continue };
            for engine in &candidates {
                let lead = engine.load() - least_loaded.load();
                if lead <= allowed_lead && placements.contains(prefix, engine.id) {
                    return Some(RoutingDecision::new(engine, RoutedBy::Prefix));
                }
            }
        }
        // Another engine would have to give it a slot, which may first have to drain. That is worth as much as a conversation.
        if let Some(name) = &request.adapter
            && let Some(engine) = candidates.iter().find(|engine| engine.adapters.state(name) == AdapterState::InSlot)
            && Some(engine.load() - least_loaded.load())
                <= allowed_lead(PrefixAffinity::Conversation, least_loaded.load())
        {
            return Some(RoutingDecision::new(engine, RoutedBy::Adapter));
        }
        Some(RoutingDecision::new(least_loaded, RoutedBy::Load))
    }

    /// The usable engines that can resume the call if it has begun, and that serve its adapter, even if they are full.
    ///
    /// If none serves the adapter, they are those that can say why. While it is loading there are none. The call would
    /// wait there too, and take the room of one that could run.
    fn suitable_engines<'a>(&'a self, request: &RoutingRequest) -> impl Iterator<Item = &'a EngineState> {
        let required = request.required_fingerprints;
        let usable = self
            .engines
            .values()
            .filter(move |engine| engine.is_usable() && required.is_none_or(|wanted| engine.can_resume(wanted)));
        let state = |engine: &EngineState| {
            request.adapter.as_ref().map(|name| engine.adapters.state(name).min(AdapterState::Served))
        };
        let best = usable.clone().map(state).max();
        usable.filter(move |engine| Some(state(engine)) == best && state(engine) != Some(AdapterState::Loading))
    }

    /// The engines that may take this call now.
    fn candidates(&self, request: &RoutingRequest) -> Vec<&EngineState> {
        let mut candidates: Vec<_> =
            self.suitable_engines(request).filter(|engine| engine.has_room(self.max_requests_per_replica)).collect();
        // A broken engine fails fast and so looks idle. A retry waits for any other, even a full one, and goes back to
        // an engine that has failed it only if there is no other.
        let has_untried_engine =
            self.suitable_engines(request).any(|engine| !request.failed_engines.contains(&engine.id));
        if has_untried_engine {
            candidates.retain(|engine| !request.failed_engines.contains(&engine.id));
        }
        candidates
    }
}

/// How much more load than the least an engine may have, and still get a call whose prefix it has cached.
///
/// Beside an idle engine, one with a load of 3 keeps a shared prompt, and one with 6 a conversation. Beside one with
/// 40, those loads are 50 and 60.
fn allowed_lead(affinity: PrefixAffinity, least_load: u32) -> Option<u32> {
    let lead = (least_load / 4).max(3);
    match affinity {
        PrefixAffinity::None => None,
        PrefixAffinity::SharedPrompt => Some(lead),
        PrefixAffinity::Conversation => Some(2 * lead),
    }
}

#[cfg(test)]
mod tests;
