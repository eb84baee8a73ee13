//! A resource's pods with their readings, and the totals that follow from them. Pure.

use std::{sync::Arc, time::Duration};

use inflight_crds::GATEWAY_LABEL;
use inflight_policy::Sample;
use inflight_protocol::{Load, still_queued};
use inflight_serving::LoadError;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{
    identity::Component,
    pod::{address, has_finished, is_canary, is_ready, pool_of, start_time, takes_traffic},
};
use crate::load::Reading;

pub struct PolledPod {
    pub pod: Arc<Pod>,
    pub reading: Reading,
}

impl PolledPod {
    pub fn load(&self) -> Option<&Load> {
        match &self.reading {
            Reading::Fresh(load) => Some(load),
            _ => None,
        }
    }

    pub fn is_terminating(&self) -> bool {
        self.pod.metadata.deletion_timestamp.is_some()
    }

    /// Whether it is an InferenceGateway's.
    pub fn is_shared(&self) -> bool {
        self.pod.labels().contains_key(GATEWAY_LABEL) && Component::of(&self.pod.metadata) == Some(Component::Gateway)
    }

    pub fn takes_traffic(&self) -> bool {
        takes_traffic(&self.pod) && self.reading != Reading::NotServing
    }

    /// Why the pod is silent, if it is: it takes traffic, and has given no valid count for some time.
    fn load_error(&self) -> Option<&LoadError> {
        match &self.reading {
            Reading::Stale(cause) if self.takes_traffic() => Some(cause),
            _ => None,
        }
    }

    /// A canary is no capacity on its way: it may wait for room for days.
    fn is_starting(&self) -> bool {
        let is_pod_starting = self.reading == Reading::Pending && !is_ready(&self.pod);
        (is_pod_starting || self.reading == Reading::NotServing) && !self.is_terminating() && !is_canary(&self.pod)
    }

    /// How long it took until it served. For a pool's engine that is its load, however old its pod is.
    fn start_time(&self) -> Option<Duration> {
        if pool_of(&self.pod).is_none() {
            return start_time(&self.pod);
        }
        Duration::try_from_secs_f64(self.load()?.pool?.load_seconds?).ok()
    }

    /// Whether it has just begun to take traffic, and its first reading is on its way.
    pub fn is_pending(&self) -> bool {
        self.reading == Reading::Pending && self.takes_traffic()
    }
}

/// Each list is sorted by name, and has the terminating pods too.
#[derive(Default)]
pub struct PodSet {
    pub engines: Vec<PolledPod>,
    /// Its own, and then those of a shared gateway, each with the load of this resource alone.
    pub gateways: Vec<PolledPod>,
}

impl PodSet {
    pub fn from_pods(mut pods: Vec<Arc<Pod>>, read: impl Fn(&str) -> Reading) -> Self {
        // A ReplicaSet replaces a finished pod. A canary's end is the result of its trial.
        pods.retain(|pod| !has_finished(pod) || is_canary(pod));
        pods.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
        let mut pod_set = Self::default();
        for pod in pods {
            let reading = match &pod.metadata.uid {
                Some(uid) if address(&pod).is_some() => read(uid),
                _ => Reading::Pending,
            };
            match Component::of(&pod.metadata) {
                Some(Component::Engine) => pod_set.engines.push(PolledPod { pod, reading }),
                Some(Component::Gateway) => pod_set.gateways.push(PolledPod { pod, reading }),
                None => {}
            }
        }
        pod_set
    }

    pub fn all(&self) -> impl Iterator<Item = &PolledPod> {
        self.engines.iter().chain(&self.gateways)
    }

    pub fn own_gateways(&self) -> impl Iterator<Item = &PolledPod> {
        self.gateways.iter().filter(|polled| !polled.is_shared())
    }

    pub fn engine_loads(&self) -> impl Iterator<Item = &Load> {
        self.engines.iter().filter_map(PolledPod::load)
    }

    /// What the gateways hold. The rest of what they have open is on the engines, and counted there.
    pub fn queued(&self) -> u64 {
        still_queued(self.gateways.iter().filter_map(PolledPod::load), self.on_engines())
    }

    /// The same, but at least 1 if a route wishes for an engine, though another of its sides has answered the calls.
    pub fn demand_at_gateways(&self) -> u64 {
        let wants_engine = self.gateways.iter().filter_map(PolledPod::load).any(|load| load.wants_engine);
        self.queued().max(wants_engine.into())
    }

    /// What has left a shared gateway since the engines were read. Its pods serve many resources, so they are not
    /// read at the same moment as any one's engines. If it now knows of 6 on the engines, and these said 0, that is 6.
    pub fn dispatched_since_reading(&self) -> u64 {
        let shared = self.gateways.iter().filter(|polled| polled.is_shared());
        let by_gateways = shared.filter_map(|polled| polled.load()?.on_engines).max();
        u64::from(by_gateways.unwrap_or(0)).saturating_sub(self.on_engines())
    }

    fn on_engines(&self) -> u64 {
        self.engine_loads().map(|load| u64::from(load.requests)).sum()
    }

    /// The median over the ready engines.
    fn pod_start(&self) -> Option<Duration> {
        let mut times: Vec<Duration> = self.engines.iter().filter_map(PolledPod::start_time).collect();
        times.sort_unstable();
        times.get(times.len().saturating_sub(1) / 2).copied()
    }

    pub fn sample(&self) -> Sample {
        let count = |pods: &[PolledPod], is: fn(&PolledPod) -> bool| pods.iter().filter(|it| is(it)).count() as u32;
        // An engine's own `waiting` includes requests that only wait for the current step to end.
        let beyond_slots =
            |load: &Load| u64::from(load.capacity.map_or(0, |slots| load.requests.saturating_sub(slots)));
        let held = self.demand_at_gateways();
        Sample {
            requests: self.on_engines() + self.dispatched_since_reading() + held,
            waiting: self.engine_loads().map(beyond_slots).sum::<u64>() + held,
            starting_pods: count(&self.engines, PolledPod::is_starting),
            pod_start: self.pod_start(),
            active: false,
            reporting_pods: count(&self.engines, |it| it.load().is_some()),
            silent_pods: count(&self.engines, |it| it.load_error().is_some()),
            pending_pods: count(&self.engines, PolledPod::is_pending) + count(&self.gateways, PolledPod::is_pending),
            silent_gateways: count(&self.gateways, |it| it.load_error().is_some()),
        }
    }

    pub fn first_silent(&self) -> Option<(&Pod, &LoadError)> {
        self.all().find_map(|polled| Some((&*polled.pod, polled.load_error()?)))
    }

    /// A total is true only if every pod that takes traffic is in it. The error says which is not.
    pub fn check_total_is_known(&self) -> Result<(), String> {
        if let Some((pod, cause)) = self.first_silent() {
            return Err(format!("/load on pod {} {cause}", pod.name_any()));
        }
        if let Some(pending) = self.all().find(|polled| polled.is_pending()) {
            return Err(format!("pod {} has not reported yet", pending.pod.name_any()));
        }
        // Without a gateway, nothing sees the requests that come while every engine is down.
        let none_reports = self.all().all(|polled| polled.load().is_none());
        if none_reports && self.engines.iter().any(|engine| !engine.is_terminating()) {
            return Err("no pod is ready".into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The pod's name is also its uid, and says what it reports.
    fn pod(component: &str, name: &str, ready: &str) -> Pod {
        serde_json::from_value(json!({
            "metadata": {"name": name, "uid": name, "labels": {"app.kubernetes.io/component": component}},
            "status": {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": ready}]},
        }))
        .unwrap()
    }

    fn engine(name: &str) -> Pod {
        pod("engine", name, "True")
    }

    fn terminating(mut pod: Pod) -> Pod {
        pod.metadata.deletion_timestamp = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
        pod
    }

    fn polled_set(pods: &[Pod]) -> PodSet {
        PodSet::from_pods(pods.iter().cloned().map(Arc::new).collect(), |uid| match uid.parse() {
            Ok(requests) => Reading::Fresh(Load { requests, queued: requests / 10, ..Load::default() }),
            Err(_) if uid == "new" => Reading::Pending,
            Err(_) => Reading::Stale(LoadError::Timeout),
        })
    }

    #[test]
    fn a_terminating_pods_load_asks_for_no_replica() {
        let sample = polled_set(&[terminating(engine("50")), engine("0")]).sample();
        assert_eq!(sample, Sample { reporting_pods: 1, ..Sample::default() });
    }

    #[test]
    fn calls_that_a_shared_gateway_has_just_dispatched_stay_in_the_total() {
        let mut pod_set = polled_set(&[engine("0"), engine("1")]);
        let mut shared = pod("gateway", "shared", "True");
        shared.labels_mut().insert(GATEWAY_LABEL.into(), "llm".into());
        let reading = Reading::Fresh(Load { queued: 2, on_engines: Some(6), ..Load::default() });
        pod_set.gateways.push(PolledPod { pod: shared.into(), reading });
        assert_eq!((pod_set.sample().requests, pod_set.sample().waiting), (8, 2));
    }

    #[test]
    fn an_unready_pod_counts_only_if_it_reports() {
        let pod_set = polled_set(&["7", "new", "crashed"].map(|name| pod("engine", name, "False")));
        assert_eq!(pod_set.sample(), Sample { requests: 7, reporting_pods: 1, starting_pods: 1, ..Sample::default() });
        assert!(pod_set.check_total_is_known().is_ok());
        assert!(polled_set(&[pod("engine", "crashed", "False")]).check_total_is_known().is_err());
        assert!(polled_set(&[]).check_total_is_known().is_ok());
    }

    #[test]
    fn a_ready_pod_without_a_reading_is_not_a_zero() {
        let pod_set = polled_set(&["3", "4", "new", "z", "a"].map(engine));
        let expected = Sample { requests: 7, reporting_pods: 2, silent_pods: 2, pending_pods: 1, ..Sample::default() };
        assert_eq!(pod_set.sample(), expected);
        assert_eq!(pod_set.check_total_is_known().err().unwrap(), "/load on pod a gave no answer within 1s");
        assert_eq!(
            polled_set(&["3", "new"].map(engine)).check_total_is_known().err().unwrap(),
            "pod new has not reported yet"
        );
    }

    #[test]
    fn the_start_time_is_the_median_of_the_pods_that_never_restarted() {
        let started = |(seconds, restarts): (u32, u32)| {
            serde_json::from_value(json!({
                "metadata": {"creationTimestamp": "2026-01-01T00:00:00Z", "labels": {"app.kubernetes.io/component": "engine"}},
                "status": {
                    "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": format!("2026-01-01T00:00:{seconds}Z")}],
                    "containerStatuses": [{"restartCount": restarts}],
                },
            }))
            .unwrap()
        };
        let pods = [(50, 0), (10, 0), (59, 1), (58, 2), (20, 0)].map(started);
        assert_eq!(polled_set(&pods).sample().pod_start, Some(Duration::from_secs(20)));
    }

    #[test]
    fn a_request_that_moves_between_two_readings_counts_once() {
        let polled = |load| PolledPod { pod: Arc::default(), reading: Reading::Fresh(load) };
        let total = |requests| {
            let gateways = vec![polled(Load { queued: 4, on_engines: Some(2), ..Load::default() })];
            PodSet { engines: vec![polled(Load { requests, ..Load::default() })], gateways }.sample().requests
        };
        assert_eq!([1, 2, 5, 9].map(total), [5, 6, 6, 9]);
    }

    #[test]
    fn a_wish_for_an_engine_is_one_request_and_nothing_that_is_held() {
        let polled = |_| PolledPod {
            pod: Arc::default(),
            reading: Reading::Fresh(Load { wants_engine: true, ..Load::default() }),
        };
        let pod_set = PodSet { engines: Vec::new(), gateways: (0..2).map(polled).collect() };
        assert_eq!((pod_set.sample().requests, pod_set.queued()), (1, 0));
    }

    #[test]
    fn of_a_gateways_requests_only_the_held_ones_join_the_total() {
        let gateway = |name| pod("gateway", name, "True");
        let pod_set = polled_set(&[engine("9"), gateway("20"), terminating(gateway("30")), gateway("mute")]);
        let expected =
            Sample { requests: 9 + 2 + 3, waiting: 5, reporting_pods: 1, silent_gateways: 1, ..Sample::default() };
        assert_eq!(pod_set.sample(), expected);
    }
}
