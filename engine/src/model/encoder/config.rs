//! An encoder as a description of its layers, which says nothing of its family.

use inflight_kernels::{EncoderRow, Encoding, Heads, KernelSet, Pooling};

use crate::model::PoolingInput;
use crate::model::tensor_spec::LinearSpec;

pub struct EncoderConfig {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub heads: Heads,
    pub words: LinearSpec,
    /// The tensor with a row for each of `num_positions`.
    pub positions: &'static str,
    pub num_positions: usize,
    /// RoBERTa's positions begin after this token's id, and the token itself always has the one of its id.
    pub padding_token: Option<u32>,
    pub token_types: &'static str,
    pub num_token_types: usize,
    pub embedding_norm: LayerNormSpec,
    pub layers: Vec<EncoderLayerSpec>,
    pub head: EncoderHead,
    /// As in [`crate::model::ModelConfig`].
    pub renames: &'static [(&'static str, &'static str)],
}

/// Each norm follows a sum with the residual stream.
pub struct EncoderLayerSpec {
    pub qkv: LinearSpec,
    pub attention_output: LinearSpec,
    pub attention_norm: LayerNormSpec,
    pub up: LinearSpec,
    pub down: LinearSpec,
    pub output_norm: LayerNormSpec,
}

pub struct LayerNormSpec {
    pub module: String,
    pub epsilon: f32,
}

pub enum EncoderHead {
    /// Their vectors are joined.
    Pool(Vec<Pooling>),
    /// `output(tanh(dense(the first token's state)))`.
    Classifier { dense: LinearSpec, output: LinearSpec },
}

impl EncoderConfig {
    /// In one input.
    pub fn max_tokens(&self) -> usize {
        self.num_positions.saturating_sub(self.padding_token.map_or(0, |token| token as usize + 1))
    }

    /// The numbers in its matrices and tables.
    pub fn num_weights(&self) -> usize {
        let in_layer = (4 * self.hidden_size + 2 * self.intermediate_size) * self.hidden_size;
        self.layers.len() * in_layer + (self.vocab_size + self.num_positions) * self.hidden_size
    }

    pub(in crate::model) fn largest_tensor(&self) -> usize {
        let rows =
            [self.vocab_size, self.num_positions, self.num_token_types, self.intermediate_size, self.hidden_size];
        rows.into_iter().fold(0, usize::max) * self.hidden_size
    }

    /// What a GPU needs for it, if its weights get this `rounding` at load.
    pub fn kernel_sets(&self, rounding: Option<Encoding>) -> Vec<KernelSet> {
        let mut sets = vec![KernelSet::Common, KernelSet::Encoder { head_dim: self.heads.dim }];
        sets.extend(rounding.map(KernelSet::Quantized));
        sets
    }
}

/// Finds each token's rows in the tables of positions and of token types.
#[derive(Clone, Copy)]
pub(super) struct RowNumbering {
    pub padding_token: Option<u32>,
    pub has_second_token_type: bool,
}

impl RowNumbering {
    pub fn rows(self, input: &PoolingInput) -> Vec<EncoderRow> {
        let mut next_position = self.padding_token.map_or(0, |token| token + 1);
        let mut rows = Vec::new();
        for (index, &token) in input.tokens.iter().enumerate() {
            let is_padding = Some(token) == self.padding_token;
            let is_second = self.has_second_token_type && input.second_text_start.is_some_and(|start| index >= start);
            rows.push(EncoderRow {
                position: if is_padding { token } else { next_position },
                token_type: is_second.into(),
            });
            next_position += u32::from(!is_padding);
        }
        rows
    }
}
