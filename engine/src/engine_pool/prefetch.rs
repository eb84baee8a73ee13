//! Fetches the files of every model on the pool's list, so that a load waits for no hub and no bucket.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use inflight_protocol::pool::ListedModel;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{ModelLoader, PooledEngine, flags};

/// More than one, so that a hub that does not answer holds up no other. Few, so that a load's own download gets most
/// of the network.
const CONCURRENT_FETCHES: usize = 3;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

pub struct Prefetcher<Files> {
    state: Mutex<State<Files>>,
    turns: Semaphore,
}

struct State<Files> {
    config_version: u32,
    models: Vec<Prefetch<Files>>,
}

struct Prefetch<Files> {
    listed: ListedModel,
    outcome: Outcome<Files>,
    _task: AbortOnDropHandle<()>,
}

enum Outcome<Files> {
    Pending,
    /// `None` after a load from them has failed.
    Fetched(Option<Files>),
    Failed(String),
}

pub struct PrefetchProgress {
    pub config_version: u32,
    pub num_pending: u32,
    pub num_failed: u32,
}

impl<Files: Clone> Prefetcher<Files> {
    pub fn new() -> Self {
        let state = State { config_version: 0, models: Vec::new() };
        Self { state: Mutex::new(state), turns: Semaphore::new(CONCURRENT_FETCHES) }
    }

    /// They stay the same while the model is listed, so its replies can be resumed across loads though a branch moves.
    pub fn files(&self, args: &[String]) -> Option<Files> {
        let state = self.state.lock();
        state.models.iter().find_map(|prefetch| match &prefetch.outcome {
            Outcome::Fetched(files) if prefetch.listed.args == args => files.clone(),
            _ => None,
        })
    }

    /// After a load: the files that served, or `None` if it failed.
    pub fn set_files(&self, args: &[String], files: Option<Files>) {
        for prefetch in self.state.lock().models.iter_mut().filter(|prefetch| prefetch.listed.args == args) {
            prefetch.outcome = Outcome::Fetched(files.clone());
        }
    }

    pub fn progress(&self) -> PrefetchProgress {
        let state = self.state.lock();
        let mut progress = PrefetchProgress { config_version: state.config_version, num_pending: 0, num_failed: 0 };
        for prefetch in &state.models {
            match prefetch.outcome {
                Outcome::Pending => progress.num_pending += 1,
                Outcome::Fetched(_) => {}
                Outcome::Failed(_) => progress.num_failed += 1,
            }
        }
        progress
    }

    /// By the resource's name.
    pub fn errors(&self) -> BTreeMap<String, String> {
        let mut errors = BTreeMap::new();
        for Prefetch { listed, outcome, .. } in &self.state.lock().models {
            if let Outcome::Failed(cause) = outcome {
                errors.insert(listed.resource.clone(), cause.clone());
            }
        }
        errors
    }

    fn record(&self, listed: &ListedModel, outcome: Outcome<Files>) {
        if let Some(prefetch) = self.state.lock().models.iter_mut().find(|prefetch| prefetch.listed == *listed) {
            prefetch.outcome = outcome;
        }
    }
}

pub async fn follow_config<L: ModelLoader>(engine: Arc<PooledEngine<L>>) {
    let mut updates = engine.config.clone();
    updates.mark_changed();
    while updates.changed().await.is_ok() {
        let config = updates.borrow_and_update().clone();
        let mut state = engine.prefetcher.state.lock();
        state.config_version = config.version;
        state.models.retain(|prefetch| config.models.contains(&prefetch.listed));
        for listed in config.models {
            if state.models.iter().all(|prefetch| prefetch.listed != listed) {
                let task = tokio::spawn(fetch_until_done(Arc::clone(&engine), listed.clone()));
                state.models.push(Prefetch { listed, outcome: Outcome::Pending, _task: AbortOnDropHandle::new(task) });
            }
        }
    }
}

async fn fetch_until_done<L: ModelLoader>(engine: Arc<PooledEngine<L>>, listed: ListedModel) {
    let mut delay = FIRST_RETRY_DELAY;
    loop {
        match fetch(&engine, &listed).await {
            Ok(files) => return engine.prefetcher.record(&listed, Outcome::Fetched(Some(files))),
            Err(error) => {
                warn!("cannot fetch the model of {}, and will try again: {error:#}", listed.resource);
                engine.prefetcher.record(&listed, Outcome::Failed(format!("{error:#}")));
            }
        }
        sleep(delay).await;
        delay = (2 * delay).min(MAX_RETRY_DELAY);
    }
}

async fn fetch<L: ModelLoader>(engine: &PooledEngine<L>, listed: &ListedModel) -> Result<L::Files> {
    let args = flags::read(&engine.pool_args, &listed.args)?;
    let _turn = engine.prefetcher.turns.acquire().await?;
    let files = engine.loader.fetch(&args).await?;
    for adapter in listed.adapters.iter().chain(&args.lora.lora_modules) {
        // Its load tries again, and reports to its resource.
        let _ = engine.loader.fetch_adapter(&args, adapter).await;
    }
    Ok(files)
}
