//! A layer's weights in panels of [`LANES`] outputs, in whichever format, and its bias.

use std::marker::PhantomData;

use super::bf16::{Bf16Activations, Bf16Operands, Bf16Weights};
use super::buffer::Buffer;
use super::formats::{Bf16, F16};
use super::half::{HalfFormat, HalfOperands, HalfWeights};
use super::int8::{Activations, Int4Weights, Int8Operands, Int8Weights};
use super::linear::{LinearLayer, PanelAddresses, Rows, linear};
use super::memory::Arena;
use super::quantized::{Int16Activations, QuantizedLinear, QuantizedWeights};
use super::rows::{RowOperation, for_each_row};
use super::simd::{LANES, Simd};
use super::workers::Workers;
use crate::quantized::{QuantizedRow, QuantizedStack};
use crate::{Encoding, HostMatrix, QuantizedFormat, Result};

enum Weights {
    Half(HalfWeights),
    Bf16(Bf16Weights),
    Int8(Int8Weights),
    Int4(Int4Weights),
    Quantized(QuantizedWeights),
}

/// What becomes of weights that do not come quantized.
#[derive(Clone, Copy)]
pub enum WeightFormat {
    Half,
    Bf16,
    Int8,
    Int4,
}

/// The memory of all of a model's matrices.
#[derive(Default)]
pub struct WeightStore {
    pub arena: Arena,
    /// In the order of loading. A step uses the matrices in that order too, so each can prefetch the next.
    addresses: Vec<PanelAddresses>,
    /// These three are scratch space for a layer's input.
    bf16_input: Bf16Activations,
    int8_input: Activations,
    int16_input: Int16Activations,
}

pub struct Matrix {
    weights: Weights,
    /// For each panel.
    bias: Vec<[f32; LANES]>,
    inputs: usize,
    /// Of each expert. A dense layer is one expert.
    outputs: usize,
    /// Its index in [`WeightStore::addresses`].
    index: usize,
}

impl Matrix {
    pub fn pack(
        workers: &Workers,
        store: &mut WeightStore,
        format: WeightFormat,
        num_experts: usize,
        parts: &[HostMatrix],
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        let inputs = parts[0].columns;
        assert!(parts.iter().all(|part| part.columns == inputs));
        let rows: Vec<_> = parts.iter().flat_map(|part| part.rows().map(|row| (part.dtype, row))).collect();
        let outputs = rows.len() / num_experts;
        let rows = pad_to_panels(&rows, outputs, (parts[0].dtype, &[]));
        let arena = &mut store.arena;
        let weights = match format {
            WeightFormat::Half => Weights::Half(HalfWeights::pack(workers, arena, &rows, inputs)?),
            WeightFormat::Bf16 => Weights::Bf16(Bf16Weights::pack(workers, arena, &rows, inputs)?),
            WeightFormat::Int8 => Weights::Int8(Int8Weights::pack(workers, arena, &rows, inputs)?),
            WeightFormat::Int4 => Weights::Int4(Int4Weights::pack(workers, arena, &rows, inputs)?),
        };
        Ok(Self::new(store, weights, num_experts, [outputs, inputs], bias))
    }

    pub fn pack_quantized(
        workers: &Workers,
        store: &mut WeightStore,
        mut stack: QuantizedStack,
        bias: Option<&[f32]>,
    ) -> Result<Self> {
        let (num_experts, shape) = (stack.rows.len() / stack.outputs, [stack.outputs, stack.inputs]);
        stack.rows = pad_to_panels(&stack.rows, stack.outputs, QuantizedRow::default());
        let packed = QuantizedWeights::pack(workers, &mut store.arena, stack)?;
        // This format is made for 8-bit inputs, whose kernel is twice as fast.
        let weights = if packed.format == QuantizedFormat::with_row_scales(Encoding::Int8) {
            Weights::Int8(Int8Weights::new(packed.lines, packed.row_scales))
        } else {
            Weights::Quantized(packed)
        };
        Ok(Self::new(store, weights, num_experts, shape, bias))
    }

    fn new(
        store: &mut WeightStore,
        weights: Weights,
        num_experts: usize,
        [outputs, inputs]: [usize; 2],
        bias: Option<&[f32]>,
    ) -> Self {
        let num_panels = outputs.div_ceil(LANES);
        let bias = match bias {
            Some(bias) => pad_to_panels(bias, outputs, 0.0).as_chunks().0.to_vec(),
            None => vec![[0.0; LANES]; num_experts * num_panels],
        };
        store.addresses.push(match &weights {
            Weights::Half(weights) => PanelAddresses::of(&weights.lines, num_experts, num_panels),
            Weights::Bf16(weights) => PanelAddresses::of(&weights.lines, num_experts, num_panels),
            Weights::Int4(weights) => PanelAddresses::of(&weights.blocks, num_experts, num_panels),
            Weights::Int8(weights) => PanelAddresses::of(&weights.lines, num_experts, num_panels),
            Weights::Quantized(weights) => PanelAddresses::of(&weights.lines, num_experts, num_panels),
        });
        Self { weights, bias, inputs, outputs, index: store.addresses.len() - 1 }
    }

    pub fn multiply(&self, workers: &Workers, input: &Buffer, rows: Rows, store: &mut WeightStore, out: &mut Buffer) {
        assert!(input.width == self.inputs && out.width == self.outputs);
        let WeightStore { addresses, bf16_input, int8_input, int16_input, .. } = store;
        let next_index = (self.index + 1) % addresses.len();
        let layer =
            LinearLayer { bias: &self.bias, weights: addresses[self.index], next_weights: addresses[next_index] };
        match &self.weights {
            Weights::Half(weights) if weights.format == HalfFormat::Bf16 => {
                linear(workers, HalfOperands { input, weights, format: PhantomData::<Bf16> }, rows, layer, out);
            }
            Weights::Half(weights) => {
                linear(workers, HalfOperands { input, weights, format: PhantomData::<F16> }, rows, layer, out);
            }
            Weights::Bf16(weights) => {
                bf16_input.narrow(workers, input);
                linear(workers, Bf16Operands { input: bf16_input, weights }, rows, layer, out);
            }
            Weights::Int4(weights) => {
                int8_input.quantize(workers, input);
                linear(workers, Int8Operands { input: int8_input, weights }, rows, layer, out);
            }
            Weights::Int8(weights) => {
                int8_input.quantize(workers, input);
                linear(workers, Int8Operands { input: int8_input, weights }, rows, layer, out);
            }
            Weights::Quantized(weights) => {
                QuantizedLinear { workers, input, rows, weights, layer }.run(int16_input, out)
            }
        }
    }

    /// Gives `out` each token's row, times `scale`.
    pub fn embed(&self, workers: &Workers, tokens: &[u32], scale: f32, out: &mut Buffer) {
        for_each_row(workers, tokens.len(), out, Embed { table: self, tokens, scale });
    }

    fn unpack_row(&self, row: usize, out: &mut [f32]) {
        assert!(row < self.outputs && out.len() == self.inputs);
        match &self.weights {
            Weights::Half(weights) => weights.unpack_row(row, out),
            Weights::Int8(weights) => weights.unpack_row(row, out),
            Weights::Bf16(weights) => weights.unpack_row(row, out),
            Weights::Int4(_) | Weights::Quantized(_) => panic!("an embedding does not come quantized"),
        }
    }
}

struct Embed<'a> {
    table: &'a Matrix,
    tokens: &'a [u32],
    scale: f32,
}

impl RowOperation for Embed<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, _simd: S, row: usize, out: &mut [f32]) {
        self.table.unpack_row(self.tokens[row] as usize, out);
        for value in out {
            *value *= self.scale;
        }
    }
}

/// Each expert has `outputs` of the items, and starts a panel. What is computed for the padding is never read.
fn pad_to_panels<T: Copy>(items: &[T], outputs: usize, padding: T) -> Vec<T> {
    let mut padded = Vec::new();
    for expert in items.chunks(outputs) {
        padded.extend_from_slice(expert);
        padded.resize(padded.len().next_multiple_of(LANES), padding);
    }
    padded
}
