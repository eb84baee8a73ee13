//! An adapter as the runner takes it, and the handle to the slots into which it goes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use inflight_protocol::Fingerprint;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use super::thread::Intake;
use crate::model::LoraWeights;
use crate::scheduler::LoraId;

/// Each sequence holds its own, so that unloading or replacing one disturbs none.
pub struct Lora {
    pub name: Arc<str>,
    /// Of its name and its files.
    pub fingerprint: Fingerprint,
    pub(super) id: LoraId,
    pub(super) weights: LoraWeights,
    /// Its share of the host's memory, which returns when its last sequence ends.
    _memory: OwnedSemaphorePermit,
}

impl Lora {
    pub fn new(name: &str, fingerprint: Fingerprint, weights: LoraWeights, memory: OwnedSemaphorePermit) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { name: name.into(), fingerprint, id: NEXT_ID.fetch_add(1, Ordering::Relaxed), weights, _memory: memory }
    }
}

#[derive(Default)]
pub struct SlotContents {
    pub(super) loras: Vec<LoraId>,
    pub(super) num_changes: u32,
}

/// The runner's thread goes on for as long as there is one of these.
pub struct LoraSlotsHandle {
    pub(super) intake: mpsc::Sender<Intake>,
    pub(super) contents: watch::Receiver<SlotContents>,
}

impl LoraSlotsHandle {
    /// Makes sure that the slots have their memory. No sequence may have an adapter until this has succeeded.
    pub async fn reserve(&self) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        // If the thread is gone the message is dropped, which closes `outcome`.
        let _ = self.intake.send(Intake::ReserveLoraSlots(reply));
        outcome.await.context("the model has stopped")?
    }

    pub fn contains(&self, lora: &Lora) -> bool {
        self.contents.borrow().loras.contains(&lora.id)
    }

    pub fn num_changes(&self) -> u32 {
        self.contents.borrow().num_changes
    }
}
