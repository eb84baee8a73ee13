//! Puts a model that embeds or ranks together.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use inflight_flags::{ContextLength, LoadFormat, ServeArgs};
use inflight_kernels::{Cuda, EncoderBackend};
use tracing::info;

use super::capacity::Defaults;
use super::files::ModelFiles;
use super::{cpu, device, precision, records, served_model};
use crate::clock::Clock;
use crate::lora::LoraRegistry;
use crate::model::{Encoder, EncoderConfig, ModelFolder, Network, NoRoomFor, Weights};
use crate::model::{PoolingExecutor, PoolingInput, PoolingOutput, PoolingSettings};
use crate::pooling::{Pooler, PoolingModel};
use crate::runner::Limits;
use crate::runner::pooling::{LastTokenPooling, PoolingEngine, PoolingEngineParts};

/// An encoder is small, so a GPU needs many of its tokens at once. On a CPU they should stay in the cores' own caches.
const GPU_DEFAULTS: Defaults = Defaults { max_num_seqs: 256, max_num_batched_tokens: 16_384 };
const CPU_DEFAULTS: Defaults = Defaults { max_num_seqs: 16, max_num_batched_tokens: 512 };

type Loaded = (Box<dyn PoolingExecutor>, Limits);

pub fn load(
    mut args: ServeArgs,
    gpu: Option<Cuda>,
    network: Network,
    settings: PoolingSettings,
    files: &ModelFiles,
    loras: Arc<LoraRegistry>,
) -> Result<Pooler> {
    let tokenizer_config = files.text.tokenizer_config()?;
    let (vocab_size, max_positions) = match &network {
        Network::Encoder(config) => (config.vocab_size, config.max_tokens()),
        Network::Decoder(config) => (config.vocab_size, config.max_positions),
    };
    let of_folder = settings.max_seq_length.or(tokenizer_config.model_max_length());
    args.capacity.max_model_len = context_length(args.capacity.max_model_len, of_folder, max_positions);
    args.capacity.no_enable_prefix_caching = true;

    let load = || match network {
        Network::Encoder(config) => load_encoder(gpu, &config, &files.model, &args),
        Network::Decoder(config) => {
            let device::Loaded { executor, limits, .. } = device::load_decoder(gpu, config, &files.model, None, &args)?;
            Ok((Box::new(LastTokenPooling::new(executor, limits)) as _, limits))
        }
    };
    let ((mut executor, limits), tokenizer) = files.tokenizer_beside(&args, vocab_size, load)?;
    let num_special = tokenizer.num_special_tokens(matches!(settings.output, PoolingOutput::Score { .. }));
    ensure!(
        limits.max_model_len > num_special,
        "--max-model-len, or else the folder's max_seq_length, leaves no room beside {num_special} special tokens"
    );
    let first = executor.pool(vec![PoolingInput { tokens: vec![0], second_text_start: None }], &|_| false);
    let is_finite = first.context("the model failed its first step")?.iter().flatten().all(|number| number.is_finite());
    ensure!(is_finite, "the model's first output is not finite; its weights may be damaged");

    info!(?settings.output, settings.default_prompt, "serving embeddings and scores, and no text");
    let model = PoolingModel {
        info: served_model::model_info(&args, &tokenizer_config, vocab_size),
        tokenizer: Arc::new(tokenizer),
        settings,
        truncation_side: tokenizer_config.truncation_side(),
        has_token_types: tokenizer_config.gives_token_types(),
    };
    let model_name = model.info.names[0].clone();
    let sinks = records::sinks(&args.records, &model_name)?;
    let engine =
        PoolingEngine::start(PoolingEngineParts { model_name, executor, limits, clock: Clock::system(), sinks })?;
    Ok(Pooler::new(engine, model, loras, args.api))
}

/// A number in the flag comes first, and then the folder's length, since the embeddings depend on where texts are cut.
fn context_length(
    flag: Option<ContextLength>,
    of_folder: Option<usize>,
    max_positions: usize,
) -> Option<ContextLength> {
    let shorter = of_folder.filter(|&length| length < max_positions).and_then(NonZeroUsize::new);
    match (flag, shorter) {
        (Some(ContextLength::Tokens(_)), _) | (Some(ContextLength::WhatFits), None) => flag,
        _ => shorter.or(NonZeroUsize::new(max_positions)).map(ContextLength::Tokens),
    }
}

fn load_encoder(gpu: Option<Cuda>, config: &EncoderConfig, folder: &ModelFolder, args: &ServeArgs) -> Result<Loaded> {
    let mut weights = Weights::of_encoder((args.load_format != LoadFormat::Dummy).then_some(folder), config)?;
    weights.rounding = precision::rounding(args.quantization, false, gpu.is_some());
    if let Some(mut cuda) = gpu {
        device::prepare_gpu(&mut cuda, 2 * config.num_weights(), &config.kernel_sets(weights.rounding))?;
        return move_to(cuda, config, &weights, limits(args, config, GPU_DEFAULTS)?);
    }
    device::memory_beside_weights(2 * config.num_weights())?;
    move_to(cpu::open(args), config, &weights, limits(args, config, CPU_DEFAULTS)?)
}

fn limits(args: &ServeArgs, config: &EncoderConfig, defaults: Defaults) -> Result<Limits> {
    let args = &args.capacity;
    Ok(Limits {
        max_model_len: args.context_within(config.max_tokens())?,
        max_num_seqs: args.max_num_seqs.map_or(defaults.max_num_seqs, usize::from),
        max_num_batched_tokens: args.max_num_batched_tokens.map_or(defaults.max_num_batched_tokens, usize::from),
        num_blocks: 0,
        prefix_caching: false,
        target_step: Duration::ZERO,
        speculation: None,
    })
}

fn move_to(backend: impl EncoderBackend, config: &EncoderConfig, weights: &Weights, limits: Limits) -> Result<Loaded> {
    // An input cannot be cut into chunks, so the longest must fit a step.
    let max_rows = limits.max_num_batched_tokens.max(limits.max_model_len);
    let encoder = Encoder::load(backend, config, weights, max_rows).map_err(|error| {
        if error.is::<NoRoomFor>() { error.context("lower --max-num-batched-tokens or --max-model-len") } else { error }
    })?;
    info!(limits.max_model_len, limits.max_num_seqs, limits.max_num_batched_tokens, "loaded");
    Ok((Box::new(encoder), limits))
}
