//! The pods of shared gateways, each with its report on all the resources that have joined.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use inflight_crds::GATEWAY_LABEL;
use inflight_policy::POLL_INTERVAL;
use inflight_protocol::{
    Load, STALE_AFTER,
    shared_gateway::{BackendLoad, SHARED_LOAD_PATH, SharedLoad},
};
use inflight_serving::Probe;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, runtime::reflector::Store};
use parking_lot::Mutex;
use tokio::{
    sync::{broadcast, watch},
    time::{Instant, MissedTickBehavior},
};

use super::{
    identity::{ParentRef, parent_ref, parent_ref_of},
    pod::{address, has_finished, takes_traffic},
    pod_set::PolledPod,
};
use crate::load::Reading;

pub const SELECTOR: &str = "inflight.dev/gateway,app.kubernetes.io/component=gateway";

type SharedReading = Reading<Arc<SharedLoad<Load>>>;

pub struct SharedPod {
    pub pod: Arc<Pod>,
    pub reading: SharedReading,
}

impl SharedPod {
    pub fn is_of(&self, gateway: &str) -> bool {
        self.pod.labels().get(GATEWAY_LABEL).is_some_and(|name| name == gateway)
    }

    pub fn takes_traffic(&self) -> bool {
        takes_traffic(&self.pod)
    }

    pub fn is_terminating(&self) -> bool {
        self.pod.metadata.deletion_timestamp.is_some()
    }

    pub fn report(&self) -> Option<&SharedLoad<Load>> {
        match &self.reading {
            Reading::Fresh(report) => Some(report),
            _ => None,
        }
    }

    pub fn backend(&self, resource: &str) -> Option<&BackendLoad<Load>> {
        self.report()?.backends.get(resource)
    }

    /// As one of a resource's gateways, if it is that. A pod that has not reported is taken to be one if it is of
    /// one of `expected_gateways`, so that its load is unknown and not zero.
    pub fn as_gateway_of(&self, resource: &str, expected_gateways: &[&str]) -> Option<PolledPod> {
        let is_expected = self.takes_traffic() && expected_gateways.iter().any(|gateway| self.is_of(gateway));
        let reading = match &self.reading {
            Reading::Fresh(_) => Reading::Fresh(self.backend(resource)?.load),
            Reading::Pending if is_expected => Reading::Pending,
            Reading::Stale(cause) if is_expected => Reading::Stale(cause.clone()),
            _ => return None,
        };
        Some(PolledPod { pod: self.pod.clone(), reading })
    }

    /// As a pod of its InferenceGateway, for which only the changes of its keys matter.
    pub fn as_polled(&self) -> PolledPod {
        let reading = match &self.reading {
            Reading::Fresh(report) => {
                Reading::Fresh(Load { key_changes: report.keys.as_ref().map(|keys| keys.changes), ..Load::default() })
            }
            Reading::Pending | Reading::NotServing => Reading::Pending,
            Reading::Stale(cause) => Reading::Stale(cause.clone()),
        };
        PolledPod { pod: self.pod.clone(), reading }
    }
}

pub struct SharedPods {
    changes: broadcast::Sender<ParentRef>,
    /// By the pod's uid.
    pods: Mutex<HashMap<String, FollowedPod>>,
}

struct FollowedPod {
    pod: Arc<Pod>,
    /// Also while the pod is not ready, since its report may say why. Dropping it ends the polling.
    reading: Option<watch::Receiver<SharedReading>>,
}

impl SharedPods {
    pub fn new(changes: broadcast::Sender<ParentRef>) -> Self {
        Self { changes, pods: Mutex::default() }
    }

    /// They are few, so every event goes through them all.
    pub fn follow(&self, store: &Store<Pod>) {
        let mut pods = self.pods.lock();
        let mut before = std::mem::take(&mut *pods);
        for pod in store.state_filter(|pod| !has_finished(pod)) {
            let (Some(uid), Some(gateway)) = (pod.uid(), parent_ref_of(&pod.metadata)) else { continue };
            let same_server = before.remove(&uid).filter(|earlier| address(&earlier.pod) == address(&pod));
            let mut reading = same_server.and_then(|earlier| earlier.reading);
            if let (None, Some(address)) = (&reading, address(&pod)) {
                let sender = watch::Sender::new(Reading::Pending);
                reading = Some(sender.subscribe());
                tokio::spawn(poll(address, gateway, sender, self.changes.clone()));
            }
            pods.insert(uid, FollowedPod { pod, reading });
        }
    }

    /// Sorted by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<SharedPod> {
        let mut found = Vec::new();
        for FollowedPod { pod, reading } in self.pods.lock().values() {
            if pod.metadata.namespace.as_deref() == Some(namespace) {
                let reading = reading.as_ref().map_or(Reading::Pending, |reading| reading.borrow().clone());
                found.push(SharedPod { pod: pod.clone(), reading });
            }
        }
        found.sort_by(|one, other| one.pod.metadata.name.cmp(&other.pod.metadata.name));
        found
    }
}

async fn poll(
    address: SocketAddr,
    gateway: ParentRef,
    sender: watch::Sender<SharedReading>,
    changes: broadcast::Sender<ParentRef>,
) {
    let mut probe = Probe::new(address);
    let mut ticks = tokio::time::interval(POLL_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut last_answer = Instant::now();
    let mut previous = Arc::<SharedLoad<Load>>::default();
    while !sender.is_closed() {
        ticks.tick().await;
        match probe.get(SHARED_LOAD_PATH).await.map(Arc::new) {
            Ok(report) => {
                last_answer = Instant::now();
                sender.send_replace(Reading::Fresh(Arc::clone(&report)));
                for changed in changed_resources(&gateway, &previous, &report) {
                    // Nobody listens on a replica that does not lead.
                    let _ = changes.send(changed);
                }
                previous = report;
            }
            Err(cause) if last_answer.elapsed() >= STALE_AFTER => _ = sender.send_replace(Reading::Stale(cause)),
            Err(_) => {}
        }
    }
}

fn changed_resources(gateway: &ParentRef, previous: &SharedLoad<Load>, latest: &SharedLoad<Load>) -> Vec<ParentRef> {
    let namespace = gateway.namespace.as_deref().unwrap_or_default();
    // The rest changes with the engines' own load, which is announced anyway.
    let urgent = |backend: &BackendLoad<Load>| (backend.port, backend.load.queued, backend.load.wants_engine);
    let backends = latest
        .backends
        .iter()
        .filter(|&(name, backend)| previous.backends.get(name).map(urgent) != Some(urgent(backend)));
    let mut changed = Vec::from_iter(backends.map(|(name, _)| parent_ref(namespace, name)));
    if latest.config_version != previous.config_version || latest.keys != previous.keys {
        changed.push(gateway.clone());
    }
    changed
}
