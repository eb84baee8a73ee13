//! The pods of each resource, and the poller that follows them. An event costs the same however many pods there are.

use std::{collections::HashMap, sync::Arc};

use inflight_protocol::AdapterReports;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::reflector::{ObjectRef, Store};
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::{
    identity::{Kind, ParentRef},
    pod::poll_target,
    pod_set::PodSet,
};
use crate::load::{LatencyReading, Poller, Reading};

pub struct PodIndex {
    /// Of the resources.
    pub kind: Kind,
    poller: Poller<ParentRef>,
    groups: Mutex<Groups>,
}

#[derive(Default)]
struct Groups {
    /// Each resource's pods, by their uid.
    pods: HashMap<ParentRef, HashMap<String, Arc<Pod>>>,
    /// By the pod's uid. A pod whose label is changed must leave the group that it was in.
    parents: HashMap<String, ParentRef>,
}

impl PodIndex {
    pub fn new(kind: Kind, changes: broadcast::Sender<ParentRef>) -> Self {
        Self { kind, poller: Poller::new(changes), groups: Mutex::default() }
    }

    /// Takes in a pod that `store` has just gained, updated or lost.
    pub fn update(&self, store: &Store<Pod>, changed: &Pod) {
        let Some(uid) = &changed.metadata.uid else { return };
        let current = store.get(&ObjectRef::from_obj(changed));
        match current.as_deref().and_then(|pod| poll_target(pod, self.kind)) {
            Some(target) => self.poller.follow(target),
            None => self.poller.forget(uid),
        }
        let mut groups = self.groups.lock();
        groups.remove(uid);
        if let Some(pod) = current {
            groups.insert(pod, self.kind);
        }
    }

    /// Starts over, after a whole new list.
    pub fn rebuild(&self, store: &Store<Pod>) {
        let pods = store.state();
        self.poller.follow_only(pods.iter().filter_map(|pod| poll_target(pod, self.kind)));
        let mut groups = Groups::default();
        for pod in pods {
            groups.insert(pod, self.kind);
        }
        *self.groups.lock() = groups;
    }

    pub fn pod_set(&self, parent: &ParentRef) -> PodSet {
        let pods = self.groups.lock().pods.get(parent).map(|pods| pods.values().cloned().collect());
        PodSet::from_pods(pods.unwrap_or_default(), |uid| self.poller.reading(uid))
    }

    pub fn reading(&self, uid: &str) -> Reading {
        self.poller.reading(uid)
    }

    /// See [`Poller::latencies`].
    pub fn latencies(&self, uid: &str) -> LatencyReading {
        self.poller.latencies(uid)
    }

    pub fn adapter_reports(&self, uid: &str) -> Option<Arc<AdapterReports>> {
        self.poller.adapter_reports(uid)
    }
}

impl Groups {
    fn insert(&mut self, pod: Arc<Pod>, kind: Kind) {
        let (Some(uid), Some(parent)) = (pod.metadata.uid.clone(), kind.parent_ref_of(&pod.metadata)) else { return };
        self.parents.insert(uid.clone(), parent.clone());
        self.pods.entry(parent).or_default().insert(uid, pod);
    }

    fn remove(&mut self, uid: &str) {
        let Some(parent) = self.parents.remove(uid) else { return };
        let Some(pods) = self.pods.get_mut(&parent) else { return };
        pods.remove(uid);
        if pods.is_empty() {
            self.pods.remove(&parent);
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::{
        ResourceExt,
        runtime::{reflector::store::Writer, watcher::Event},
    };
    use serde_json::json;

    use super::*;
    use crate::cluster::identity::parent_ref;

    fn pod(name: &str, parent: &str) -> Pod {
        let labels = json!({"inflight.dev/deployment": parent, "app.kubernetes.io/component": "engine"});
        serde_json::from_value(json!({"metadata": {"namespace": "team", "name": name, "uid": name, "labels": labels}}))
            .unwrap()
    }

    fn names(index: &PodIndex, parent: &str) -> Vec<String> {
        index.pod_set(&parent_ref("team", parent)).engines.iter().map(|engine| engine.pod.name_any()).collect()
    }

    #[test]
    fn an_event_touches_only_its_own_pod() {
        let index = PodIndex::new(Kind::InferenceDeployment, broadcast::Sender::new(1));
        let mut writer = Writer::default();
        let store = writer.as_reader();
        for name in ["announced", "unannounced"] {
            writer.apply_watcher_event(&Event::Apply(pod(name, "chat")));
        }
        index.update(&store, &pod("announced", "chat"));
        assert_eq!(names(&index, "chat"), ["announced"]);
        index.rebuild(&store);
        assert_eq!(names(&index, "chat"), ["announced", "unannounced"]);
    }

    #[test]
    fn a_pod_follows_its_label_and_leaves_nothing_behind() {
        let index = PodIndex::new(Kind::InferenceDeployment, broadcast::Sender::new(1));
        let mut writer = Writer::default();
        let mut send = |event: fn(Pod) -> Event<Pod>, pod: Pod| {
            writer.apply_watcher_event(&event(pod.clone()));
            index.update(&writer.as_reader(), &pod);
        };
        send(Event::Apply, pod("a", "chat"));
        send(Event::Apply, pod("b", "chat"));
        send(Event::Apply, pod("a", "code"));
        assert_eq!([names(&index, "chat"), names(&index, "code")], [["b"], ["a"]]);

        send(Event::Delete, pod("a", "code"));
        send(Event::Delete, pod("b", "chat"));
        let groups = index.groups.lock();
        assert!(groups.pods.is_empty() && groups.parents.is_empty());
    }
}
