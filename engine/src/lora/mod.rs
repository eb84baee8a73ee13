//! The LoRA adapters that this engine serves, by name.
//!
//! They come from `--lora-modules`, from the routes that load them, and from the `list` that the operator keeps. All of
//! them stay in the host's memory. The scheduler decides which are in the device's slots.

mod list;
mod loader;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use inflight_protocol::{AdapterReport, AdapterReports, AdapterSource};
use inflight_serving::ApiError;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use self::loader::LoraLoader;
use crate::runner::Lora;

#[derive(Default)]
pub struct LoraRegistry {
    /// `None` if the engine takes no adapters.
    loader: Option<Arc<LoraLoader>>,
    /// Requests for an adapter that is loading wait on this.
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<String, Entry>,
    list_version: Option<u32>,
    /// Starts at random, so that a reader cannot take a new process for the last one.
    num_changes: u32,
}

struct Entry {
    source: AdapterSource,
    /// From an earlier source, until this one has loaded.
    served: Option<Served>,
    outcome: Outcome,
    origin: Origin,
}

#[derive(Clone)]
struct Served {
    source: AdapterSource,
    lora: Arc<Lora>,
}

enum Origin {
    FlagOrRoute,
    /// Dropping the entry ends the task that loads it.
    List {
        _task: Option<AbortOnDropHandle<()>>,
    },
}

impl Entry {
    fn is_listed(&self) -> bool {
        matches!(self.origin, Origin::List { .. })
    }
}

#[derive(Clone, PartialEq)]
enum Outcome {
    Pending,
    Loaded,
    Failed(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ChangeRefused {
    #[error("the adapter {0:.256} is loaded already; set load_inplace to replace it")]
    Exists(String),
    #[error("the adapter {0:.256} is not loaded")]
    Missing(String),
    #[error("the adapter {0:.256} is in the resource's model.adapters, and can only be changed there")]
    Listed(String),
}

impl LoraRegistry {
    pub fn new(loader: LoraLoader) -> Self {
        let state = State { num_changes: rand::random(), ..State::default() };
        Self { loader: Some(Arc::new(loader)), state: watch::Sender::new(state) }
    }

    /// If it fails, nothing changes.
    pub async fn load(&self, source: AdapterSource, may_replace: bool) -> Result<()> {
        let Some(loader) = &self.loader else { anyhow::bail!("this server takes no adapters (--enable-lora)") };
        let check = |state: &State| match state.entries.get(&source.name) {
            Some(entry) if entry.is_listed() => Err(ChangeRefused::Listed(source.name.clone())),
            Some(_) if !may_replace => Err(ChangeRefused::Exists(source.name.clone())),
            _ => Ok(()),
        };
        check(&self.state.borrow())?;
        let lora = loader.load(&source, self.knows(&source.name)).await?;
        let served = Some(Served { source: source.clone(), lora });
        self.change(|state| {
            // Another call may have been faster.
            check(state)?;
            let entry = Entry { source: source.clone(), served, outcome: Outcome::Loaded, origin: Origin::FlagOrRoute };
            state.entries.insert(source.name.clone(), entry);
            Ok(())
        })
    }

    /// Its open requests finish.
    pub fn unload(&self, name: &str) -> Result<(), ChangeRefused> {
        self.change(|state| match state.entries.get(name) {
            None => Err(ChangeRefused::Missing(name.to_owned())),
            Some(entry) if entry.is_listed() => Err(ChangeRefused::Listed(name.to_owned())),
            Some(_) => {
                state.entries.remove(name);
                Ok(())
            }
        })
    }

    /// Even one that is loading or has failed.
    pub fn knows(&self, name: &str) -> bool {
        self.state.borrow().entries.contains_key(name)
    }

    /// Waits for one that is loading for the first time.
    pub async fn get(&self, name: &str) -> Result<Arc<Lora>, ApiError> {
        let is_awaited = |entry: &Entry| entry.served.is_none() && entry.outcome == Outcome::Pending;
        let mut updates = self.state.subscribe();
        let state = updates.wait_for(|state| !state.entries.get(name).is_some_and(is_awaited)).await;
        let cause = match state.as_ref().ok().and_then(|state| state.entries.get(name)) {
            Some(Entry { served: Some(served), .. }) => return Ok(Arc::clone(&served.lora)),
            Some(Entry { outcome: Outcome::Failed(cause), .. }) => format!("cannot be loaded: {cause}"),
            _ => "has been unloaded".to_owned(),
        };
        Err(ApiError::model_not_found(format!("The adapter `{name}` {cause}")))
    }

    pub fn served(&self) -> Vec<AdapterSource> {
        let state = self.state.borrow();
        state.entries.values().filter_map(|entry| Some(entry.served.as_ref()?.source.clone())).collect()
    }

    pub fn list_version(&self) -> Option<u32> {
        self.state.borrow().list_version
    }

    /// It changes whenever [`LoraRegistry::reports`] do.
    pub fn num_changes(&self) -> Option<u32> {
        let state = self.state.borrow();
        match &self.loader {
            Some(loader) => Some(loader.slots.num_changes().wrapping_add(state.num_changes)),
            None => state.list_version.map(|_| state.num_changes),
        }
    }

    pub fn reports(&self) -> AdapterReports {
        let state = self.state.borrow();
        let is_in_slot =
            |served: &Served| self.loader.as_ref().is_some_and(|loader| loader.slots.contains(&served.lora));
        let report = |entry: &Entry| AdapterReport {
            name: entry.source.name.clone(),
            is_served: entry.served.is_some(),
            is_loading: entry.outcome == Outcome::Pending,
            is_in_slot: entry.served.as_ref().is_some_and(is_in_slot),
            fingerprint: entry.served.as_ref().map(|served| served.lora.fingerprint),
            error: if let Outcome::Failed(cause) = &entry.outcome { Some(cause.clone()) } else { None },
        };
        AdapterReports {
            adapter_list_version: state.list_version,
            adapters: state.entries.values().map(report).collect(),
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut result = None;
        self.state.send_modify(|state| {
            state.num_changes = state.num_changes.wrapping_add(1);
            result = Some(change(state));
        });
        result.expect("the closure has run")
    }
}
