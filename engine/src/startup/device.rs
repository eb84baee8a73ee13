//! Loads the model on its device and proves that it computes.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use inflight_kernels::{Backend, Batch, Choice, Cpu};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tracing::info;

use super::capacity::{Capacity, Defaults};
use crate::cli::CapacityArgs;
use crate::model::{Decoder, DecoderLimits, Executor, ModelConfig, ModelFolder, Weights};
use crate::runner::Limits;

/// A CPU gains little beyond 16 streams, and a longer chunk of prompt only stalls them.
const CPU_DEFAULTS: Defaults = Defaults { max_num_seqs: 16, max_num_batched_tokens: 256 };
const CPU_KV_BYTES: usize = 2 << 30;
/// For the program, its tokenizer, activations and requests.
const CPU_HEADROOM_BYTES: usize = 128 << 20;

pub fn load(folder: &ModelFolder, config: &ModelConfig, args: &CapacityArgs) -> Result<(Box<dyn Executor>, Limits)> {
    let weights = Weights::open(folder)?;
    let capacity = Capacity::new(args, config, CPU_DEFAULTS)?;
    let (limit, needed) = (memory_limit(), config.weight_bytes() + CPU_HEADROOM_BYTES);
    ensure!(
        needed < limit,
        "the model needs {} before any KV cache, and the memory limit is {}",
        ByteSize(needed as u64),
        ByteSize(limit as u64)
    );
    let num_blocks = capacity.num_blocks(CPU_KV_BYTES.max(capacity.context_bytes()).min((limit - needed) / 4 * 3))?;

    // This respects a container's CPU quota, rounded down. A thread beyond it would only be throttled.
    let threads = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let cpu = Cpu::new(threads);
    info!(device = "cpu", instructions = cpu.instruction_set(), threads, "loading the weights");
    start(cpu, config, &weights, &capacity, |_| Ok(num_blocks))
}

fn memory_limit() -> usize {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) as usize
}

fn start<B: Backend>(
    backend: B,
    config: &ModelConfig,
    weights: &Weights,
    capacity: &Capacity,
    num_blocks: impl FnOnce(&B) -> Result<usize>,
) -> Result<(Box<dyn Executor>, Limits)> {
    let sizes = DecoderLimits { max_rows: capacity.max_num_batched_tokens, max_scored_rows: capacity.max_num_seqs };
    let (mut decoder, num_blocks) = Decoder::load(backend, config, weights, sizes, num_blocks)?;
    let mut batch = Batch { scored_rows: vec![0], ..Batch::default() };
    batch.push(&[0], 0, &[0]);
    decoder.execute(&batch, &[Choice::GREEDY]).context("the model failed its first step")?;
    let limits = capacity.limits(num_blocks);
    info!(limits.max_model_len, limits.max_num_seqs, limits.max_num_batched_tokens, limits.num_blocks, "loaded");
    Ok((Box::new(decoder), limits))
}
