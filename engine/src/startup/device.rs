//! Chooses the device, loads the model on it and proves that it computes.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use inflight_flags::{CapacityArgs, Device, LoadFormat, ServeArgs};
use inflight_kernels::{Backend, Batch, Choice, Cuda, Error, KernelSet, Memory};
use sysinfo::{MemoryRefreshKind, Pid, Process, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};
use tracing::info;

use super::capacity::{Capacity, Defaults};
use super::{cpu, precision};
use crate::model::{
    CacheSize, Decoder, DecoderLimits, Executor, LoraLimits, ModelConfig, ModelFolder, NoRoomFor, SlotReservation,
    Weights,
};
use crate::runner::Limits;
use crate::scheduler::MAX_EXTRA_SCORED_ROWS;

const GPU_DEFAULTS: Defaults = Defaults { max_num_seqs: 256, max_num_batched_tokens: 2048 };
/// As in `Speculation`. Both are on the low side, which errs toward drafting too little.
const GPU_FIXED_COST_IN_ROWS: usize = 64;
const CPU_FIXED_COST_IN_ROWS: usize = 4;
/// The driver needs a little for itself later on, for graphs among other things.
const GPU_SHARE_KEPT_FREE: f64 = 0.02;

/// A CPU gains little beyond 16 streams, and a longer chunk of prompt only stalls them.
const CPU_DEFAULTS: Defaults = Defaults { max_num_seqs: 16, max_num_batched_tokens: 256 };
const CPU_KV_BYTES: usize = 2 << 30;
/// For the program, its tokenizer, activations and requests.
const CPU_HEADROOM_BYTES: usize = 128 << 20;

pub struct Loaded {
    pub executor: Box<dyn Executor>,
    pub limits: Limits,
    /// The host's memory that is left for adapters.
    pub lora_bytes: usize,
}

#[derive(Clone, Copy)]
struct ModelToLoad<'a> {
    config: &'a ModelConfig,
    weights: &'a Weights,
    lora: Option<LoraLimits>,
}

impl ModelToLoad<'_> {
    fn slot_bytes(self) -> usize {
        self.lora.map_or(0, |lora| lora.num_bytes(self.config))
    }

    /// `cache_size` is given the bytes to leave for the adapters' slots.
    fn cache_beside_slots(self, cache_size: impl Fn(usize) -> Result<CacheSize>) -> Result<CacheSize> {
        let slots = ByteSize(self.slot_bytes() as u64);
        match self.lora.map(|lora| lora.reservation) {
            Some(SlotReservation::Required) => cache_size(self.slot_bytes())
                .with_context(|| format!("the adapters' slots take {slots} (--max-loras, --max-lora-rank)")),
            Some(SlotReservation::IfThereIsRoom) => cache_size(self.slot_bytes()).or_else(|_| cache_size(0)),
            Some(SlotReservation::WithFirstAdapter) | None => cache_size(0),
        }
    }
}

/// The GPU to use, or `None` for the CPU. Under `auto` a GPU that is there and unusable is an error too: a pod
/// that fell back to its CPU would be far too slow, and still look healthy.
pub fn choose(device: Device) -> Result<Option<Cuda>> {
    if device == Device::Cpu {
        return Ok(None);
    }
    match Cuda::new() {
        Err(Error::NoGpu(cause)) if device == Device::Auto => {
            info!("using the CPU, because {cause}");
            Ok(None)
        }
        opened => opened.map(Some).context("cannot use a GPU (--device cpu serves without one)"),
    }
}

/// Makes sure that the weights fit, and that these kernels give right results. Returns what was free before.
pub fn prepare_gpu(cuda: &mut Cuda, weight_bytes: usize, kernel_sets: &[KernelSet]) -> Result<ByteSize> {
    let name = cuda.gpu().name.clone();
    let memory = cuda.memory()?;
    let [needed, free, total] = [weight_bytes, memory.free, memory.total].map(|bytes| ByteSize(bytes as u64));
    ensure!(needed < free, "the weights take {needed}, and {name} has {free} of {total} free");
    cuda.check_kernels(kernel_sets).with_context(|| format!("cannot serve on {name}"))?;
    info!(device = "cuda", gpu = name, %free, "loading the weights");
    Ok(free)
}

/// What the host's memory limit leaves beside the program and the weights.
pub fn memory_beside_weights(weight_bytes: usize) -> Result<usize> {
    let (needed, limit) = (weight_bytes.saturating_add(CPU_HEADROOM_BYTES), memory_limit());
    ensure!(
        needed < limit,
        "the model needs {} before any KV cache, and the memory limit is {}",
        ByteSize(needed as u64),
        ByteSize(limit as u64)
    );
    Ok(limit - needed)
}

pub fn load_decoder(
    gpu: Option<Cuda>,
    mut config: ModelConfig,
    folder: &ModelFolder,
    lora: Option<LoraLimits>,
    args: &ServeArgs,
) -> Result<Loaded> {
    let is_dummy = args.load_format == LoadFormat::Dummy;
    let mut weights = if is_dummy { Weights::random(&config) } else { Weights::open(folder, &mut config)? };
    weights.rounding = precision::rounding(args.quantization, config.quantization.is_some(), gpu.is_some());
    let model = ModelToLoad { config: &config, weights: &weights, lora };
    match gpu {
        Some(gpu) => load_on_gpu(gpu, model, &args.capacity),
        None => load_on_cpu(model, args),
    }
}

fn load_on_gpu(mut cuda: Cuda, model: ModelToLoad, args: &CapacityArgs) -> Result<Loaded> {
    let ModelToLoad { config, weights, lora } = model;
    let capacity = Capacity::new(args, config, GPU_DEFAULTS, GPU_FIXED_COST_IN_ROWS)?;
    let mut kernel_sets = config.kernel_sets(weights.rounding);
    kernel_sets.extend(lora.map(|_| KernelSet::Adapters));
    let free = prepare_gpu(&mut cuda, weights.num_bytes(config, 2), &kernel_sets)?;

    let (name, utilization) = (&cuda.gpu().name, args.gpu_memory_utilization);
    let about_memory = format!("cannot load on {name}, with {free} free and --gpu-memory-utilization {utilization}");
    let about_shape = format!("cannot serve on {name} (--device cpu serves without the GPU)");
    let mut free_for_kv_cache = 0;
    let loaded = load_and_check(cuda, model, &capacity, memory_limit() / 2, |cuda| {
        let memory = cuda.memory()?;
        free_for_kv_cache = memory.free;
        let bytes = default_gpu_kv_bytes(memory, utilization);
        model.cache_beside_slots(|slots| capacity.cache_size(bytes.saturating_sub(slots))).context(about_memory.clone())
    });
    loaded.map_err(|error| {
        if let Some(&no_room) = error.downcast_ref::<NoRoomFor>() {
            return capacity.explain(no_room, free_for_kv_cache).context(about_memory);
        }
        match error.downcast_ref::<Error>() {
            Some(Error::OutOfMemory { .. }) => error.context(about_memory),
            Some(Error::Unsupported(_)) => error.context(about_shape),
            _ => error,
        }
    })
}

/// What this process has not yet used of its share of the GPU, as far as other processes have left that free.
fn default_gpu_kv_bytes(memory: Memory, utilization: f64) -> usize {
    let share_of_total = |share: f64| (memory.total as f64 * share) as usize;
    let used = memory.free_at_start.saturating_sub(memory.free);
    let allowed = share_of_total(utilization).saturating_sub(used);
    let available = memory.free.saturating_sub(share_of_total(GPU_SHARE_KEPT_FREE));
    allowed.min(available)
}

fn load_on_cpu(model: ModelToLoad, args: &ServeArgs) -> Result<Loaded> {
    let capacity = Capacity::new(&args.capacity, model.config, CPU_DEFAULTS, CPU_FIXED_COST_IN_ROWS)?;
    let float_bytes = if args.quantization.uses_int8_on_cpu() { 1 } else { 2 };
    let free_for_kv_cache = memory_beside_weights(model.weights.num_bytes(model.config, float_bytes))?;
    let cache_size = model.cache_beside_slots(|slots| {
        capacity.cache_size(capacity.wanted_bytes(CPU_KV_BYTES).min(free_for_kv_cache.saturating_sub(slots) / 4 * 3))
    })?;
    // Mapping memory succeeds beyond the limit, and touching it then ends the process.
    let lora_bytes = free_for_kv_cache.saturating_sub(capacity.bytes_of(cache_size)).saturating_sub(model.slot_bytes());

    let loaded = load_and_check(cpu::open(args), model, &capacity, lora_bytes, |_| Ok(cache_size));
    loaded.map_err(|error| match error.downcast_ref::<NoRoomFor>() {
        Some(&no_room) => capacity.explain(no_room, free_for_kv_cache),
        None => error,
    })
}

/// The least of the machine's memory and the limits of this process's control groups.
fn memory_limit() -> usize {
    let mut system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    let pid = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    // A container usually sees its own group as the root. A privileged one, or a systemd service, does not.
    let groups = [system.cgroup_limits(), system.process(pid).and_then(Process::cgroup_limits)];
    groups.into_iter().flatten().map(|limits| limits.total_memory).fold(system.total_memory(), u64::min) as usize
}

/// Loads the model, and runs one token through it if it generates.
fn load_and_check<B: Backend>(
    backend: B,
    ModelToLoad { config, weights, lora }: ModelToLoad,
    capacity: &Capacity,
    lora_bytes: usize,
    cache_size: impl FnOnce(&B) -> Result<CacheSize>,
) -> Result<Loaded> {
    let decoder_limits = DecoderLimits {
        max_rows: capacity.max_num_batched_tokens,
        max_scored_rows: capacity.max_num_seqs + MAX_EXTRA_SCORED_ROWS,
        max_sequences: capacity.max_num_seqs,
        max_positions: capacity.max_model_len,
        lora,
    };
    let mut decoder = Decoder::load(backend, config, weights, decoder_limits, cache_size)?;
    if config.has_logits {
        let mut batch = Batch { scored_rows: vec![0], ..Batch::default() };
        batch.push(&[0], 0, decoder.cache_slots(&[0], 0, 0));
        decoder.execute(&batch, &[Choice::GREEDY]).context("the model failed its first step")?;
    }
    let limits = capacity.limits(decoder.cache_size);
    if limits.max_num_seqs < capacity.max_num_seqs {
        info!(
            "the cache has room for {} recurrent states of {}, so {} sequences run at once",
            decoder.cache_size.num_states,
            ByteSize(config.state_bytes() as u64),
            limits.max_num_seqs,
        );
    }
    info!(limits.max_model_len, limits.max_num_seqs, limits.max_num_batched_tokens, limits.num_blocks, "loaded");
    Ok(Loaded { executor: Box::new(decoder), limits, lora_bytes })
}
