//! Sets up the CPU's backend: its threads, and the number formats that the flags ask for.

use std::num::NonZeroUsize;

use inflight_kernels::Cpu;
use tracing::{info, warn};

use crate::cli::{Dtype, Quantization, ServeArgs};

pub fn open(args: &ServeArgs) -> Cpu {
    let threads = num_threads();
    // The loader says which matrices get 4 bits.
    let int8 = matches!(args.quantization, Quantization::Int8 | Quantization::Int4);
    let cpu = if int8 { Cpu::new(threads).int8() } else { Cpu::new(threads) };
    let bf16 = args.dtype == Dtype::Bfloat16 && cpu.has_bf16();
    if args.dtype == Dtype::Bfloat16 && !bf16 {
        warn!("--dtype bfloat16 has no effect: this processor lacks AVX-512 BF16, and computes in f32");
    }
    info!(device = "cpu", instructions = cpu.instruction_set(), bf16, int8, threads, "loading the weights");
    if bf16 { cpu.bf16() } else { cpu }
}

/// A container's CPU quota, rounded up. Fewer threads could not use its fraction of a core.
fn num_threads() -> NonZeroUsize {
    // std rounds a quota down and num_cpus rounds it up. If they differ by more, std has seen the quota of a parent group.
    let whole_cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    if num_cpus::get() == whole_cores.get() + 1 { whole_cores.saturating_add(1) } else { whole_cores }
}
