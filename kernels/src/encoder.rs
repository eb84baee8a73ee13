//! What an encoder such as BERT needs beyond a decoder's operations.
//!
//! Its batch has whole sequences, one after the other with no padding between them, and there is no cache.

use crate::{Backend, Heads, Result};

/// Which rows of the two small embeddings a token takes.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct EncoderRow {
    pub position: u32,
    /// Tells the two texts of a pair apart.
    pub token_type: u32,
}

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias`.
pub struct LayerNorm<V> {
    pub weight: V,
    pub bias: V,
    pub epsilon: f32,
}

/// An activation that has no gate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlainActivation {
    /// With the error function, and not its approximation by tanh.
    Gelu,
    Tanh,
}

/// How a sequence's rows become one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    First,
    Last,
    /// Of each column.
    Max,
    Mean,
    /// The sum over the square root of the length.
    MeanSqrtLen,
    /// Row `i` weighs `i + 1`.
    WeightedMean,
}

impl Pooling {
    pub const ALL: [Self; 6] = [Self::First, Self::Last, Self::Max, Self::Mean, Self::MeanSqrtLen, Self::WeightedMean];
}

/// The batch must have been made with [`crate::Batch::push_whole`].
pub trait EncoderBackend: Backend {
    /// Frees what only loading needs.
    fn finish_loading_encoder(&mut self) {}

    /// Adds to each row its position's and its token type's row of these two tables.
    fn add_positions(
        &self,
        positions: &Self::Vector,
        token_types: &Self::Vector,
        residual: &mut Self::Buffer,
    ) -> Result<()>;

    /// `residual = norm(residual + update)`, and `out` gets a copy.
    fn add_layer_norm(
        &self,
        residual: &mut Self::Buffer,
        update: Option<&Self::Buffer>,
        norm: &LayerNorm<Self::Vector>,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    fn activate(&self, activation: PlainActivation, values: &mut Self::Buffer) -> Result<()>;

    /// Each row attends to every row of its own sequence. There are as many key heads as query heads.
    fn bidirectional_attention(&self, qkv: &Self::Buffer, heads: Heads, out: &mut Self::Buffer) -> Result<()>;

    /// `input` is a residual stream. `out` gets a row for each sequence.
    fn pool(&self, input: &Self::Buffer, pooling: Pooling, out: &mut Self::Buffer) -> Result<()>;
}
