//! Puts a model that generates together.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use inflight_flags::ServeArgs;
use inflight_kernels::Cuda;
use tokio::task::spawn_blocking;

use super::device::{self, Loaded};
use super::files::{ModelFiles, sources};
use super::lora::LoraPlan;
use super::{records, served_model};
use crate::clock::Clock;
use crate::generate::{Generator, ServedModel};
use crate::lora::LoraLoader;
use crate::model::{LoraLimits, LoraTargets, ModelConfig};
use crate::runner::{Engine, EngineParts};

pub async fn load(
    args: ServeArgs,
    gpu: Option<Cuda>,
    config: ModelConfig,
    files: ModelFiles,
    lora: LoraPlan,
) -> Result<Generator> {
    let limits = lora.limits;
    let targets = limits.map(|limits| LoraTargets::new(&config, limits));
    let (started, args) = spawn_blocking(move || (start_engine(&args, gpu, config, limits, &files), args)).await?;
    let (engine, model, lora_bytes) = started?;
    let mut loras = Arc::default();
    if let Some(targets) = targets {
        let sources = sources(&args.model, Box::new(|_| Ok(())));
        let base_names = model.info.names.clone();
        loras = lora.load(LoraLoader::new(sources, targets, base_names, engine.lora_slots(), lora_bytes)).await?;
    }
    Ok(Generator::with_loras(engine, model, loras, args.api).with_grammar_trials())
}

/// Also gives the bytes of the host's memory that are left for adapters.
fn start_engine(
    args: &ServeArgs,
    gpu: Option<Cuda>,
    config: ModelConfig,
    lora: Option<LoraLimits>,
    files: &ModelFiles,
) -> Result<(Engine, ServedModel, usize)> {
    let vocab_size = config.vocab_size;
    let load = || device::load_decoder(gpu, config, &files.model, lora, args);
    // At the same time, so that both find the weights in the page cache.
    let (loaded, checkpoint) = std::thread::scope(|scope| {
        let hashing = scope.spawn(|| files.fingerprint(args));
        (files.tokenizer_beside(args, vocab_size, load), hashing.join())
    });
    let (Loaded { executor, limits, lora_bytes }, tokenizer) = loaded?;
    let checkpoint = checkpoint.map_err(|_| anyhow!("cannot hash the model's files"))??;
    let model = served_model::describe(args, files, checkpoint, &tokenizer, vocab_size)?;
    let model_name = model.info.names[0].clone();
    let sinks = records::sinks(&args.records, &model_name)?;
    let parts =
        EngineParts { model_name, executor, tokenizer: Arc::new(tokenizer), limits, clock: Clock::system(), sinks };
    Ok((Engine::start(parts)?, model, lora_bytes))
}
