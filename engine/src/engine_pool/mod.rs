//! An engine of an EnginePool. It starts with no model, and loads and unloads one in place.
//!
//! ```text
//! the operator's order -> routes -> current_model <-> swaps: drain, unload, load
//! a gateway's request --> routes -> the current model, if it is that gateway's resource's
//! the pool's file ------> prefetch: every model's files, before they are needed
//!                 +-----> start_check: after an edit of the pool, a trial load of each before the pod is ready
//! ```
//!
//! Each model gets a whole server of its own, as if it had the process to itself. So its cache, adapters, keys and
//! metrics go when it does.

mod current_model;
mod flags;
mod prefetch;
mod routes;
mod start_check;
mod swaps;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use inflight_flags::ServeArgs;
use inflight_protocol::pool::PoolConfig;
use inflight_protocol::{AdapterList, AdapterSource};
use inflight_serving::{Connections, Signals, follow_json_file};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use self::current_model::CurrentModel;
use self::prefetch::Prefetcher;
use crate::api::Task;
use crate::http::client_timeout;

/// Puts models on the engine's device.
pub trait ModelLoader: Send + Sync + 'static {
    type Files: Clone + Send + 'static;

    /// It uses no device, and may be dropped at any time.
    fn fetch(&self, args: &ServeArgs) -> impl Future<Output = Result<Self::Files>> + Send;

    fn fetch_adapter(&self, args: &ServeArgs, adapter: &AdapterSource) -> impl Future<Output = Result<()>> + Send;

    fn load(
        &self,
        args: ServeArgs,
        files: Self::Files,
        adapters: watch::Receiver<AdapterList>,
    ) -> impl Future<Output = Result<Task>> + Send;

    /// After a model has been dropped, or has failed to load. An error means that the device can take no other.
    fn release_memory(&self) -> Result<()>;
}

/// What the parts of this module share.
struct PooledEngine<L: ModelLoader> {
    loader: L,
    /// The process's own arguments.
    pool_args: Vec<String>,
    config: watch::Receiver<PoolConfig>,
    current: CurrentModel,
    prefetcher: Prefetcher<L::Files>,
}

/// Runs until a signal, and then until the open requests have ended or `--shutdown-timeout` has passed.
pub async fn serve(args: ServeArgs, loader: impl ModelLoader, listener: TcpListener, signals: Signals) -> Result<()> {
    ensure!(args.model.name().is_empty(), "a pool's engine gets its models from the operator: remove --model");
    let config = follow_json_file(args.model.pool_file.as_deref().context("--pool-file is missing")?);
    let engine = Arc::new(PooledEngine {
        loader,
        pool_args: args.words,
        config,
        current: CurrentModel::new(),
        prefetcher: Prefetcher::new(),
    });
    tokio::select! {
        outcome = start_check::load_required_models(&engine) => outcome?,
        _ = signals.next() => return Ok(()),
    }
    tokio::spawn(prefetch::follow_config(Arc::clone(&engine)));

    let shutdown_timeout = Duration::from_secs(args.listen.shutdown_timeout.into());
    let stop = async {
        signals.next().await;
        engine.current.close();
        // A second signal is someone at a terminal who does not want to wait.
        tokio::select! {
            () = engine.current.wait_until_drained() => {}
            _ = timeout(shutdown_timeout, signals.next()) => engine.current.end_open_requests(),
        }
    };
    let accepting = Connections::accept(listener, routes::router(Arc::clone(&engine)), client_timeout(&args.api), stop);
    tokio::select! {
        outcome = swaps::follow_orders(&engine) => outcome,
        () = async { accepting.await.close(async {}).await } => Ok(()),
    }
}
