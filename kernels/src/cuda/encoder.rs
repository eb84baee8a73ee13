//! Launches of an encoder's operations.

use std::f32::consts::LOG2_E;

use super::Cuda;
use super::device::{Device, NULL};
use super::launch::Argument::{Float, Int, Pointer};
use super::launch::{CHUNK, Kernel, Module};
use super::tensors::{Buffer, Vector};
use crate::Precision::{Half, Single};
use crate::{EncoderBackend, Error, Heads, LayerNorm, PlainActivation, Pooling, Result};

const ROW_KERNELS: [&str; 4] = ["add_positions", "add_layer_norm", "activate", "pool"];
/// Each with the widest head that it takes.
pub const ATTENTION_KERNELS: [(usize, &str); 2] = [(32, "bidirectional_32"), (64, "bidirectional_64")];
/// Of a block in encoder_attention.cu.
const QUERIES: usize = 64;
/// Two stages of 64 keys and as many values, in rows of 64 numbers.
const ATTENTION_SHARED_BYTES: usize = 32 << 10;

fn attention_index(head_dim: usize) -> Option<usize> {
    ATTENTION_KERNELS.iter().position(|&(widest, _)| head_dim <= widest && head_dim.is_multiple_of(CHUNK))
}

pub fn ensure_head_is_supported(head_dim: usize) -> Result<()> {
    if attention_index(head_dim).is_none() {
        let reason = format!("attention heads have {head_dim} dimensions; the GPU takes multiples of {CHUNK} up to 64");
        return Err(Error::Unsupported(reason));
    }
    Ok(())
}

pub fn kernel_names(head_dim: usize) -> Vec<&'static str> {
    ROW_KERNELS.into_iter().chain(attention_index(head_dim).map(|index| ATTENTION_KERNELS[index].1)).collect()
}

pub struct EncoderKernels {
    add_positions: Kernel,
    add_layer_norm: Kernel,
    activate: Kernel,
    pool: Kernel,
    /// One for each of [`ATTENTION_KERNELS`].
    attention: Vec<Kernel>,
}

impl EncoderKernels {
    pub fn new(device: &Device) -> Result<Self> {
        let rows = Module::load(device, include_str!("ptx/encoder.ptx"))?;
        let [add_positions, add_layer_norm, activate, pool] = ROW_KERNELS.map(|name| rows.kernel(name, 128, 0));
        let attention = Module::load(device, include_str!("ptx/encoder_attention.ptx"))?;
        let attention = ATTENTION_KERNELS.iter().map(|(_, name)| attention.kernel(name, 128, ATTENTION_SHARED_BYTES));
        Ok(Self {
            add_positions: add_positions?,
            add_layer_norm: add_layer_norm?,
            activate: activate?,
            pool: pool?,
            attention: attention.collect::<Result<_>>()?,
        })
    }
}

impl EncoderBackend for Cuda {
    fn finish_loading_encoder(&mut self) {
        self.weight_uploader.take();
    }

    fn add_positions(&self, positions: &Vector, token_types: &Vector, residual: &mut Buffer) -> Result<()> {
        let (rows, width) = (self.step.layout.encoder_rows, residual.width);
        let pointers = [
            rows.address,
            positions.of_len(positions.len),
            token_types.of_len(token_types.len),
            residual.holding(rows.len, width, Single),
        ];
        self.encoder.add_positions.launch_by_chunks(rows.len, width, &pointers.map(Pointer))
    }

    fn add_layer_norm(
        &self,
        residual: &mut Buffer,
        update: Option<&Buffer>,
        norm: &LayerNorm<Vector>,
        out: &mut Buffer,
    ) -> Result<()> {
        let (rows, width) = (residual.rows, residual.width);
        assert!(width.is_multiple_of(CHUNK));
        let arguments = [
            Pointer(residual.holding(rows, width, Single)),
            Pointer(update.map_or(NULL, |update| update.holding(rows, width, Half))),
            Pointer(norm.weight.of_len(width)),
            Pointer(norm.bias.of_len(width)),
            Float(norm.epsilon),
            Pointer(out.receiving(rows, width, Half)),
            Int(width),
        ];
        self.encoder.add_layer_norm.launch([rows, 1, 1], &arguments)
    }

    fn activate(&self, activation: PlainActivation, values: &mut Buffer) -> Result<()> {
        let (rows, width) = (values.rows, values.width);
        let arguments = [Int((activation == PlainActivation::Tanh).into()), Pointer(values.holding(rows, width, Half))];
        self.encoder.activate.launch_by_chunks(rows, width, &arguments)
    }

    fn bidirectional_attention(&self, qkv: &Buffer, heads: Heads, out: &mut Buffer) -> Result<()> {
        assert_eq!(heads.query, heads.kv);
        let step = &self.step.layout;
        let arguments = [
            Pointer(step.encoder_sequences.address),
            Pointer(qkv.holding(step.rows.len, heads.qkv_width(), Half)),
            Int(heads.dim),
            Float(LOG2_E / (heads.dim as f32).sqrt()),
            Pointer(out.receiving(step.rows.len, heads.query_width(), Half)),
        ];
        let grid = [step.encoder_sequences.len, heads.query, step.longest_encoder_sequence.div_ceil(QUERIES)];
        self.encoder.attention[attention_index(heads.dim).expect("the head was checked")].launch(grid, &arguments)
    }

    fn pool(&self, input: &Buffer, pooling: Pooling, out: &mut Buffer) -> Result<()> {
        let (sequences, width) = (self.step.layout.encoder_sequences, input.width);
        let pooling = match pooling {
            Pooling::First => 0,
            Pooling::Last => 1,
            Pooling::Max => 2,
            Pooling::Mean => 3,
            Pooling::MeanSqrtLen => 4,
            Pooling::WeightedMean => 5,
        };
        let arguments = [
            Pointer(sequences.address),
            Pointer(input.holding(self.step.layout.rows.len, width, Single)),
            Int(pooling),
            Pointer(out.receiving(sequences.len, width, out.precision)),
            Int((out.precision == Single).into()),
        ];
        self.encoder.pool.launch_by_chunks(sequences.len, width, &arguments)
    }
}
