//! Carries out the operator's orders, one step at a time, so that two models never share the device.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::current_model::{CurrentModel, LoadedModel, PendingLoad, Work};
use super::{ModelLoader, PooledEngine, flags};

/// A request that was admitted just before the order gets its ticket a moment later.
const HAND_OVER_INTERVAL: Duration = Duration::from_millis(20);
/// Longer than any client may leave a reply unread, by default. The process is then restarted, which frees the device.
const MAX_UNLOAD_TIME: Duration = Duration::from_secs(120);

/// Returns only if the device can take no other model.
pub async fn follow_orders<L: ModelLoader>(engine: &PooledEngine<L>) -> Result<()> {
    loop {
        match engine.current.next_work().await {
            Work::Unload(model) => unload(&engine.current, model).await?,
            Work::Load(pending) => {
                let serial = pending.serial;
                let overdue = async {
                    engine.current.wait_until_superseded(serial).await;
                    sleep(MAX_UNLOAD_TIME).await;
                };
                let outcome = tokio::select! {
                    outcome = load(engine, pending) => outcome,
                    () = overdue => bail!("a load that is no longer wanted does not end"),
                };
                match outcome {
                    Ok(None) => continue,
                    Ok(Some(model)) => engine.current.finish_load(serial, Ok(model)),
                    Err(error) => {
                        warn!("cannot load the model: {error:#}");
                        engine.current.finish_load(serial, Err(format!("{error:#}")));
                    }
                }
            }
        }
        engine.loader.release_memory()?;
    }
}

/// `None` if another order came while the files were being fetched.
async fn load<L: ModelLoader>(engine: &PooledEngine<L>, pending: PendingLoad) -> Result<Option<LoadedModel>> {
    let PendingLoad { serial, assignment, adapters } = pending;
    let mut args = flags::read(&engine.pool_args, &assignment.args)?;
    args.api.hand_over_key = Some(assignment.key.clone());
    let files = match engine.prefetcher.files(&assignment.args) {
        Some(files) => files,
        None => tokio::select! {
            files = engine.loader.fetch(&args) => files?,
            () = engine.current.wait_until_superseded(serial) => return Ok(None),
        },
    };

    engine.current.begin_load(serial);
    let started = Instant::now();
    let loaded = engine.loader.load(args, files.clone(), adapters).await;
    // Files that fail may have been removed from the cache, or be corrected before the next try.
    engine.prefetcher.set_files(&assignment.args, loaded.is_ok().then_some(files));
    let task = loaded?;
    let router = crate::api::server(task.clone())?.into_router();
    let load_time = started.elapsed();
    info!("serving {} after {load_time:.2?}", task.frontend().model.names[0]);
    Ok(Some(LoadedModel {
        key: assignment.key,
        task,
        router,
        load_time,
        drain_timeout: Duration::from_secs(assignment.drain_timeout_seconds.into()),
        unloaded: CancellationToken::new(),
    }))
}

async fn unload(current: &CurrentModel, model: Arc<LoadedModel>) -> Result<()> {
    let frontend = Arc::clone(model.task.frontend());
    info!("unloading {}, which has {} open requests", frontend.model.names[0], frontend.engine.load.read().server_load);
    let hand_over = async {
        loop {
            if current.wants_hand_over() {
                model.task.hand_over_all();
            }
            sleep(HAND_OVER_INTERVAL).await;
        }
    };
    tokio::select! {
        () = frontend.engine.load.drain() => {}
        () = hand_over => {}
        () = sleep(model.drain_timeout) => {
            warn!("out of time; ending {} open requests with an error", frontend.engine.load.read().server_load);
            frontend.drain_timed_out.cancel();
        }
    }
    model.unloaded.cancel();

    // The runner's thread has the weights, and stops once nothing can send it a request.
    let stopped = frontend.engine.stopped();
    drop((model, frontend));
    current.finish_drain();
    wait_for_device(stopped).await
}

/// `stopped` is the end of the runner's thread.
pub(super) async fn wait_for_device(stopped: impl Future<Output = ()>) -> Result<()> {
    timeout(MAX_UNLOAD_TIME, stopped).await.context("the model did not leave the device")
}
