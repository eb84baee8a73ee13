//! The two halves of getting a model ready: its files, and then its weights on the device.

use anyhow::Result;
use inflight_flags::{LoadFormat, ServeArgs};
use inflight_kernels::Cuda;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::files::ModelFiles;
use super::lora::LoraPlan;
use super::spec::SpecReader;
use super::{generation, pooling};
use crate::api::Task;
use crate::model::ModelSpec;

pub async fn fetch(args: &ServeArgs, is_on_gpu: bool) -> Result<ModelFiles> {
    let reader = spec_reader(args, is_on_gpu)?;
    let needs_weights = args.load_format != LoadFormat::Dummy;
    ModelFiles::locate(&args.model, needs_weights, Box::new(move |folder| reader.read(folder).map(drop))).await
}

pub async fn load(args: ServeArgs, gpu: Option<Cuda>, files: ModelFiles, lora: LoraPlan) -> Result<Task> {
    if args.load_format == LoadFormat::Dummy {
        warn!("the weights are random (--load-format dummy), so replies mean nothing");
    }
    Ok(match spec_reader(&args, gpu.is_some())?.read(&files.model)? {
        ModelSpec::Generating(config) => generation::load(args, gpu, config, files, lora).await?.into(),
        ModelSpec::Pooling(network, settings) => {
            let loras = lora.refuse_all().await;
            spawn_blocking(move || pooling::load(args, gpu, network, settings, &files, loras)).await??.into()
        }
    })
}

fn spec_reader(args: &ServeArgs, is_on_gpu: bool) -> Result<SpecReader> {
    Ok(SpecReader {
        overrides: args.model.hf_overrides.clone().unwrap_or_default(),
        task: args.task.wanted()?,
        quantization: args.quantization,
        kv_cache_dtype: args.kv_cache_dtype,
        needs_adapters: args.lora.enable_lora,
        speculates: args.capacity.speculative_config.is_some(),
        is_on_gpu,
    })
}
