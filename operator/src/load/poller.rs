//! One task for each pod, so a slow pod delays no other.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc::UnboundedSender, watch},
    time::{Instant, MissedTickBehavior},
};

use super::report::{self, Load, LoadError};

const INTERVAL: Duration = Duration::from_millis(250);

/// A reading outlives this much failure, so one lost packet raises no alarm.
const STALE_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Polling has only just begun.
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
    client: reqwest::Client,
    changes: UnboundedSender<Owner>,
    /// Dropping a receiver ends its pod's task.
    readings: Mutex<HashMap<(String, SocketAddr), watch::Receiver<Reading>>>,
}

impl<Owner: Clone + Send + 'static> Poller<Owner> {
    pub fn new(changes: UnboundedSender<Owner>) -> reqwest::Result<Self> {
        Ok(Self { client: report::client()?, changes, readings: Mutex::default() })
    }

    /// Polls these pods and no others. A pod is polled from the time it is first ready, and stays so if it turns
    /// unready, because its requests are still in flight.
    pub fn follow(&self, targets: impl IntoIterator<Item = Target<Owner>>) {
        let mut readings = self.readings.lock();
        let mut before = std::mem::take(&mut *readings);
        for Target { uid, address, ready, owner } in targets {
            let key = (uid, address);
            if let Some(reading) = before.remove(&key).or_else(|| ready.then(|| self.start(address, owner))) {
                readings.insert(key, reading);
            }
        }
    }

    pub fn reading(&self, uid: String, address: SocketAddr) -> Reading {
        self.readings.lock().get(&(uid, address)).map_or(Reading::Pending, |reading| reading.borrow().clone())
    }

    fn start(&self, address: SocketAddr, owner: Owner) -> watch::Receiver<Reading> {
        let (sender, receiver) = watch::channel(Reading::Pending);
        let (client, changes) = (self.client.clone(), self.changes.clone());
        tokio::spawn(async move {
            let mut ticks = tokio::time::interval(INTERVAL);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let mut last_answer = ticks.tick().await;
            while !sender.is_closed() {
                let reading = match report::fetch(&client, address).await {
                    Ok(load) => {
                        last_answer = Instant::now();
                        Reading::Fresh(load)
                    }
                    Err(cause) if last_answer.elapsed() >= STALE_AFTER => Reading::Stale(cause),
                    Err(_) => sender.borrow().clone(),
                };
                if sender.send_replace(reading.clone()) != reading && changes.send(owner.clone()).is_err() {
                    break;
                }
                ticks.tick().await;
            }
        });
        receiver
    }
}
