//! An encoder's forward pass, written once for every backend.

mod config;
mod loader;

use anyhow::Result;
use inflight_kernels::PlainActivation::{Gelu, Tanh};
use inflight_kernels::{Batch, EncoderBackend, Heads, LayerNorm, Pooling};

use self::config::RowNumbering;
pub use self::config::{EncoderConfig, EncoderHead, EncoderLayerSpec, LayerNormSpec};
use super::{PoolingExecutor, PoolingInput};

pub struct Encoder<B: EncoderBackend> {
    backend: B,
    model: Model<B>,
    numbering: RowNumbering,
}

/// All that lies on the device.
struct Model<B: EncoderBackend> {
    words: B::Matrix,
    positions: B::Vector,
    token_types: B::Vector,
    embedding_norm: LayerNorm<B::Vector>,
    heads: Heads,
    layers: Vec<Layer<B>>,
    head: Head<B>,
    buffers: Buffers<B>,
}

struct Layer<B: EncoderBackend> {
    qkv: B::Matrix,
    attention_output: B::Matrix,
    attention_norm: LayerNorm<B::Vector>,
    up: B::Matrix,
    down: B::Matrix,
    output_norm: LayerNorm<B::Vector>,
}

/// Its buffers have a row for each input.
enum Head<B: EncoderBackend> {
    Pool(Vec<(Pooling, B::Buffer)>),
    Classifier { first: B::Buffer, dense: B::Matrix, hidden: B::Buffer, output: B::Matrix, score: B::Buffer },
}

struct Buffers<B: EncoderBackend> {
    residual: B::Buffer,
    /// The same numbers, as linear layers take them.
    normed: B::Buffer,
    qkv: B::Buffer,
    attended: B::Buffer,
    intermediate: B::Buffer,
    update: B::Buffer,
}

impl<B: EncoderBackend> Model<B> {
    fn forward(&mut self, device: &B) -> inflight_kernels::Result<()> {
        let Buffers { residual, normed, qkv, attended, intermediate, update } = &mut self.buffers;
        device.embed(&self.words, 1.0, residual)?;
        device.add_positions(&self.positions, &self.token_types, residual)?;
        device.add_layer_norm(residual, None, &self.embedding_norm, normed)?;

        for layer in &self.layers {
            device.linear(normed, &layer.qkv, qkv)?;
            device.bidirectional_attention(qkv, self.heads, attended)?;
            device.linear(attended, &layer.attention_output, update)?;
            device.add_layer_norm(residual, Some(update), &layer.attention_norm, normed)?;

            device.linear(normed, &layer.up, intermediate)?;
            device.activate(Gelu, intermediate)?;
            device.linear(intermediate, &layer.down, update)?;
            device.add_layer_norm(residual, Some(update), &layer.output_norm, normed)?;
        }

        match &mut self.head {
            Head::Pool(poolings) => {
                for (pooling, pooled) in poolings {
                    device.pool(residual, *pooling, pooled)?;
                }
                Ok(())
            }
            Head::Classifier { first, dense, hidden, output, score } => {
                device.pool(residual, Pooling::First, first)?;
                device.linear(first, dense, hidden)?;
                device.activate(Tanh, hidden)?;
                device.linear(hidden, output, score)
            }
        }
    }
}

impl<B: EncoderBackend> PoolingExecutor for Encoder<B> {
    fn pool(&mut self, inputs: Vec<PoolingInput>, _: &dyn Fn(usize) -> bool) -> Result<Vec<Vec<f32>>> {
        let mut batch = Batch::default();
        for input in &inputs {
            batch.push_whole(&input.tokens, self.numbering.rows(input));
        }
        self.backend.forward(&batch, |device| self.model.forward(device))?;

        let results = match &self.model.head {
            Head::Pool(poolings) => poolings.iter().map(|(_, pooled)| pooled).collect(),
            Head::Classifier { score, .. } => vec![score],
        };
        let mut outputs = vec![Vec::new(); inputs.len()];
        for result in results {
            let rows = self.backend.read(result)?;
            for (output, row) in outputs.iter_mut().zip(rows.chunks(rows.len() / inputs.len())) {
                output.extend_from_slice(row);
            }
        }
        Ok(outputs)
    }
}
