//! Loads a pool's models one after another, on a device that it keeps.

use anyhow::{Context, Result};
use inflight_flags::{Device, ServeArgs};
use inflight_kernels::{Cuda, limit_free_memory, release_free_memory};
use inflight_protocol::{AdapterList, AdapterSource};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::files::{ModelFiles, sources};
use super::lora::LoraPlan;
use super::{device, model};
use crate::api::Task;
use crate::engine_pool::ModelLoader;
use crate::model::Needs;

pub struct PoolLoader {
    /// It computes nothing. It keeps the driver's context, which each model's backend then shares.
    gpu: Option<Mutex<Cuda>>,
}

impl PoolLoader {
    pub async fn open(device: Device) -> Result<Self> {
        limit_free_memory();
        let gpu = spawn_blocking(move || device::choose(device)).await??;
        Ok(Self { gpu: gpu.map(Mutex::new) })
    }
}

impl ModelLoader for PoolLoader {
    type Files = ModelFiles;

    async fn fetch(&self, args: &ServeArgs) -> Result<ModelFiles> {
        model::fetch(args, self.gpu.is_some()).await
    }

    async fn fetch_adapter(&self, args: &ServeArgs, adapter: &AdapterSource) -> Result<()> {
        let revision = adapter.revision.as_deref().unwrap_or("main");
        let needs = Needs { lora: true, ..Needs::default() };
        sources(&args.model, Box::new(|_| Ok(()))).locate(&adapter.source, revision, needs).await.map(drop)
    }

    async fn load(&self, args: ServeArgs, files: ModelFiles, adapters: watch::Receiver<AdapterList>) -> Result<Task> {
        let lora = LoraPlan::new(&args.lora, Some(adapters))?;
        let device = if self.gpu.is_some() { Device::Cuda } else { Device::Cpu };
        let gpu = spawn_blocking(move || device::choose(device)).await??;
        model::load(args, gpu, files, lora).await
    }

    fn release_memory(&self) -> Result<()> {
        release_free_memory();
        let Some(gpu) = &self.gpu else { return Ok(()) };
        // The driver gives freed memory back at a synchronization, and reports a broken context there.
        gpu.lock().synchronize().context("the GPU can be used no more")
    }
}
