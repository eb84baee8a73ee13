//! The tensor operations of a transformer.
//!
//! A model is written once against [`Backend`], or [`EncoderBackend`] if it is an encoder. [`Reference`] states each
//! operation in plain scalar code, and every other backend is tested against it. [`Cuda`] serves on NVIDIA GPUs, and
//! [`Cpu`] where there is none.

mod adapters;
mod backend;
mod batch;
mod choice;
mod cpu;
mod cuda;
mod encoder;
mod heap;
mod host;
mod int4_rounding;
mod kv_layout;
pub mod minifloat;
mod params;
mod quantized;
mod reference;

pub use adapters::{AdapterShape, LowRank};
pub use backend::{Backend, Error, Precision, Result};
pub use batch::{BLOCK_TOKENS, Batch, BlockTable, CacheSlots, PickedRow, Span, StateSlots};
pub use choice::{Choice, LogitEdit, Logprobs, Pick, Picks, TokenMask};
pub use cpu::{Cores, Cpu};
pub use cuda::{Cuda, Gpu, KernelSet, Memory};
pub use encoder::{EncoderBackend, EncoderRow, LayerNorm, PlainActivation, Pooling};
pub use heap::{limit_free_memory, release_free_memory};
pub use host::{Dtype, HostMatrix};
pub use int4_rounding::round_row_to_int4;
pub use kv_layout::{AttentionShape, CacheGroup, KvDtype, KvLayout};
pub use params::{
    Activation, AttentionParams, CacheScales, DeltaNetParams, DeltaNetShape, ExpertInput, Heads, Norm, Rope,
    RouterParams, Routing, Update,
};
pub use quantized::{Encoding, QUANTIZED_COLUMNS, QuantizedFormat, QuantizedMatrix};
pub use reference::Reference;
