//! The server's life from listening to drained.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use inflight_serving::{BodyBudget, Connections};
use tokio::net::TcpListener;
use tracing::{info, warn};

use super::{ApiRoute, client_timeout, routes};
use crate::frontend::Frontend;

/// For the bodies that are arriving or waiting to be read.
const BODY_BUDGET_BYTES: usize = 128 << 20;

pub struct Server {
    body_budget: Arc<BodyBudget>,
    frontend: Arc<Frontend>,
    router: Router,
}

impl Server {
    pub(crate) fn new(frontend: Arc<Frontend>, api_routes: Vec<ApiRoute>) -> Result<Self> {
        let body_budget = Arc::new(BodyBudget::new(BODY_BUDGET_BYTES));
        Ok(Self { router: routes::router(&frontend, api_routes, Arc::clone(&body_budget))?, body_budget, frontend })
    }

    /// For a caller that accepts the connections itself.
    pub(crate) fn into_router(self) -> Router {
        self.router
    }

    /// Serves until `stop`, then lets open requests finish until `deadline`, which is first polled after `stop`.
    /// Probes are answered throughout.
    pub async fn run(self, listener: TcpListener, stop: impl Future<Output = ()>, deadline: impl Future<Output = ()>) {
        let frontend = &self.frontend;
        let deadline = futures::FutureExt::shared(async {
            deadline.await;
            warn!("out of time; ending {} open requests with an error", frontend.engine.load.read().server_load);
            frontend.drain_timed_out.cancel();
        });
        let drain = async {
            stop.await;
            info!("draining {} open requests", frontend.engine.load.read().server_load);
            tokio::select! {
                biased;
                () = frontend.engine.load.drain() => {}
                () = deadline.clone() => {}
            }
        };
        let connections = Connections::accept(listener, self.router, client_timeout(&frontend.options), drain).await;
        self.body_budget.close();
        connections.close(deadline).await;
    }
}
