//! The queue. Every call passes through it, and leaves as soon as it is first in line and an engine has room.
//!
//! The balancer is under the queue's lock, so that a call is always counted in exactly one of the two.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use inflight_protocol::resuming::Fingerprints;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    balancer::{Balancer, RoutingDecision, RoutingRequest},
    endpoints::EngineId,
    peers::{PeerQueues, PeerReport},
};

pub struct Queue {
    /// See [`PeerReport::instance`].
    instance: u64,
    max_queued: usize,
    state: Mutex<State>,
}

struct State {
    held: BTreeMap<QueuePosition, HeldCall>,
    balancer: Balancer,
    peers: PeerQueues,
}

struct HeldCall {
    routing: RoutingRequest,
    slot_sender: oneshot::Sender<Slot>,
}

/// A call's place in the order, which it keeps when it is retried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuePosition {
    /// Lower goes first, as on an engine. One that does not schedule by priority refuses any but 0.
    priority: i64,
    pub arrived_at: Instant,
    /// Random. It decides between calls that arrived together, and between engines with the same load.
    tie_breaker: u64,
}

/// A call's entry in the queue. Dropping it leaves the queue.
pub struct QueueEntry {
    queue: Arc<Queue>,
    position: QueuePosition,
    slot_receiver: oneshot::Receiver<Slot>,
}

/// A call's share of an engine. Dropping it lets the next call in.
pub struct Slot {
    queue: Arc<Queue>,
    pub decision: RoutingDecision,
    /// The engine may still be working when it is dropped.
    leaves_work: bool,
}

/// All from one instant.
pub struct QueueCounts {
    pub queued_sequences: u64,
    /// From any caller.
    pub sequences_on_engines: u32,
    pub usable_engines: usize,
}

impl Queue {
    pub fn new(balancer: Balancer, max_queued: usize) -> Self {
        let state = State { held: BTreeMap::new(), balancer, peers: PeerQueues::default() };
        Self { instance: rand::random(), max_queued, state: Mutex::new(state) }
    }

    pub fn is_full(&self) -> bool {
        let state = self.state.lock();
        state.held.len() >= self.max_queued && !state.balancer.has_room()
    }

    /// `None` if the call would have to wait and the queue is full. A retry is never refused.
    pub fn enqueue(self: &Arc<Self>, position: QueuePosition, routing: RoutingRequest) -> Option<QueueEntry> {
        let is_retry = routing.has_been_sent;
        let (slot_sender, slot_receiver) = oneshot::channel();
        let mut state = self.state.lock();
        state.held.insert(position, HeldCall { routing, slot_sender });
        self.dispatch(&mut state);

        let must_wait = state.held.contains_key(&position);
        if must_wait && !is_retry && state.held.len() > self.max_queued {
            state.held.remove(&position);
            return None;
        }
        Some(QueueEntry { queue: self.clone(), position, slot_receiver })
    }

    /// A slot for a call that has an engine already, if another has room now. It waits for none.
    pub fn try_assign(self: &Arc<Self>, routing: &RoutingRequest) -> Option<Slot> {
        let decision = self.state.lock().balancer.assign(routing, rand::random())?;
        Some(Slot { queue: self.clone(), decision, leaves_work: false })
    }

    /// Changes what is known of the engines, and then dispatches the calls that can now go.
    pub fn update_balancer(self: &Arc<Self>, update: impl FnOnce(&mut Balancer)) {
        let mut state = self.state.lock();
        update(&mut state.balancer);
        self.dispatch(&mut state);
    }

    /// For a request that needs no slot. The engine may be full.
    pub fn least_loaded_engine(&self, excluded: &[EngineId]) -> Option<RoutingDecision> {
        self.state.lock().balancer.least_loaded(excluded)
    }

    pub fn is_engine_ready(&self, engine: EngineId) -> bool {
        self.state.lock().balancer.is_ready(engine)
    }

    pub fn has_only_other_models(&self, fingerprints: Fingerprints) -> bool {
        self.state.lock().balancer.has_only_other_models(fingerprints)
    }

    pub fn any_engine_knows_adapter(&self, name: &str) -> bool {
        self.state.lock().balancer.any_engine_knows_adapter(name)
    }

    pub fn counts(&self) -> QueueCounts {
        let state = self.state.lock();
        QueueCounts {
            queued_sequences: state.held.values().map(|call| u64::from(call.routing.sequences)).sum(),
            sequences_on_engines: state.balancer.total_load(),
            usable_engines: state.balancer.usable_engines(),
        }
    }

    pub fn peer_report(&self, after: u64) -> PeerReport {
        let state = self.state.lock();
        let placements = &state.balancer.placements;
        let first = state.first_in_line();
        PeerReport {
            instance: self.instance,
            oldest_held_ms: first.map(|position| position.arrived_at.elapsed().as_millis() as u64),
            priority: first.map_or(0, |position| position.priority),
            placements: placements.own_after(after),
            next: placements.own_total(),
        }
    }

    pub fn apply_peer_report(self: &Arc<Self>, report: &PeerReport) {
        if report.instance == self.instance {
            return;
        }
        let mut state = self.state.lock();
        state.balancer.placements.record_from_peer(&report.placements);
        state.peers.update(report, Instant::now());
        self.dispatch(&mut state);
    }

    /// Gives slots to held calls, by priority and then oldest first.
    fn dispatch(self: &Arc<Self>, state: &mut State) {
        state.peers.remove_stale(Instant::now());
        let mut assigned = Vec::new();
        for (&position, call) in &state.held {
            if !state.balancer.has_room() || state.peers.hold_earlier_call(position.priority, position.arrived_at) {
                break;
            }
            // A retry, or a call for an adapter, may get no engine although one has room. Later calls then go ahead of it.
            if let Some(decision) = state.balancer.assign(&call.routing, position.tie_breaker) {
                assigned.push((position, decision));
            }
        }
        for (position, decision) in assigned {
            if let Some(call) = state.held.remove(&position) {
                // A failed send would drop the slot here, and deadlock. It cannot fail: a `QueueEntry` removes its
                // call, under this lock, before it drops the receiver.
                let _ = call.slot_sender.send(Slot { queue: self.clone(), decision, leaves_work: false });
            }
        }
    }
}

impl State {
    /// The first call for which peers should leave a slot free.
    ///
    /// It must be a call that would take the slot. A gateway that can reach no engine has none, a retry may be
    /// avoiding the very engine that has room, and that engine may lack a call's adapter or its model.
    fn first_in_line(&self) -> Option<QueuePosition> {
        if self.balancer.usable_engines() == 0 {
            return None;
        }
        let (position, _) = self.held.iter().find(|(_, call)| !self.balancer.avoids_an_engine(&call.routing))?;
        Some(*position)
    }
}

impl QueuePosition {
    pub fn new(priority: i64, arrived_at: Instant) -> Self {
        Self { priority, arrived_at, tie_breaker: rand::random() }
    }

    /// For a call whose reply has begun, and so has had its turn.
    pub fn move_to_front(&mut self) {
        self.priority = i64::MIN;
    }
}

impl QueueEntry {
    pub async fn wait_for_slot(mut self) -> Option<Slot> {
        (&mut self.slot_receiver).await.ok()
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        self.queue.state.lock().held.remove(&self.position);
    }
}

impl Slot {
    /// Gives up the slot while the engine may still be working. From here on its `/load` says whether it is.
    pub fn count_by_engine_load(mut self) {
        self.leaves_work = true;
        drop(self);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let engine = self.decision.engine;
        if self.leaves_work {
            self.queue.update_balancer(|balancer| balancer.release_to_other_load(engine));
        } else {
            self.queue.update_balancer(|balancer| balancer.release(engine));
        }
    }
}
