//! One task for each pod, so a slow pod delays no other.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    net::SocketAddr,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{broadcast, watch},
    time::{Instant, MissedTickBehavior},
};

use super::{Load, LoadError, Probe, STALE_AFTER};

const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// Polling has not begun, or only just.
    Pending,
    Fresh(Load),
    Stale(LoadError),
}

/// A pod that has an address. `owner` is sent to the poller's channel whenever the pod's reading changes.
pub struct Target<Owner> {
    pub uid: String,
    pub address: SocketAddr,
    pub ready: bool,
    pub owner: Owner,
}

pub struct Poller<Owner> {
    changes: broadcast::Sender<Owner>,
    started: Instant,
    phases: RandomState,
    /// By the pod's uid. Dropping a receiver ends its task.
    readings: Mutex<HashMap<String, (SocketAddr, watch::Receiver<Reading>)>>,
}

impl<Owner: Clone + Hash + Send + 'static> Poller<Owner> {
    pub fn new(changes: broadcast::Sender<Owner>) -> Self {
        Self { changes, started: Instant::now(), phases: RandomState::new(), readings: Mutex::default() }
    }

    /// Polls these pods and no others. A pod is polled from the time it is first ready, and stays so if it turns
    /// unready, because its requests are still in flight.
    pub fn follow(&self, targets: impl IntoIterator<Item = Target<Owner>>) {
        let mut readings = self.readings.lock();
        let mut before = std::mem::take(&mut *readings);
        for Target { uid, address, ready, owner } in targets {
            let running = before.remove(&uid).filter(|(polled, _)| *polled == address);
            if let Some(polling) = running.or_else(|| ready.then(|| (address, self.start(address, owner)))) {
                readings.insert(uid, polling);
            }
        }
    }

    pub fn reading(&self, uid: &str) -> Reading {
        self.readings.lock().get(uid).map_or(Reading::Pending, |(_, reading)| reading.borrow().clone())
    }

    fn start(&self, address: SocketAddr, owner: Owner) -> watch::Receiver<Reading> {
        let (sender, receiver) = watch::channel(Reading::Pending);
        let changes = self.changes.clone();
        // One owner's pods are read together, so that their sum is that of one moment.
        let phase = Duration::from_millis(self.phases.hash_one(&owner) % INTERVAL.as_millis() as u64);
        let mut ticks = tokio::time::interval_at(self.started + phase, INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        tokio::spawn(async move {
            let (mut probe, mut last_answer) = (Probe::new(address), Instant::now());
            while !sender.is_closed() {
                ticks.tick().await;
                let reading = match probe.get("/load").await {
                    Ok(load) => {
                        last_answer = Instant::now();
                        Reading::Fresh(load)
                    }
                    Err(cause) if last_answer.elapsed() >= STALE_AFTER => Reading::Stale(cause),
                    Err(_) => continue,
                };
                if sender.send_replace(reading.clone()) != reading {
                    // Nobody listens on a replica that does not lead.
                    let _ = changes.send(owner.clone());
                }
            }
        });
        receiver
    }
}
