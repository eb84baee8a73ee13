//! The room for adapters, and those that are loaded before the server listens.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use inflight_flags::LoraArgs;
use inflight_protocol::{AdapterList, AdapterSource};
use tokio::sync::watch;

use crate::lora::{LoraLoader, LoraRegistry};
use crate::model::{LoraLimits, SlotReservation};

/// As in vLLM.
const DEFAULT_SLOTS: usize = 1;
/// A resource's adapters should share batches with no flag.
const DEFAULT_SLOTS_FOR_LIST: usize = 4;
const MAX_SLOTS: usize = 1024;
const MAX_RANK: usize = 512;

pub struct LoraPlan {
    /// `None` if the engine takes no adapters.
    pub limits: Option<LoraLimits>,
    modules: Vec<AdapterSource>,
    list: Option<watch::Receiver<AdapterList>>,
}

impl LoraPlan {
    /// `list` is a resource's `model.adapters`.
    pub fn new(args: &LoraArgs, list: Option<watch::Receiver<AdapterList>>) -> Result<Self> {
        ensure!(args.enable_lora || args.lora_modules.is_empty(), "--lora-modules needs --enable-lora");
        let mut names = HashSet::new();
        if let Some(repeated) = args.lora_modules.iter().find(|module| !names.insert(&module.name)) {
            bail!("--lora-modules names {:?} twice", repeated.name);
        }
        let has_listed_adapters = list.as_ref().is_some_and(|list| !list.borrow().adapters.is_empty());
        let reservation = match (args.enable_lora, has_listed_adapters) {
            (true, _) => SlotReservation::Required,
            (false, true) => SlotReservation::IfThereIsRoom,
            // A resource without adapters pays nothing for the room, and can still be given some without a restart.
            (false, false) => SlotReservation::WithFirstAdapter,
        };

        let num_slots = args.max_loras.unwrap_or(if args.enable_lora { DEFAULT_SLOTS } else { DEFAULT_SLOTS_FOR_LIST });
        let max_rank = args.max_lora_rank;
        let are_usable = (1..=MAX_SLOTS).contains(&num_slots) && (1..=MAX_RANK).contains(&max_rank);
        // Where no adapter is asked for, these flags have never mattered.
        ensure!(
            are_usable || reservation == SlotReservation::WithFirstAdapter,
            "--max-loras must be from 1 to {MAX_SLOTS}, and --max-lora-rank from 1 to {MAX_RANK}"
        );
        let limits = (are_usable && (args.enable_lora || list.is_some())).then_some(LoraLimits {
            num_slots,
            max_rank,
            reservation,
        });
        Ok(Self { limits, modules: args.lora_modules.clone(), list })
    }

    /// For a model that takes none. Each one on the list shows as failed in the resource's status.
    pub async fn refuse_all(self) -> Arc<LoraRegistry> {
        let registry = Arc::<LoraRegistry>::default();
        if let Some(list) = self.list {
            registry.follow(list).await;
        }
        registry
    }

    /// An adapter from a flag must load. One from the list may fail, and shows in the resource's status.
    pub async fn load(self, loader: LoraLoader) -> Result<Arc<LoraRegistry>> {
        let registry = Arc::new(LoraRegistry::new(loader));
        let load = async |module: AdapterSource| {
            let failure = format!("cannot load the adapter {:?} of --lora-modules", module.name);
            registry.load(module, false).await.context(failure)
        };
        futures::future::try_join_all(self.modules.into_iter().map(load)).await?;
        if let Some(list) = self.list {
            registry.follow(list).await;
        }
        Ok(registry)
    }
}
