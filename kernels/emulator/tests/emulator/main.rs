//! The emulator on small kernels: it computes what the PTX ISA says, and reports each fault that is planted.

mod arithmetic;
mod bench;
mod divergence;
mod driver;
mod loading;
mod memory;
mod races;
mod tensor;
