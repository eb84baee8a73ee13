//! Where a resource's Service leads. Pure.
//!
//! | The spec asks for | The Service leads to it | Until then |
//! |---|---|---|
//! | A shared gateway | Once every ready pod of that has its keys, and listens for the resource | It stays. If it is new, or on engines of which none is ready, it leads nowhere |
//! | Its own gateway | Once one of its pods is ready | It stays on a shared gateway that serves it, or else leads to the engines, unless those are a pool's |
//! | No gateway | Once an engine is ready, or none is wanted | It stays on a gateway that serves it |
//!
//! So no change of `spec.gateway` drops a request. It never falls back from a shared gateway that the spec names, since
//! that would let everyone past the teams' keys and limits.

use std::collections::BTreeMap;

use inflight_crds::{GATEWAY_LABEL, InferenceDeploymentSpec, PORT};
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::util::intstr::IntOrString};

use crate::cluster::{Component, Kind, Parent, PodSet, PolledPod, SharedPod, pool_of};

#[derive(Clone, Debug, PartialEq)]
pub enum ServiceTarget {
    Engines,
    /// Also for a new resource that waits for a shared gateway. It has no such pods, and so leads nowhere.
    OwnGateway,
    Shared {
        gateway: String,
        port: u16,
    },
}

impl ServiceTarget {
    pub fn of(parent: Parent<'_>, service: &Service) -> Option<Self> {
        let spec = service.spec.as_ref()?;
        let selector = spec.selector.as_ref()?;
        let shared = match (selector.get(GATEWAY_LABEL), spec.ports.iter().flatten().next()?.target_port.as_ref()?) {
            (Some(gateway), &IntOrString::Int(port)) => {
                Some(Self::Shared { gateway: gateway.clone(), port: port.try_into().ok()? })
            }
            _ => None,
        };
        let mut candidates = shared.into_iter().chain([Self::Engines, Self::OwnGateway]);
        candidates.find(|target| target.selector(parent) == *selector)
    }

    /// `shared_pods` are those of the gateway that the spec names.
    pub fn next(
        current: Option<Self>,
        parent: Parent<'_>,
        spec: &InferenceDeploymentSpec,
        pod_set: &PodSet,
        shared_pods: &[SharedPod],
    ) -> Self {
        if let Some(gateway) = &spec.gateway.name {
            return match port_at_every_pod(shared_pods, parent.name) {
                Some(port) => Self::Shared { gateway: gateway.clone(), port },
                // Closing the Service drops nothing now, and a new engine must not be reached without the gateway's keys.
                None if current == Some(Self::Engines) && !Self::Engines.has_ready_pod(pod_set) => Self::OwnGateway,
                None => current.unwrap_or(Self::OwnGateway),
            };
        }
        let wants_engines = !spec.suspend && (spec.autoscaling.is_some() || spec.replicas > 0);
        let awaits_engine = wants_engines && !Self::Engines.has_ready_pod(pod_set);
        let needs_gateway = spec.gateway.enabled || awaits_engine;
        match current {
            _ if needs_gateway && Self::OwnGateway.has_ready_pod(pod_set) => Self::OwnGateway,
            Some(shared @ Self::Shared { .. }) if needs_gateway && !spec.suspend && shared.has_ready_pod(pod_set) => {
                shared
            }
            Some(Self::Engines) if Self::Engines.has_ready_pod(pod_set) => Self::Engines,
            _ if spec.pool.is_some() => Self::OwnGateway,
            _ => Self::Engines,
        }
    }

    pub fn has_ready_pod(&self, pod_set: &PodSet) -> bool {
        match self {
            // The Service would select a lent engine too, which answers only a gateway.
            Self::Engines => {
                let has_lent_engine = pod_set.engines.iter().any(|polled| pool_of(&polled.pod).is_some());
                !has_lent_engine && pod_set.engines.iter().any(PolledPod::takes_traffic)
            }
            Self::OwnGateway => pod_set.own_gateways().any(PolledPod::takes_traffic),
            Self::Shared { .. } => pod_set.gateways.iter().any(|polled| polled.is_shared() && polled.takes_traffic()),
        }
    }

    pub fn is_shared_gateway(&self, name: &str) -> bool {
        matches!(self, Self::Shared { gateway, .. } if gateway == name)
    }

    pub fn selector(&self, parent: Parent<'_>) -> BTreeMap<String, String> {
        match self {
            Self::Engines => parent.selector(Component::Engine),
            Self::OwnGateway => parent.selector(Component::Gateway),
            Self::Shared { gateway, .. } => {
                Parent { kind: Kind::InferenceGateway, name: gateway, ..parent }.selector(Component::Gateway)
            }
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Engines | Self::OwnGateway => PORT,
            Self::Shared { port, .. } => *port,
        }
    }
}

/// The resource's port, if there are ready pods, and all listen on it and have their keys.
fn port_at_every_pod(shared_pods: &[SharedPod], resource: &str) -> Option<u16> {
    let port_at = |pod: &SharedPod| if pod.report()?.lacks_keys() { None } else { pod.backend(resource)?.port };
    let mut ports = shared_pods.iter().filter(|pod| pod.takes_traffic()).map(port_at);
    let first = ports.next()?;
    if ports.all(|port| port == first) { first } else { None }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use inflight_protocol::{
        Load,
        shared_gateway::{BackendLoad, SharedLoad},
    };
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, from_value, json};

    use super::{ServiceTarget::*, *};
    use crate::{cluster::CHAT, load::Reading, reconcile::desired};

    fn ready_pod(labels: BTreeMap<String, String>) -> Arc<Pod> {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        Arc::new(from_value(json!({"metadata": {"labels": labels}, "status": status})).unwrap())
    }

    fn shared() -> ServiceTarget {
        Shared { gateway: "llm".into(), port: 24_000 }
    }

    /// Of a resource with a ready engine. Each of the shared gateway's pods has this port open for it, or none.
    fn next(current: Option<ServiceTarget>, gateway: Value, has_own_pod: bool, ports: &[Option<u16>]) -> ServiceTarget {
        let shared_pod = |&port: &Option<u16>| {
            let backends =
                [("chat".to_owned(), BackendLoad { port, refuses_key: false, load: Load::default() })].into();
            let reading = Reading::Fresh(Arc::new(SharedLoad { backends, ..SharedLoad::default() }));
            SharedPod { pod: ready_pod(shared().selector(CHAT)), reading }
        };
        let shared_pods = Vec::from_iter(ports.iter().map(shared_pod));
        let polled =
            |target: ServiceTarget| PolledPod { pod: ready_pod(target.selector(CHAT)), reading: Reading::Pending };
        let mut gateways = Vec::from_iter(shared_pods.iter().filter_map(|pod| pod.as_gateway_of("chat", &[])));
        gateways.extend(has_own_pod.then(|| polled(OwnGateway)));
        let pod_set = PodSet { engines: vec![polled(Engines)], gateways };
        let spec = from_value(json!({"model": {"name": "m"}, "gateway": gateway})).unwrap();
        ServiceTarget::next(current, CHAT, &spec, &pod_set, &shared_pods)
    }

    #[test]
    fn it_moves_to_a_shared_gateway_when_every_pod_listens_and_never_falls_back_to_the_engines() {
        let joining = |current, ports: &[_]| next(current, json!({"name": "llm"}), false, ports);
        assert_eq!(joining(Some(OwnGateway), &[Some(24_000), None]), OwnGateway);
        assert_eq!(joining(Some(OwnGateway), &[Some(24_000), Some(24_000)]), shared());
        assert_eq!(joining(Some(shared()), &[]), shared());
        assert_eq!(joining(None, &[]), OwnGateway);
    }

    #[test]
    fn it_leaves_a_shared_gateway_when_the_next_pods_are_ready() {
        let leaving = |gateway, has_own_pod| next(Some(shared()), gateway, has_own_pod, &[Some(24_000)]);
        assert_eq!(leaving(json!({}), false), shared());
        assert_eq!(leaving(json!({}), true), OwnGateway);
        assert_eq!(leaving(json!({"enabled": false}), false), Engines);
    }

    #[test]
    fn it_is_read_back_from_the_service() {
        for target in [Engines, OwnGateway, shared()] {
            assert_eq!(ServiceTarget::of(CHAT, &desired::service(CHAT, &Default::default(), &target)), Some(target));
        }
    }
}
