//! Moves an encoder from its checkpoint to the device.

use anyhow::Result;
use inflight_kernels::Precision::{Half, Single};
use inflight_kernels::{EncoderBackend, LayerNorm, Precision};

use super::config::RowNumbering;
use super::{Buffers, Encoder, EncoderConfig, EncoderHead, EncoderLayerSpec, Head, Layer, LayerNormSpec, Model};
use crate::model::tensor_spec::LinearSpec;
use crate::model::{NoRoomFor, Weights};

impl<B: EncoderBackend> Encoder<B> {
    /// A step may have `max_rows` tokens.
    pub fn load(mut backend: B, config: &EncoderConfig, weights: &Weights, max_rows: usize) -> Result<Self> {
        let model = Loader { backend: &backend, config, weights, max_rows }.model()?;
        backend.finish_loading_encoder();
        let numbering =
            RowNumbering { padding_token: config.padding_token, has_second_token_type: config.num_token_types > 1 };
        Ok(Self { backend, model, numbering })
    }
}

/// Matrices must be loaded in the order in which a step uses them: the CPU prefetches the one that was loaded next.
struct Loader<'a, B> {
    backend: &'a B,
    config: &'a EncoderConfig,
    weights: &'a Weights,
    max_rows: usize,
}

impl<B: EncoderBackend> Loader<'_, B> {
    fn model(&self) -> Result<Model<B>> {
        let (config, hidden_size) = (self.config, self.config.hidden_size);
        Ok(Model {
            words: self.unrounded(&config.words)?,
            positions: self.vector(config.positions, &[config.num_positions, hidden_size])?,
            token_types: self.vector(config.token_types, &[config.num_token_types, hidden_size])?,
            embedding_norm: self.norm(&config.embedding_norm)?,
            heads: config.heads,
            layers: config.layers.iter().map(|layer| self.layer(layer)).collect::<Result<_>>()?,
            head: self.head()?,
            buffers: Buffers {
                residual: self.buffer(hidden_size, Single)?,
                normed: self.buffer(hidden_size, Half)?,
                qkv: self.buffer(config.heads.qkv_width(), Half)?,
                attended: self.buffer(hidden_size, Half)?,
                intermediate: self.buffer(config.intermediate_size, Half)?,
                update: self.buffer(hidden_size, Half)?,
            },
        })
    }

    fn layer(&self, spec: &EncoderLayerSpec) -> Result<Layer<B>> {
        Ok(Layer {
            qkv: self.matrix(&spec.qkv)?,
            attention_output: self.matrix(&spec.attention_output)?,
            attention_norm: self.norm(&spec.attention_norm)?,
            up: self.matrix(&spec.up)?,
            down: self.matrix(&spec.down)?,
            output_norm: self.norm(&spec.output_norm)?,
        })
    }

    fn head(&self) -> Result<Head<B>> {
        let hidden_size = self.config.hidden_size;
        Ok(match &self.config.head {
            EncoderHead::Pool(poolings) => {
                let with_buffer = |&pooling| Ok((pooling, self.buffer(hidden_size, Single)?));
                Head::Pool(poolings.iter().map(with_buffer).collect::<Result<_>>()?)
            }
            EncoderHead::Classifier { dense, output } => Head::Classifier {
                first: self.buffer(hidden_size, Half)?,
                dense: self.unrounded(dense)?,
                hidden: self.buffer(hidden_size, Half)?,
                output: self.unrounded(output)?,
                score: self.buffer(1, Single)?,
            },
        })
    }

    fn matrix(&self, spec: &LinearSpec) -> Result<B::Matrix> {
        self.weights.parts(spec)?.round_and_move_to(self.backend, 1, self.weights.rounding)
    }

    fn unrounded(&self, spec: &LinearSpec) -> Result<B::Matrix> {
        self.weights.parts(spec)?.move_to(self.backend, 1)
    }

    fn vector(&self, tensor: &str, shape: &[usize]) -> Result<B::Vector> {
        Ok(self.backend.vector(&self.weights.values(tensor, shape)?)?)
    }

    fn norm(&self, spec: &LayerNormSpec) -> Result<LayerNorm<B::Vector>> {
        let vector = |name: &str| self.vector(&format!("{}.{name}", spec.module), &[self.config.hidden_size]);
        Ok(LayerNorm { weight: vector("weight")?, bias: vector("bias")?, epsilon: spec.epsilon })
    }

    fn buffer(&self, width: usize, precision: Precision) -> Result<B::Buffer> {
        self.backend.buffer(self.max_rows, width, precision).map_err(|error| NoRoomFor::Buffers.if_out_of_memory(error))
    }
}
