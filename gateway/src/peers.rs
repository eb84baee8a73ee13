//! What the pods of one gateway tell each other, so that they route alike and serve held calls in one order.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use inflight_serving::Probe;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::backend::{Backends, LineReport, POLL_INTERVAL, QueueReport};

/// Where a gateway serves its [`PeerReport`]. No Service exposes it.
pub const PEER_PORT: u16 = 8001;
/// No call waits for a peer that has been silent for longer.
const MAX_SILENCE: Duration = Duration::from_secs(1);
/// For so long after its start, a gateway may have peers that it has not heard from.
const TIME_TO_FIND_PEERS: Duration = Duration::from_secs(3);

/// The body of `GET /peer/{after}`. Gateways of different releases meet in an upgrade, so fields may only be added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerReport {
    /// Random for each process. A gateway finds itself among its peers, and knows its own report by this.
    instance: u64,
    /// These two are of the one line of a resource's own gateway, as in a [`LineReport`].
    oldest_held_ms: Option<u64>,
    priority: i64,
    /// Of a shared gateway, by backend.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    queues: BTreeMap<String, QueueReport>,
    /// A shared gateway has read every Secret that it was given.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_keys: bool,
    /// Its own placements, but for the first `after`.
    placements: Vec<u64>,
    /// The `after` for the next poll.
    next: u64,
}

pub struct Peers {
    instance: u64,
    started_at: Instant,
    backends: Arc<Backends>,
    pollers: Mutex<HashMap<SocketAddr, PeerPoller>>,
}

struct PeerPoller {
    /// It stays `None` for this process itself.
    last_answer: Arc<Mutex<Option<Answer>>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy)]
struct Answer {
    at: Instant,
    has_keys: bool,
}

impl PeerPoller {
    fn is_responsive(&self) -> bool {
        self.last_answer.lock().is_some_and(|answer| answer.at.elapsed() < MAX_SILENCE)
    }
}

impl Peers {
    pub fn new(backends: Arc<Backends>) -> Self {
        Self { instance: rand::random(), started_at: Instant::now(), backends, pollers: Mutex::default() }
    }

    /// This gateway may be among them.
    pub fn set_addresses(&self, addresses: &[SocketAddr]) {
        let mut pollers = self.pollers.lock();
        pollers.retain(|address, _| addresses.contains(address));
        for &address in addresses {
            pollers.entry(address).or_insert_with(|| {
                let last_answer = Arc::<Mutex<_>>::default();
                let polling = poll(address, self.instance, self.backends.clone(), last_answer.clone());
                PeerPoller { last_answer, _task: AbortOnDropHandle::new(tokio::spawn(polling)) }
            });
        }
    }

    /// The other pods that have answered lately.
    pub fn responsive(&self) -> Vec<SocketAddr> {
        let pollers = self.pollers.lock();
        pollers.iter().filter(|(_, poller)| poller.is_responsive()).map(|(&address, _)| address).collect()
    }

    /// Whether one of them had keys at its last answer, however long ago, or it is too soon to tell.
    pub fn may_have_keys(&self) -> bool {
        let has_keys = |poller: &PeerPoller| poller.last_answer.lock().is_some_and(|answer| answer.has_keys);
        self.started_at.elapsed() < TIME_TO_FIND_PEERS || self.pollers.lock().values().any(has_keys)
    }

    pub fn report(&self, after: u64, has_keys: bool) -> PeerReport {
        let mut queues = BTreeMap::new();
        for backend in self.backends.all() {
            if let Some(queue) = backend.queue.report() {
                queues.insert(backend.name.clone(), queue);
            }
        }
        let only_line = queues.remove("").and_then(|mut queue| queue.lines.remove("")).unwrap_or_default();
        let placements = self.backends.placements.lock();
        PeerReport {
            instance: self.instance,
            oldest_held_ms: only_line.oldest_held_ms,
            priority: only_line.priority,
            queues,
            has_keys,
            placements: placements.own_after(after),
            next: placements.own_total(),
        }
    }
}

async fn poll(
    address: SocketAddr,
    own_instance: u64,
    backends: Arc<Backends>,
    last_answer: Arc<Mutex<Option<Answer>>>,
) {
    let mut probe = Probe::new(address);
    let mut after = 0;
    loop {
        if let Ok(report) = probe.get::<PeerReport>(&format!("/peer/{after}")).await {
            after = report.next;
            if report.instance != own_instance {
                *last_answer.lock() = Some(Answer { at: Instant::now(), has_keys: report.has_keys });
                apply(report, &backends);
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

fn apply(report: PeerReport, backends: &Backends) {
    let PeerReport { instance, oldest_held_ms, priority, mut queues, placements, .. } = report;
    if oldest_held_ms.is_some() {
        let only_line = LineReport { oldest_held_ms, priority, ..LineReport::default() };
        queues.insert(String::new(), QueueReport { lead: None, lines: [(String::new(), only_line)].into() });
    }
    backends.placements.lock().record_from_peer(&placements);
    for backend in backends.all() {
        backend.queue.apply_peer_report(instance, queues.remove(&backend.name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_from_another_release_is_read_with_fields_missing_or_added() {
        let report: PeerReport = serde_json::from_str(r#"{"instance": 7, "next": 3, "added_later": [1]}"#).unwrap();
        assert_eq!(report.instance, 7);
        assert_eq!(report.next, 3);
        assert_eq!(report.oldest_held_ms, None);
        assert!(report.placements.is_empty());
    }
}
