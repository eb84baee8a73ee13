//! Keeps a reading of every pod's `/load`. There is one task for each pod, so a slow pod delays no other.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, Hash, RandomState},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use inflight_policy::POLL_INTERVAL;
use inflight_protocol::{AdapterReports, Latencies, Load, STALE_AFTER};
use inflight_serving::{AdapterReader, LoadError, LoadReader, Probe};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{
    sync::{broadcast, watch},
    time::{Instant, Interval, MissedTickBehavior},
};

/// Latencies are ten times the size of a count, so they are read less often, and only while someone asks for them.
const LATENCY_INTERVAL: Duration = Duration::from_secs(1);

/// The one field that is read of `/load?latency=true`.
#[derive(Deserialize)]
struct LatencyReply {
    latency: Latencies,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reading<T = Load> {
    /// Polling has not begun, or only just.
    Pending,
    Fresh(T),
    Stale(LoadError),
    /// Of a pool's engine that is lent to the resource, and does not serve its model yet.
    NotServing,
}

#[derive(Clone, Debug, Default)]
pub enum LatencyReading {
    /// The pod has not answered yet, or has not been asked.
    #[default]
    Pending,
    /// The pod gives no latencies, as vLLM's do not.
    NotReported,
    Fresh(Arc<Latencies>),
}

/// The server in a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    /// Our engine or gateway.
    Inflight,
    /// Each restart is a new process with a new count, which the last one's correction does not fit.
    Vllm { restarts: i32 },
}

/// A pod that has an address. `parent` is sent to the poller's channel whenever the pod's reading changes.
pub struct Target<Parent> {
    pub uid: String,
    pub address: SocketAddr,
    pub server: Server,
    pub ready: bool,
    pub parent: Parent,
}

impl<Parent: Eq> Target<Parent> {
    /// Whether one polling task can go on from this to the other.
    fn is_same_server(&self, other: &Self) -> bool {
        self.address == other.address && self.server == other.server && self.parent == other.parent
    }
}

pub struct Poller<Parent> {
    changes: broadcast::Sender<Parent>,
    started: Instant,
    /// Spreads the parents over the polling interval.
    phases: RandomState,
    /// By the pod's uid. Dropping one ends its task.
    pods: Mutex<HashMap<String, PollTask<Parent>>>,
}

struct PollTask<Parent> {
    target: Target<Parent>,
    reading: watch::Receiver<Reading>,
    details: Arc<Details>,
}

/// What is read beside the load.
#[derive(Default)]
struct Details {
    latencies: Mutex<LatencySubscription>,
    adapters: Mutex<Option<Arc<AdapterReports>>>,
}

/// A pod's latencies are read for as long as someone keeps asking for them.
#[derive(Default)]
struct LatencySubscription {
    asked_at: Option<Instant>,
    latest: LatencyReading,
}

impl<Parent: Clone + Eq + Hash + Send + 'static> Poller<Parent> {
    pub fn new(changes: broadcast::Sender<Parent>) -> Self {
        Self { changes, started: Instant::now(), phases: RandomState::new(), pods: Mutex::default() }
    }

    /// A pod is polled from the time it is first ready, and stays so if it turns unready, because its requests are
    /// still in flight.
    pub fn follow(&self, target: Target<Parent>) {
        let mut pods = self.pods.lock();
        if pods.get(&target.uid).is_some_and(|task| task.target.is_same_server(&target)) {
            return;
        }
        pods.remove(&target.uid);
        if target.ready {
            pods.insert(target.uid.clone(), self.start(target));
        }
    }

    pub fn forget(&self, uid: &str) {
        self.pods.lock().remove(uid);
    }

    /// Follows these pods, and forgets all others.
    pub fn follow_only(&self, targets: impl IntoIterator<Item = Target<Parent>>) {
        let mut uids = HashSet::new();
        for target in targets {
            uids.insert(target.uid.clone());
            self.follow(target);
        }
        self.pods.lock().retain(|uid, _| uids.contains(uid));
    }

    pub fn reading(&self, uid: &str) -> Reading {
        self.pods.lock().get(uid).map_or(Reading::Pending, |task| task.reading.borrow().clone())
    }

    /// The latest reading. Asking also renews the subscription.
    pub fn latencies(&self, uid: &str) -> LatencyReading {
        let pods = self.pods.lock();
        let Some(task) = pods.get(uid) else { return LatencyReading::Pending };
        let mut subscription = task.details.latencies.lock();
        subscription.asked_at = Some(Instant::now());
        subscription.latest.clone()
    }

    /// `None` until the pod has answered.
    pub fn adapter_reports(&self, uid: &str) -> Option<Arc<AdapterReports>> {
        self.pods.lock().get(uid)?.details.adapters.lock().clone()
    }

    fn start(&self, target: Target<Parent>) -> PollTask<Parent> {
        let parent = target.parent.clone();
        // One parent's pods are read together, so that their sum is that of one moment.
        let phase = Duration::from_millis(self.phases.hash_one(&parent) % POLL_INTERVAL.as_millis() as u64);
        let mut ticks = tokio::time::interval_at(self.started + phase, POLL_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);

        let changes = self.changes.clone();
        let announce_change = move || {
            // Nobody listens on a replica that does not lead.
            let _ = changes.send(parent.clone());
        };
        let (sender, reading) = watch::channel(Reading::Pending);
        let details = Arc::<Details>::default();
        let reader = match target.server {
            Server::Inflight => LoadReader::Exact,
            Server::Vllm { .. } => LoadReader::corrected(),
        };
        tokio::spawn(poll(target.address, reader, ticks, sender, details.clone(), announce_change));
        PollTask { target, reading, details }
    }
}

/// Runs until the pod's [`PollTask`] is dropped.
async fn poll(
    address: SocketAddr,
    mut reader: LoadReader,
    mut ticks: Interval,
    sender: watch::Sender<Reading>,
    details: Arc<Details>,
    announce_change: impl Fn(),
) {
    let mut probe = Probe::new(address);
    let mut adapters = AdapterReader::default();
    let mut last_answer = Instant::now();
    let mut latencies_due = last_answer;
    while !sender.is_closed() {
        ticks.tick().await;
        let reading = match reader.read(&mut probe).await {
            Ok(load) => {
                last_answer = Instant::now();
                if let Some(reports) = adapters.read_if_changed(&mut probe, &load).await {
                    *details.adapters.lock() = Some(Arc::new(reports));
                }
                Reading::Fresh(load)
            }
            Err(cause) if last_answer.elapsed() >= STALE_AFTER => Reading::Stale(cause),
            Err(_) => continue,
        };
        let previous = sender.send_replace(reading.clone());
        if reading != previous {
            announce_change();
        }
        if last_answer >= latencies_due {
            latencies_due = last_answer + LATENCY_INTERVAL;
            read_latencies(&mut probe, &details.latencies).await;
        }
    }
}

async fn read_latencies(probe: &mut Probe, subscription: &Mutex<LatencySubscription>) {
    if subscription.lock().asked_at.is_none_or(|at| at.elapsed() > STALE_AFTER) {
        // If the old reading stayed, a goal that is set tomorrow would be judged on all that happened since it.
        subscription.lock().latest = LatencyReading::Pending;
        return;
    }
    match probe.get::<LatencyReply>("/load?latency=true").await {
        Ok(reply) => subscription.lock().latest = LatencyReading::Fresh(Arc::new(reply.latency)),
        Err(LoadError::Malformed | LoadError::Status(_)) => subscription.lock().latest = LatencyReading::NotReported,
        Err(_) => {}
    }
}
