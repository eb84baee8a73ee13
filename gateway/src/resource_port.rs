//! A shared gateway's port for each resource, where that resource's own Service leads. They open and close as the
//! configuration changes.

use std::{convert::Infallible, future::pending, io, sync::Arc, time::Duration};

use inflight_serving::{Connections, LISTEN_BACKLOG, bind};
use tokio::{net::TcpListener, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{info, warn};

use crate::{
    Gateway,
    call::CLIENT_TIMEOUT,
    gateway::Role,
    routes::{self, Port},
    shared::Member,
};

/// A resource that has just left may still have the port.
const BIND_RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct ResourcePorts {
    gateway: Arc<Gateway>,
    host: String,
    tasks: TaskTracker,
    /// The gateway has drained.
    stopped: CancellationToken,
}

impl ResourcePorts {
    /// They listen on the same address as `main`.
    pub fn new(gateway: &Arc<Gateway>, main: &TcpListener) -> Self {
        let host = main.local_addr().map(|address| address.ip().to_string()).unwrap_or_default();
        Self { gateway: gateway.clone(), host, tasks: TaskTracker::new(), stopped: CancellationToken::new() }
    }

    pub async fn follow_config(&self) -> Infallible {
        let Role::Shared(shared) = &self.gateway.role else { return pending().await };
        let mut config = shared.config.clone();
        loop {
            match shared.apply(&config.borrow_and_update(), &self.gateway.backends) {
                Ok(new_members) => {
                    info!("serving {} resources", shared.catalog().members.len());
                    for member in new_members {
                        self.tasks.spawn(serve(self.gateway.clone(), member, self.host.clone(), self.stopped.clone()));
                    }
                }
                Err(error) => warn!("cannot apply the configuration: {error}"),
            }
            if config.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    /// Completes when their last replies have been sent.
    pub async fn close(self) {
        self.stopped.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// When the resource has left, the port drains as a gateway pod does.
async fn serve(gateway: Arc<Gateway>, member: Arc<Member>, host: String, stopped: CancellationToken) {
    let listening = stopped.run_until_cancelled(listen_when_free(&host, &member));
    let Some(Some(listener)) = member.has_left.run_until_cancelled(listening).await else { return };
    let port = Port::of_member(&gateway, &member);
    let open_calls = port.open_calls.clone();

    let stop_listening = async {
        member.has_left.cancelled().await;
        sleep(gateway.drain.linger).await;
    };
    let stop_listening = async { _ = stopped.run_until_cancelled(stop_listening).await };
    let connections = Connections::accept(listener, routes::for_clients(port), CLIENT_TIMEOUT, stop_listening).await;
    stopped.run_until_cancelled(open_calls.wait_until_idle()).await;
    connections.close(gateway.drain.timed_out.cancelled()).await;
}

async fn listen_when_free(host: &str, member: &Member) -> TcpListener {
    loop {
        match listen(host, member).await {
            Ok(listener) => return listener,
            Err(error) => warn!("cannot listen on port {} for {}: {error}", member.port, member.backend.name),
        }
        sleep(BIND_RETRY_INTERVAL).await;
    }
}

async fn listen(host: &str, member: &Member) -> io::Result<TcpListener> {
    let listener = bind(host, member.port).await?.listen(LISTEN_BACKLOG)?;
    let _ = member.open_port.set(listener.local_addr()?.port());
    Ok(listener)
}
