//! Finds engines and gateways in EndpointSlices, which Kubernetes keeps with or without the operator.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use futures::StreamExt;
use inflight_crds::PORT;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::{
    Api, Client, ResourceExt,
    runtime::{
        WatchStreamExt, reflector,
        watcher::{Config, Event, watcher},
    },
};
use tracing::warn;

use crate::{Endpoints, EngineEndpoint, peers::PEER_PORT};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// The pods behind each Service. Service `NAME-engine` selects a resource's engines, and Service `NAME` the gateways.
#[derive(Default)]
pub struct Services(HashMap<String, Vec<EngineEndpoint>>);

impl Services {
    fn of(slices: &[Arc<EndpointSlice>]) -> Self {
        let mut services = Self::default();
        for slice in slices {
            let Some(service) = slice.labels().get(SERVICE_LABEL) else { continue };
            services.0.entry(service.clone()).or_default().extend(slice.endpoints.iter().filter_map(pod_at));
        }
        services
    }

    pub fn engines(&self, deployment: &str) -> Vec<EngineEndpoint> {
        self.0.get(&format!("{deployment}-engine")).cloned().unwrap_or_default()
    }

    pub fn has_engine_service(&self, deployment: &str) -> bool {
        self.0.contains_key(&format!("{deployment}-engine"))
    }

    pub fn peers(&self, service: &str) -> Vec<SocketAddr> {
        self.0.get(service).into_iter().flatten().map(|pod| SocketAddr::new(pod.address.ip(), PEER_PORT)).collect()
    }

    /// For a resource's own gateway.
    pub fn endpoints(&self, deployment: &str) -> Endpoints {
        let engines = self.engines(deployment);
        let mut peers = self.peers(deployment);
        // Until a gateway is ready, Service `NAME` selects the engines too, and they are no peers.
        peers.retain(|peer| engines.iter().all(|engine| engine.address.ip() != peer.ip()));
        Endpoints { engines, peers }
    }
}

/// Selects the slices of one resource's two Services.
pub fn selector_for(deployment: &str) -> String {
    format!("{SERVICE_LABEL} in ({deployment},{deployment}-engine)")
}

/// Starts a task that calls `on_change` whenever a selected slice changes. Returns after the first list.
pub async fn watch(selector: &str, on_change: impl Fn(Services) + Send + 'static) -> Result<()> {
    let client = Client::try_default().await.context("cannot find a cluster: run in a pod, or give --engine")?;
    let api = Api::<EndpointSlice>::default_namespaced(client);
    let (store, writer) = reflector::store();
    let mut events = watcher(api, Config::default().labels(selector))
        .default_backoff()
        .modify(|slice| slice.managed_fields_mut().clear())
        .reflect(writer)
        .boxed();

    let slices = store.clone();
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            match event {
                // A watch that was interrupted lists again, with no `Delete` for what went meanwhile. So every event
                // reads the whole store.
                Ok(Event::Apply(_) | Event::Delete(_) | Event::InitDone) => {
                    on_change(Services::of(&slices.state()));
                }
                Ok(Event::Init | Event::InitApply(_)) => {}
                Err(error) => warn!("cannot watch endpointslices: {error}"),
            }
        }
    });
    store.wait_until_ready().await?;
    Ok(())
}

fn pod_at(endpoint: &Endpoint) -> Option<EngineEndpoint> {
    Some(EngineEndpoint {
        uid: endpoint.target_ref.as_ref().and_then(|pod| pod.uid.clone()).unwrap_or_default(),
        address: SocketAddr::new(endpoint.addresses.first()?.parse().ok()?, PORT),
        // The API says to take an unknown state as ready. A terminating pod is never ready.
        ready: endpoint.conditions.as_ref().and_then(|conditions| conditions.ready).unwrap_or(true),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ipv6_slice(service: &str, address: &str) -> Arc<EndpointSlice> {
        let slice = json!({
            "metadata": {"labels": {SERVICE_LABEL: service}},
            "addressType": "IPv6",
            "endpoints": [{"addresses": [address]}],
        });
        Arc::new(serde_json::from_value(slice).unwrap())
    }

    #[test]
    fn engines_and_peers_may_have_ipv6_addresses() {
        let slices = [ipv6_slice("chat-engine", "2001:db8::1"), ipv6_slice("chat", "2001:db8::2")];
        let engine = "[2001:db8::1]:8000".parse().unwrap();
        let peer = "[2001:db8::2]:8001".parse().unwrap();
        assert_eq!(Services::of(&slices).endpoints("chat"), Endpoints::fixed(&[engine], &[peer]));
    }
}
