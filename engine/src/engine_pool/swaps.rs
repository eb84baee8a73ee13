//! Carries out the slot's orders, one step at a time, so that two models never share the device.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::slot::{LoadedModel, PendingLoad, Slot, Work};
use super::{ModelLoader, PoolMember, flags};

/// A request that was admitted just before the order gets its ticket a moment later.
const HAND_OVER_INTERVAL: Duration = Duration::from_millis(20);
/// Longer than any client may leave a reply unread, by default. The process is then restarted, which frees the device.
const MAX_UNLOAD_TIME: Duration = Duration::from_secs(120);

/// Returns only if the device can take no other model.
pub async fn follow_orders<L: ModelLoader>(member: &PoolMember<L>) -> Result<()> {
    loop {
        match member.slot.next_work().await {
            Work::Unload(model) => unload(&member.slot, model).await?,
            Work::Load(pending) => {
                let serial = pending.serial;
                let Some(loaded) = load(member, pending).await.transpose() else { continue };
                let loaded = loaded.map_err(|error| format!("{error:#}"));
                if let Err(cause) = &loaded {
                    warn!("cannot load the model: {cause}");
                }
                member.slot.finish_load(serial, loaded);
            }
        }
        member.loader.release_memory()?;
    }
}

/// `None` if another order came while the files were being fetched.
async fn load<L: ModelLoader>(member: &PoolMember<L>, pending: PendingLoad) -> Result<Option<LoadedModel>> {
    let PendingLoad { serial, assignment, adapters } = pending;
    let mut args = flags::read(&member.words, &assignment.args)?;
    args.api.hand_over_key = Some(assignment.key.clone());
    let files = match member.prefetcher.files(&assignment.args) {
        Some(files) => files,
        None => tokio::select! {
            files = member.loader.fetch(&args) => files?,
            () = member.slot.wait_until_superseded(serial) => return Ok(None),
        },
    };

    let started = Instant::now();
    let loaded = member.loader.load(args, files, adapters).await;
    // The files may have been removed from the cache, or be replaced by the next try.
    let task = loaded.inspect_err(|_| member.prefetcher.forget_files(&assignment.args))?;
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

async fn unload(slot: &Slot, model: Arc<LoadedModel>) -> Result<()> {
    let frontend = Arc::clone(model.task.frontend());
    info!("unloading {}, which has {} open requests", frontend.model.names[0], frontend.engine.load.read().server_load);
    let hand_over = async {
        loop {
            if slot.wants_hand_over() {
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
    slot.finish_drain();
    timeout(MAX_UNLOAD_TIME, stopped).await.context("the model did not leave the device")
}
