//! Keeps an edit of the pool from replacing engines that serve with ones that could not.
//!
//! A pod that fails here never becomes ready, so its Deployment keeps the old ones.

use anyhow::{Context, Result};
use inflight_protocol::AdapterList;
use inflight_protocol::pool::{ListedModel, TEMPLATE_VARIABLE};
use tokio::sync::watch;
use tracing::info;

use super::{ModelLoader, PooledEngine, flags, swaps};

pub async fn load_required_models<L: ModelLoader>(engine: &PooledEngine<L>) -> Result<()> {
    let Some(check) = engine.config.borrow().start_check.clone() else { return Ok(()) };
    if !std::env::var(TEMPLATE_VARIABLE).is_ok_and(|template| template == check.template) {
        return Ok(());
    }
    for listed in &check.models {
        // Another new pod has passed it meanwhile.
        if engine.config.borrow().start_check.is_none() {
            break;
        }
        let resource = &listed.resource;
        info!("the pool has changed: checking that the model of {resource} still loads");
        let failure = || format!("the model of {resource} does not load on the pool's new pods");
        load_and_unload(engine, listed).await.with_context(failure)?;
    }
    Ok(())
}

async fn load_and_unload<L: ModelLoader>(engine: &PooledEngine<L>, listed: &ListedModel) -> Result<()> {
    let args = flags::read(&engine.pool_args, &listed.args)?;
    let files = engine.loader.fetch(&args).await?;
    let (_sender, no_adapters) = watch::channel(AdapterList::default());
    let task = engine.loader.load(args, files, no_adapters).await?;
    let stopped = task.frontend().engine.stopped();
    drop(task);
    swaps::wait_for_device(stopped).await?;
    engine.loader.release_memory()
}
