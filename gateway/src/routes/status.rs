//! Probes, `/load` and `/metrics`. On a resource's port they describe that backend, and on a shared gateway's main port all.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Json, extract::State, response::Response};
use inflight_protocol::{
    GatewayLoad,
    shared_gateway::{BackendLoad, SharedLoad},
};
use inflight_serving::{ApiError, exposition};

use super::Port;
use crate::{Gateway, backend::Backend, gateway::Role, telemetry};

pub async fn ready(State(port): State<Arc<Port>>) -> Result<(), ApiError> {
    if port.gateway.is_draining() {
        return Err(ApiError::unavailable("this gateway is shutting down"));
    }
    // A rollout then keeps the pods that work, if the spec has come to name a Secret that is not there.
    if port.gateway.keys.report().is_some_and(|keys| !keys.is_complete()) && port.gateway.peers.may_have_keys() {
        return Err(ApiError::unavailable("this pod lacks keys that another has"));
    }
    Ok(())
}

pub async fn load(State(port): State<Arc<Port>>) -> Json<GatewayLoad> {
    let load = match &port.backend {
        Some(backend) => backend.load(port.is_draining()),
        None => total_load(&port.gateway),
    };
    Json(GatewayLoad { key_changes: port.gateway.keys.num_changes(), ..load })
}

fn total_load(gateway: &Gateway) -> GatewayLoad {
    let open = gateway.open_calls.read();
    let loads = Vec::from_iter(gateway.backends.all().iter().map(|backend| backend.load(false)));
    GatewayLoad {
        queued: loads.iter().map(|load| load.queued).sum(),
        on_engines: loads.iter().map(|load| load.on_engines).fold(0, u32::saturating_add),
        engines: loads.iter().map(|load| load.engines).sum(),
        server_load: open.count,
        request_seconds_total: open.seconds_total,
        draining: gateway.is_draining(),
        key_changes: None,
        adapter_list_version: None,
        wants_engine: false,
    }
}

pub async fn shared_load(State(port): State<Arc<Port>>) -> Json<SharedLoad<GatewayLoad>> {
    let gateway = &port.gateway;
    let catalog = match &gateway.role {
        Role::Shared(shared) => shared.catalog(),
        Role::Own(_) => Arc::default(),
    };
    let mut backends = BTreeMap::new();
    for backend in gateway.backends.all() {
        let port = catalog.members.get(&backend.name).and_then(|member| member.open_port.get().copied());
        backends.insert(
            backend.name.clone(),
            BackendLoad {
                port,
                refuses_key: backend.has_refused_key_lately(),
                load: backend.load(gateway.is_draining()),
            },
        );
    }
    Json(SharedLoad {
        config_version: catalog.version,
        keys: gateway.keys.report().map(Arc::unwrap_or_clone),
        backends,
    })
}

pub async fn metrics(State(port): State<Arc<Port>>) -> Response {
    let gather = |backend: &Backend| backend.telemetry.gather(&backend.load(false));
    let families = match &port.backend {
        Some(backend) => gather(backend),
        None => {
            let mut families = port.gateway.telemetry.gather_refusals();
            for backend in port.gateway.backends.all() {
                families.extend(gather(&backend));
            }
            families
        }
    };
    exposition(telemetry::render(families))
}
