//! Keeps an edit of the pool from replacing engines that serve with ones that could not.
//!
//! A pod that fails here never becomes ready, so its Deployment keeps the old ones.

use anyhow::{Context, Result};
use inflight_protocol::AdapterList;
use inflight_protocol::pool::ListedModel;
use tokio::sync::watch;
use tracing::info;

use super::{ModelLoader, PooledEngine, flags};

pub async fn load_required_models<L: ModelLoader>(engine: &PooledEngine<L>) -> Result<()> {
    let required = engine.config.borrow().must_load.clone();
    for listed in &required {
        // The list is emptied as soon as another new pod is ready.
        if engine.config.borrow().must_load.contains(listed) {
            let resource = &listed.resource;
            info!("the pool has changed: checking that the model of {resource} still loads");
            let failure = || format!("the model of {resource} does not load with the pool's new settings");
            load_and_unload(engine, listed).await.with_context(failure)?;
        }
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
    stopped.await;
    engine.loader.release_memory()
}
