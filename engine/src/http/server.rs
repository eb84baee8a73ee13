//! The server's life from listening to drained.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use inflight_serving::Connections;
use tokio::net::TcpListener;
use tracing::{info, warn};

use super::{Api, routes};

pub struct Server {
    api: Arc<Api>,
    router: Router,
}

impl Server {
    pub fn new(api: Api) -> Result<Self> {
        let api = Arc::new(api);
        Ok(Self { router: routes::router(&api)?, api })
    }

    /// Serves until `stop`, then lets open requests finish until `deadline`, which is first polled after `stop`.
    /// Probes are answered throughout.
    pub async fn run(self, listener: TcpListener, stop: impl Future<Output = ()>, deadline: impl Future<Output = ()>) {
        let api = &self.api;
        let deadline = futures::FutureExt::shared(async {
            deadline.await;
            warn!("out of time; ending {} open requests with an error", api.engine.load.read().server_load);
            api.cut_off.cancel();
        });
        let drain = async {
            stop.await;
            info!("draining {} open requests", api.engine.load.read().server_load);
            tokio::select! {
                biased;
                () = api.engine.load.drain() => {}
                () = deadline.clone() => {}
            }
        };
        Connections::accept(listener, self.router, api.client_timeout(), drain).await.close(deadline).await;
    }
}
