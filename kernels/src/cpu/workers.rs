//! Runs a kernel's tasks on the pool with the chosen instructions.

use super::pool::{Cores, Pool};
use super::portable::Portable;
use super::simd::Kernel;
use super::split::Split;

#[derive(Clone, Copy)]
pub enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx2(super::avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(super::avx512::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(super::neon::Neon),
    Portable,
}

impl InstructionSet {
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx512) = super::avx512::Avx512::detect() {
            return Self::Avx512(avx512);
        }
        Self::detect_without_avx512()
    }

    pub fn detect_without_avx512() -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = super::avx2::Avx2::detect() {
            return Self::Avx2(avx2);
        }
        #[cfg(target_arch = "aarch64")]
        if let Some(neon) = super::neon::Neon::detect() {
            return Self::Neon(neon);
        }
        Self::Portable
    }

    /// [`Simd::WIDE`](super::simd::Simd::WIDE), for code that is not generic over the instruction set.
    pub fn is_wide(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return matches!(self, Self::Avx512(_));
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    pub fn has_bf16(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(avx512) => avx512.has_bf16(),
            _ => false,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Portable => "portable",
        }
    }
}

pub struct Workers {
    pool: Pool,
    pub instruction_set: InstructionSet,
}

impl Workers {
    pub fn new(cores: Cores, instruction_set: InstructionSet) -> Self {
        Self { pool: Pool::new(cores), instruction_set }
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// The tasks that each thread begins with.
    pub fn shares(&self, num_tasks: usize) -> Split {
        self.pool.shares(num_tasks)
    }

    /// Runs each of the tasks `0..num_tasks` once, and returns when all are done.
    pub fn run(&self, num_tasks: usize, kernel: &impl Kernel) {
        let instruction_set = self.instruction_set;
        self.pool.run(num_tasks, &|task| match instruction_set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(avx2) => avx2.run(kernel, task),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512(avx512) => avx512.run(kernel, task),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon(neon) => neon.run(kernel, task),
            InstructionSet::Portable => kernel.run(Portable, task),
        });
    }
}
