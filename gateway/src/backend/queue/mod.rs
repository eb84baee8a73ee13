//! The queue. Every call passes through it, and leaves as soon as it is its turn and an engine has room.
//!
//! The balancer is under the queue's lock, so that a call is always counted in exactly one of the two.

mod lines;
mod peer_queues;

use std::{iter, num::NonZeroU32, sync::Arc, time::Instant};

use inflight_protocol::resuming::Fingerprints;
pub use lines::TeamShare;
use lines::{Line, Lines};
use parking_lot::Mutex;
pub use peer_queues::{LineReport, QueueReport};
use peer_queues::{MIN_REPORTED_WAIT, PeerQueues};
use tokio::sync::oneshot;

use super::{
    balancer::{Balancer, RoutingDecision, RoutingRequest},
    endpoints::EngineId,
};

pub struct Queue {
    state: Mutex<State>,
}

struct State {
    max_queued: usize,
    lines: Lines<HeldCall>,
    balancer: Balancer,
    peers: PeerQueues,
}

struct HeldCall {
    routing: RoutingRequest,
    slot_sender: oneshot::Sender<Slot>,
}

/// A call's place in its team's line, which it keeps when it is retried.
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
    team: Arc<str>,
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
        Self { state: Mutex::new(State { max_queued, lines: Lines::new(), balancer, peers: PeerQueues::default() }) }
    }

    /// Calls that are held already stay, even if they are too many now.
    pub fn set_limits(self: &Arc<Self>, max_queued: usize, max_requests_per_replica: Option<NonZeroU32>) {
        let mut state = self.state.lock();
        state.max_queued = max_queued;
        state.balancer.max_requests_per_replica = max_requests_per_replica;
        self.dispatch(&mut state);
    }

    pub fn is_full(&self) -> bool {
        let state = self.state.lock();
        state.lines.num_held() >= state.max_queued && !state.balancer.has_room()
    }

    /// `None` if the call would have to wait and the queue has no room for it. A retry is never refused.
    pub fn enqueue(
        self: &Arc<Self>,
        team: &TeamShare,
        position: QueuePosition,
        routing: RoutingRequest,
    ) -> Option<QueueEntry> {
        let is_retry = routing.has_been_sent;
        let (slot_sender, slot_receiver) = oneshot::channel();
        let mut state = self.state.lock();
        state.lines.line(team).held.insert(position, HeldCall { routing, slot_sender });
        self.dispatch(&mut state);

        let must_wait = state.lines.holds(&team.name, position);
        if must_wait && !is_retry && state.lines.num_held() > state.max_queued && !state.make_room_for(&team.name) {
            state.lines.remove(&team.name, position);
            return None;
        }
        Some(QueueEntry { queue: self.clone(), team: team.name.clone(), position, slot_receiver })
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

    pub fn num_usable_engines(&self) -> usize {
        self.state.lock().balancer.usable_engines()
    }

    pub fn has_no_engine_pod(&self) -> bool {
        self.state.lock().balancer.is_empty()
    }

    pub fn last_serving_at(&self) -> Option<Instant> {
        self.state.lock().balancer.last_serving_at()
    }

    pub fn counts(&self) -> QueueCounts {
        let state = self.state.lock();
        let held = state.lines.iter().flat_map(|(_, line)| line.held.values());
        QueueCounts {
            queued_sequences: held.map(|call| u64::from(call.routing.sequences)).sum(),
            sequences_on_engines: state.balancer.total_load(),
            usable_engines: state.balancer.usable_engines(),
        }
    }

    /// `None` while no call waits, here or at a peer.
    pub fn report(&self) -> Option<QueueReport> {
        let state = self.state.lock();
        if !state.is_contended() {
            return None;
        }
        let mut report = QueueReport::default();
        for (team, line) in state.lines.iter() {
            let first = state.first_in_line(line);
            if let Some(first) = first
                && first.arrived_at.elapsed() >= MIN_REPORTED_WAIT
                && !state.peers.hold_earlier_call(team, first)
            {
                report.lead = Some(report.lead.map_or(line.lead, |least| least.min(line.lead)));
            }
            let line = LineReport {
                oldest_held_ms: first.map(|position| position.arrived_at.elapsed().as_millis() as u64),
                priority: first.map_or(0, |position| position.priority),
                share: line.share,
                dispatched: line.dispatched,
            };
            report.lines.insert(team.to_string(), line);
        }
        Some(report)
    }

    pub fn apply_peer_report(self: &Arc<Self>, instance: u64, report: Option<QueueReport>) {
        let state = &mut *self.state.lock();
        state.peers.update(instance, report, &mut state.lines, Instant::now());
        self.dispatch(state);
    }

    /// Gives slots to held calls: by the teams' shares, and within a team by priority and then oldest first.
    fn dispatch(self: &Arc<Self>, state: &mut State) {
        state.peers.remove_stale(Instant::now());
        while state.balancer.has_room()
            && let Some((call, decision)) = state.take_next_call()
        {
            // A failed send would drop the slot here, and deadlock. It cannot fail: a `QueueEntry` removes its
            // call, under this lock, before it drops the receiver.
            let _ = call.slot_sender.send(Slot { queue: self.clone(), decision, leaves_work: false });
        }
        if !state.is_contended() {
            state.lines.clear();
        }
    }
}

impl State {
    fn is_contended(&self) -> bool {
        self.lines.num_held() > 0 || self.peers.hold_any_call()
    }

    fn take_next_call(&mut self) -> Option<(HeldCall, RoutingDecision)> {
        let (team, position, decision) = self.assign_next_call()?;
        let call = self.lines.remove(&team, position)?;
        // A retry was counted the first time.
        if !call.routing.has_been_sent {
            self.lines.measure_from(iter::once(&*team).chain(self.peers.waiting_teams()));
            self.lines.charge(&team, call.routing.sequences);
        }
        Some((call, decision))
    }

    fn assign_next_call(&mut self) -> Option<(Arc<str>, QueuePosition, RoutingDecision)> {
        let lines = self.lines.in_order();
        // A reply that has begun has had its turn, and goes before every line.
        let begun = lines.iter().map(|&(team, line)| (team, line.held.range(..QueuePosition::after_front())));
        let others = lines.iter().map(|&(team, line)| (team, line.held.range(QueuePosition::after_front()..)));
        for (team, calls) in begun.chain(others) {
            for (&position, call) in calls {
                if self.peers.go_first(team, position) {
                    break;
                }
                // A retry, or a call for an adapter, may get no engine although one has room. Later calls then go
                // ahead of it.
                if let Some(decision) = self.balancer.assign(&call.routing, position.tie_breaker) {
                    return Some((team.clone(), position, decision));
                }
            }
        }
        None
    }

    /// Refuses the last call of a team that holds more than its share of a full queue. False if there is none.
    fn make_room_for(&mut self, team: &str) -> bool {
        let Some(line) = self.lines.longer_than(team) else { return false };
        let Some((&last, _)) = line.held.iter().rfind(|(_, call)| !call.routing.has_been_sent) else { return false };
        line.held.remove(&last);
        true
    }

    /// The first call for which peers should leave a slot free.
    ///
    /// It must be a call that would take the slot. A gateway that can reach no engine has none, a retry may be
    /// avoiding the very engine that has room, and that engine may lack a call's adapter or its model.
    fn first_in_line(&self, line: &Line<HeldCall>) -> Option<QueuePosition> {
        if self.balancer.usable_engines() == 0 {
            return None;
        }
        let (position, _) = line.held.iter().find(|(_, call)| !self.balancer.avoids_an_engine(&call.routing))?;
        Some(*position)
    }
}

impl QueuePosition {
    /// No client can ask for this priority, or for the next.
    const FRONT: i64 = i64::MIN;

    pub fn new(priority: i64, arrived_at: Instant) -> Self {
        Self { priority: priority.max(Self::FRONT + 2), arrived_at, tie_breaker: rand::random() }
    }

    /// For a call whose reply has begun, and so has had its turn.
    pub fn move_to_front(&mut self) {
        self.priority = Self::FRONT;
    }

    /// It is after every call at the front, and before every other.
    fn after_front() -> Self {
        Self { priority: Self::FRONT + 1, arrived_at: Instant::now(), tie_breaker: 0 }
    }

    fn is_at_front(self) -> bool {
        self.priority == Self::FRONT
    }
}

impl QueueEntry {
    /// `None` if it had to make room for another team's call.
    pub async fn wait_for_slot(mut self) -> Option<Slot> {
        (&mut self.slot_receiver).await.ok()
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        self.queue.state.lock().lines.remove(&self.team, self.position);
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
