//! Keeps the registry as the operator's list says. Each adapter loads in a task of its own, so a bad one delays no other.
//!
//! The tasks hold the registry weakly, so that dropping it ends them and lets the runner stop.

use std::sync::{Arc, Weak};
use std::time::Duration;

use inflight_protocol::{AdapterList, AdapterSource};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{Entry, LoraLoader, LoraRegistry, Origin, Outcome, Served};

/// A failed adapter is tried again, since its files may yet be uploaded. Each delay is twice the last.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// An error goes into the resource's status.
const MAX_ERROR_CHARS: usize = 600;

impl LoraRegistry {
    /// Returns once each adapter that is listed now has loaded or failed, and follows the list from then on.
    pub async fn follow(self: &Arc<Self>, mut list: watch::Receiver<AdapterList>) {
        self.apply(&list.borrow_and_update());
        let registry = Arc::downgrade(self);
        tokio::spawn(async move {
            while list.changed().await.is_ok()
                && let Some(registry) = registry.upgrade()
            {
                registry.apply(&list.borrow_and_update());
            }
        });
        let mut updates = self.state.subscribe();
        _ = updates.wait_for(|state| state.entries.values().all(|entry| entry.outcome != Outcome::Pending)).await;
    }

    fn apply(self: &Arc<Self>, list: &AdapterList) {
        self.change(|state| {
            state.list_version = Some(list.version);
            let is_still_listed = |name: &String| list.adapters.iter().any(|listed| listed.name == *name);
            state.entries.retain(|name, entry| !entry.is_listed() || is_still_listed(name));
            for source in &list.adapters {
                let earlier = state.entries.get(&source.name);
                if earlier.is_some_and(|entry| entry.source == *source && entry.is_listed()) {
                    continue;
                }
                let served = earlier.and_then(|entry| entry.served.clone());
                let start_loading = |loader: &Arc<LoraLoader>| {
                    let loading =
                        load_until_done(Arc::downgrade(self), Arc::clone(loader), source.clone(), served.is_some());
                    AbortOnDropHandle::new(tokio::spawn(loading))
                };
                let task = self.loader.as_ref().map(start_loading);
                let outcome = match task {
                    Some(_) => Outcome::Pending,
                    None => Outcome::Failed("a model that embeds or ranks takes no adapters".into()),
                };
                let entry = Entry { source: source.clone(), served, outcome, origin: Origin::List { _task: task } };
                state.entries.insert(source.name.clone(), entry);
            }
        });
    }
}

async fn load_until_done(
    registry: Weak<LoraRegistry>,
    loader: Arc<LoraLoader>,
    source: AdapterSource,
    is_replacement: bool,
) {
    let mut delay = FIRST_RETRY_DELAY;
    loop {
        let loaded = loader.load(&source, is_replacement).await;
        let outcome = match &loaded {
            Ok(_) => Outcome::Loaded,
            Err(error) => Outcome::Failed(format!("{:.MAX_ERROR_CHARS$}", format!("{error:#}"))),
        };
        let Some(registry) = registry.upgrade() else { return };
        registry.change(|state| {
            // A task that was aborted a moment ago may still get here.
            let Some(entry) = state.entries.get_mut(&source.name).filter(|entry| entry.source == source) else {
                return;
            };
            match &loaded {
                Ok(lora) => entry.served = Some(Served { source: source.clone(), lora: Arc::clone(lora) }),
                Err(error) if entry.outcome != outcome => {
                    warn!("cannot load the adapter {}, and will try again: {error:#}", source.name)
                }
                Err(_) => {}
            }
            entry.outcome = outcome;
        });
        drop(registry);
        if loaded.is_ok() {
            return;
        }
        tokio::time::sleep(delay).await;
        delay = (2 * delay).min(MAX_RETRY_DELAY);
    }
}
