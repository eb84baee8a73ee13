//! One polling task for each engine and each peer, so that a slow one delays no other.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use inflight_serving::{AdapterReader, LoadError, LoadReader, Probe};
use parking_lot::Mutex;
use tokio::{sync::watch, task::AbortHandle, time::sleep};

use super::{
    Endpoints, PeerReport,
    endpoints::EngineId,
    queue::Queue,
    status::{EngineStatus, Observations, StatusTracker},
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Pollers {
    hand_over_after: Duration,
    engines: HashMap<EngineId, Weak<EnginePoller>>,
    ready_engines: Vec<Arc<EnginePoller>>,
    peers: HashMap<SocketAddr, Poller>,
}

/// An engine is polled while anything holds this: while it is ready, a request waits for its reply to begin, or
/// a reply can be taken from it.
pub struct EnginePoller {
    /// For how long every poll has timed out.
    ///
    /// A refused connection is no silence: vLLM stops listening when it drains, and still finishes its requests.
    pub silence: watch::Receiver<Duration>,
    /// Any but `Serving` is sent again after every poll.
    pub status: watch::Receiver<EngineStatus>,
    last_read_at: Arc<Mutex<Instant>>,
    _poller: Poller,
}

impl EnginePoller {
    /// Bytes of one of its replies have come.
    pub fn record_read(&self) {
        *self.last_read_at.lock() = Instant::now();
    }
}

/// The polling task's end of an [`EnginePoller`].
struct PollOutputs {
    silence: watch::Sender<Duration>,
    status: watch::Sender<EngineStatus>,
    last_read_at: Arc<Mutex<Instant>>,
}

/// Dropping it stops the task.
struct Poller(AbortHandle);

impl Poller {
    fn spawn(polling: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(polling).abort_handle())
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Pollers {
    pub fn new(hand_over_after: Duration) -> Self {
        Self { hand_over_after, engines: HashMap::new(), ready_engines: Vec::new(), peers: HashMap::new() }
    }

    /// Polls these peers and the ready ones of these engines.
    pub fn set_endpoints(&mut self, endpoints: &Endpoints, queue: &Arc<Queue>) {
        let ready_engines = endpoints.engines.iter().filter(|engine| engine.ready);
        self.ready_engines = ready_engines.map(|engine| self.engine(engine.id(), engine.address, queue)).collect();
        self.engines.retain(|_, poller| poller.strong_count() > 0);

        self.peers.retain(|address, _| endpoints.peers.contains(address));
        for &address in &endpoints.peers {
            self.peers.entry(address).or_insert_with(|| Poller::spawn(poll_peer(queue.clone(), address)));
        }
    }

    /// Starts to poll this engine, unless it is polled already.
    pub fn engine(&mut self, id: EngineId, address: SocketAddr, queue: &Arc<Queue>) -> Arc<EnginePoller> {
        if let Some(poller) = self.engines.get(&id).and_then(Weak::upgrade) {
            return poller;
        }
        let outputs = PollOutputs {
            silence: watch::Sender::new(Duration::ZERO),
            status: watch::Sender::new(EngineStatus::Serving),
            last_read_at: Arc::new(Mutex::new(Instant::now())),
        };
        let poller = Arc::new(EnginePoller {
            silence: outputs.silence.subscribe(),
            status: outputs.status.subscribe(),
            last_read_at: outputs.last_read_at.clone(),
            _poller: Poller::spawn(poll_engine(queue.clone(), id, address, self.hand_over_after, outputs)),
        });
        self.engines.insert(id, Arc::downgrade(&poller));
        poller
    }
}

async fn poll_engine(
    queue: Arc<Queue>,
    id: EngineId,
    address: SocketAddr,
    hand_over_after: Duration,
    outputs: PollOutputs,
) {
    let PollOutputs { silence, status, last_read_at } = outputs;
    let mut tracker = StatusTracker::new(hand_over_after, Instant::now());
    let mut probe = Probe::new(address);
    // The gateway does not know the runtime, and the correction changes nothing for ours.
    let mut reader = LoadReader::corrected();
    let mut adapters = AdapterReader::default();
    let mut timing_out_since = Instant::now();
    loop {
        queue.update_balancer(|balancer| balancer.begin_poll(id));
        let reply = reader.read(&mut probe).await;
        // Before the reading counts, so that a new engine gets no call until its adapters are known.
        if let Ok(load) = &reply
            && let Some(reports) = adapters.read_if_changed(&mut probe, load).await
        {
            queue.update_balancer(|balancer| balancer.set_adapters(id, &reports.adapters));
        }
        let now = Instant::now();
        if reply != Err(LoadError::Timeout) {
            timing_out_since = now;
        }
        if reply == Err(LoadError::Refused) {
            // What answers next is a new process.
            reader = LoadReader::corrected();
        }
        // Each send wakes every request that waits for this engine.
        if *silence.borrow() != now - timing_out_since {
            silence.send_replace(now - timing_out_since);
        }
        let observed = Observations { is_ready: queue.is_engine_ready(id), last_read_at: *last_read_at.lock() };
        let latest = tracker.after_poll(&reply, observed, now);
        if latest != EngineStatus::Serving || *status.borrow() != EngineStatus::Serving {
            status.send_replace(latest);
        }
        // After the above, so that a call that this gives to the engine does not see a silence that has ended.
        queue.update_balancer(|balancer| balancer.end_poll(id, reply, now));
        sleep(POLL_INTERVAL).await;
    }
}

async fn poll_peer(queue: Arc<Queue>, address: SocketAddr) {
    let mut probe = Probe::new(address);
    let mut after = 0;
    loop {
        if let Ok(report) = probe.get::<PeerReport>(&format!("/peer/{after}")).await {
            after = report.next;
            queue.apply_peer_report(&report);
        }
        sleep(POLL_INTERVAL).await;
    }
}
