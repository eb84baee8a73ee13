//! From an adapter's source to weights that the runner can take.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytesize::{ByteSize, KIB};
use inflight_protocol::AdapterSource;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;
use tracing::info;

use crate::fingerprint;
use crate::model::{LoraFiles, LoraTargets, Needs, Sources};
use crate::runner::{Lora, LoraSlotsHandle};

const MAX_NAME_BYTES: usize = 256;
/// Reading takes a core from the model, and twice an adapter's size in memory.
const MAX_READING: usize = 2;

pub struct LoraLoader {
    sources: Sources,
    targets: Arc<LoraTargets>,
    base_names: Vec<String>,
    pub(super) slots: LoraSlotsHandle,
    reading: Semaphore,
    /// A permit for each KiB of the host's memory that adapters may take.
    memory: Arc<Semaphore>,
}

impl LoraLoader {
    pub fn new(
        sources: Sources,
        targets: LoraTargets,
        base_names: Vec<String>,
        slots: LoraSlotsHandle,
        memory_bytes: usize,
    ) -> Self {
        let (reading, memory) = (Semaphore::new(MAX_READING), Semaphore::new(memory_bytes / KIB as usize));
        Self { sources, targets: Arc::new(targets), base_names, slots, reading, memory: Arc::new(memory) }
    }

    /// `is_replacement`: an adapter of this name is being served, so falling back on the cache would only hide a failure.
    pub(super) async fn load(&self, adapter: &AdapterSource, is_replacement: bool) -> Result<Arc<Lora>> {
        let AdapterSource { name, source, revision } = adapter;
        // A metric lists the names with commas between them.
        let is_plain = !name.contains(|letter: char| letter == ',' || letter.is_control());
        ensure!(
            is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
            "an adapter's name has 1 to {MAX_NAME_BYTES} bytes, and no comma or control character"
        );
        ensure!(!self.base_names.contains(name), "its name is the base model's");

        let needs = Needs { lora: true, newest: is_replacement, ..Needs::default() };
        let folder = self.sources.locate(source, revision.as_deref().unwrap_or("main"), needs).await?;
        let _turn = self.reading.acquire().await?;
        let files = LoraFiles::open(&folder, &self.targets)?;
        let (memory, _for_reading) = (self.take_memory(files.size)?, self.take_memory(files.size)?);
        let targets = Arc::clone(&self.targets);
        let reading = spawn_blocking(move || anyhow::Ok((files.read(&targets)?, folder.lora_fingerprint()?)));
        let (weights, of_files) = reading.await.context("its files are damaged")??;
        self.slots.reserve().await?;
        info!("loaded the adapter {name} from {source}");
        Ok(Arc::new(Lora::new(name, fingerprint::of_value((name, of_files)), weights, memory)))
    }

    fn take_memory(&self, size: ByteSize) -> Result<OwnedSemaphorePermit> {
        let permits = u32::try_from(size.as_u64().div_ceil(KIB))?;
        Arc::clone(&self.memory).try_acquire_many_owned(permits).ok().with_context(|| {
            format!(
                "it takes {size}, and twice that to load, for which the memory limit leaves no room; raise the limit, \
                 or lower --kv-cache-memory-bytes or --max-loras"
            )
        })
    }
}
