//! The gateway's life: it finds its engines, listens, serves and drains.

use std::{future::pending, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use inflight_protocol::MANAGED_SELECTOR;
use inflight_serving::{Connections, LISTEN_BACKLOG, Signals, bind};
use tokio::{net::TcpListener, time::sleep};
use tracing::{info, warn};

use crate::{
    Endpoints, Gateway, Options,
    call::CLIENT_TIMEOUT,
    discovery,
    gateway::Role,
    resource_port::ResourcePorts,
    routes::{self, Port},
};

/// Runs until SIGTERM or SIGINT, and then drains. It listens once it knows its engines.
pub async fn run(options: Options) -> Result<()> {
    let signals = Signals::listen()?;
    if let Some(key) = &options.settings.api_key
        && options.settings.api_key_file.is_none()
    {
        ensure!(!key.trim().is_empty(), "the API key is empty (VLLM_API_KEY)");
    }
    let gateway = Gateway::new(options.settings)?;
    match options.deployment.or(options.shared) {
        Some(name) => tokio::select! {
            discovered = start_discovery(gateway.clone(), name) => discovered?,
            () = signals.next() => return Ok(()),
        },
        None => gateway.set_endpoints(Endpoints::fixed(&options.engine, &options.peer)),
    }
    let clients = listen(&options.host, options.port).await?;
    let peers = listen(&options.host, options.peer_port).await?;
    info!("routing on http://{}", clients.local_addr()?);
    serve(gateway, clients, peers, signals.next()).await;
    Ok(())
}

async fn start_discovery(gateway: Arc<Gateway>, name: String) -> Result<()> {
    let selector = match gateway.role {
        Role::Own(_) => discovery::selector_for(&name),
        Role::Shared(_) => MANAGED_SELECTOR.to_owned(),
    };
    discovery::watch(&selector, move |services| gateway.set_services(&name, services)).await
}

async fn listen(host: &str, port: u16) -> Result<TcpListener> {
    let context = || format!("cannot listen on {host} port {port}");
    let socket = bind(host, port).await.with_context(context)?;
    socket.listen(LISTEN_BACKLOG).with_context(context)
}

/// Serves until `stop`, and then drains.
///
/// A draining gateway refuses nothing. Each reply closes its connection, so clients move to another replica by
/// themselves, and the operator and the peers can still see what is held here.
pub async fn serve(gateway: Arc<Gateway>, clients: TcpListener, peers: TcpListener, stop: impl Future<Output = ()>) {
    // Its clock starts when it is first awaited, after the linger. Closing the connections has the same deadline.
    let deadline = time_out_drain(&gateway).shared();
    let drained = async {
        stop.await;
        drain(&gateway, deadline.clone()).await;
    };
    let resource_ports = ResourcePorts::new(&gateway, &clients);
    let serve_clients =
        Connections::accept(clients, routes::for_clients(Port::main(&gateway)), CLIENT_TIMEOUT, drained);
    let serve_peers = Connections::accept(peers, routes::for_peers(&gateway), CLIENT_TIMEOUT, pending());
    let connections = tokio::select! {
        // First, so that the first request finds the configuration in force.
        biased;
        never = resource_ports.follow_config() => match never {},
        connections = serve_clients => connections,
        _ = serve_peers => unreachable!("peers are served until this future is dropped"),
    };
    gateway.body_budget.close();
    let closing =
        async { tokio::join!(connections.close(gateway.drain.timed_out.cancelled()), resource_ports.close()) };
    tokio::select! {
        _ = closing => {}
        // The deadline cancels `timed_out`, but only while something waits for it.
        () = deadline.then(|()| pending()) => {}
    }
}

async fn drain(gateway: &Gateway, deadline: impl Future<Output = ()>) {
    info!("draining {} open requests", gateway.open_calls.count());
    gateway.drain.started.cancel();
    sleep(gateway.drain.linger).await;
    tokio::select! {
        biased;
        () = gateway.open_calls.wait_until_idle() => {}
        () = deadline => {}
    }
}

async fn time_out_drain(gateway: &Gateway) {
    sleep(gateway.drain.timeout).await;
    warn!("out of time; ending {} open requests with an error", gateway.open_calls.count());
    gateway.drain.timed_out.cancel();
}
