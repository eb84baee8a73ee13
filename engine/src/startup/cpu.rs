//! Sets up the CPU's backend: its threads, and the number formats that the flags ask for.

use std::num::NonZeroUsize;

use inflight_flags::{Dtype, ServeArgs};
use inflight_kernels::{Cores, Cpu};
use tracing::{info, warn};

use super::cpu_quota;

pub fn open(args: &ServeArgs) -> Cpu {
    // This respects a container's CPU quota, rounded down.
    let threads = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let part_of_core = cpu_quota::beyond(threads);
    let cpu = Cpu::new(Cores { whole: threads, fraction: part_of_core });
    let int8 = args.quantization.uses_int8_on_cpu();
    let cpu = if int8 { cpu.int8() } else { cpu };
    let bf16 = args.dtype == Dtype::Bfloat16 && cpu.has_bf16();
    if args.dtype == Dtype::Bfloat16 && !bf16 {
        warn!("--dtype bfloat16 has no effect: this processor lacks AVX-512 BF16, and computes in f32");
    }
    info!(
        device = "cpu",
        instructions = cpu.instruction_set(),
        bf16,
        int8,
        threads,
        part_of_core,
        "loading the weights"
    );
    if bf16 { cpu.bf16() } else { cpu }
}
