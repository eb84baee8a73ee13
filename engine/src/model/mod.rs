//! From a model's name to something that computes tokens or embeddings.
//!
//! 1. `source` finds the model's folder, on disk, on the hub or in a bucket.
//! 2. One of the `families` turns its `config.json` into a [`ModelConfig`]: a list of layers and their tensors.
//! 3. `checkpoint` finds those tensors, and decodes their stored format into what the kernels take.
//! 4. `decoder` moves the layers to any backend, and runs them. Each kind of sublayer is a file in `operations`.
//!
//! `spec` says whether a model generates or pools. BERT and its kin have an `encoder` in the decoder's place.
//! `lora` reads adapters, which the decoder takes into slots while it serves.
//!
//! Only `families` knows one architecture from another, and only `checkpoint` one weight format from another. The rest
//! of the engine sees only an [`Executor`] or a [`PoolingExecutor`].

mod checkpoint;
mod config;
mod config_json;
mod decoder;
mod encoder;
mod executor;
mod families;
mod linear;
mod loader;
mod lora;
mod lora_config;
mod operations;
mod overrides;
mod rope;
mod scratch;
mod source;
mod spec;
mod tensor_spec;
mod unsupported;

pub use checkpoint::Weights;
pub use config::ModelConfig;
pub use decoder::{CacheSize, Decoder, DecoderLimits, NoRoomFor};
pub use encoder::{Encoder, EncoderConfig};
pub use executor::{Executor, PoolingExecutor, PoolingInput};
pub use lora::{LoraFiles, LoraLimits, LoraTargets, LoraWeights, SlotReservation};
pub use operations::OperationSpec;
pub use source::{ConfigCheck, HubSettings, ModelFolder, Needs, Sources};
pub use spec::{ModelSpec, Network, PoolingOutput, PoolingSettings};
pub use unsupported::ensure_gpu_has;
