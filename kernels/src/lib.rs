//! The tensor operations of a decoder-only transformer.
//!
//! A model is written once against [`Backend`]. [`Reference`] states each operation in plain scalar code, and
//! every other backend is tested against it. [`Cpu`] is the one that serves where there is no GPU.

mod backend;
mod batch;
mod choice;
mod cpu;
mod host;
mod reference;

pub use backend::{Backend, Error, Heads, Norm, Precision, QkNorm, Result, Rope};
pub use batch::{BLOCK_TOKENS, Batch, Span};
pub use choice::{Choice, Logprobs, Pick};
pub use cpu::Cpu;
pub use host::{Dtype, HostMatrix};
pub use reference::Reference;
