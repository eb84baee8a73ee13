//! One polling task for each engine, so that a slow one delays no other.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use inflight_protocol::Load;
use inflight_serving::{AdapterReader, LoadError, LoadReader, Probe, key_hash};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    BackendSettings,
    endpoints::{EngineEndpoint, EngineId},
    queue::Queue,
    status::{EngineStatus, Observations, StatusTracker},
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

type Settings = watch::Receiver<Arc<BackendSettings>>;

pub struct Pollers {
    settings: Settings,
    engines: HashMap<EngineId, Weak<EnginePoller>>,
    ready_engines: Vec<Arc<EnginePoller>>,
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
    _task: AbortOnDropHandle<()>,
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

impl Pollers {
    pub fn new(settings: Settings) -> Self {
        Self { settings, engines: HashMap::new(), ready_engines: Vec::new() }
    }

    /// Polls the ready ones.
    pub fn set_engines(&mut self, engines: &[EngineEndpoint], queue: &Arc<Queue>) {
        let ready_engines = engines.iter().filter(|engine| engine.ready);
        self.ready_engines = ready_engines.map(|engine| self.engine(engine.id(), engine.address, queue)).collect();
        self.engines.retain(|_, poller| poller.strong_count() > 0);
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
            _task: AbortOnDropHandle::new(tokio::spawn(poll_engine(
                queue.clone(),
                id,
                address,
                self.settings.clone(),
                outputs,
            ))),
        });
        self.engines.insert(id, Arc::downgrade(&poller));
        poller
    }
}

/// A pool's engine that has another resource's model, or none, is like one that drains. Its counts are not ours.
fn own_load(load: Load, settings: &BackendSettings) -> Load {
    let Some(pool) = load.pool else { return load };
    let is_ours = settings.hand_over_key.as_ref().is_some_and(|key| pool.serves(key_hash(key.as_bytes())));
    if is_ours { load } else { Load { draining: true, ..Load::default() } }
}

async fn poll_engine(queue: Arc<Queue>, id: EngineId, address: SocketAddr, settings: Settings, outputs: PollOutputs) {
    let PollOutputs { silence, status, last_read_at } = outputs;
    let mut tracker = StatusTracker::new(Instant::now());
    let mut probe = Probe::new(address);
    // The gateway does not know the runtime, and the correction changes nothing for ours.
    let mut reader = LoadReader::corrected();
    let mut adapters = AdapterReader::default();
    let mut timing_out_since = Instant::now();
    loop {
        queue.update_balancer(|balancer| balancer.begin_poll(id));
        let reply = reader.read(&mut probe).await.map(|load| own_load(load, &settings.borrow()));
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
        let latest = tracker.after_poll(&reply, observed, settings.borrow().hand_over_after, now);
        if latest != EngineStatus::Serving || *status.borrow() != EngineStatus::Serving {
            status.send_replace(latest);
        }
        // After the above, so that a call that this gives to the engine does not see a silence that has ended.
        queue.update_balancer(|balancer| balancer.end_poll(id, reply, now));
        sleep(POLL_INTERVAL).await;
    }
}
