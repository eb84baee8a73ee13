//! A layer's weights in panels of [`LANES`] outputs, in 16 bits or 8, and its bias.

use std::marker::PhantomData;

use super::buffer::Buffer;
use super::half::{Encoding, HalfProduct, HalfWeights};
use super::int8::{Activations, Int8Product, Int8Weights};
use super::linear::{Extent, Layer, linear};
use super::memory::Arena;
use super::simd::LANES;
use super::tile::{Bf16, F16};
use super::workers::Workers;
use crate::{HostMatrix, Result};

enum Weights {
    Half(HalfWeights),
    Int8(Int8Weights),
}

/// Holds a model's matrices in the order in which they were made, which is the order in which a step uses them.
#[derive(Default)]
pub struct Shelf {
    pub int8: bool,
    arena: Arena,
    extents: Vec<Extent>,
    /// Scratch space for the input of an 8-bit layer.
    quantized: Activations,
}

pub struct Matrix {
    weights: Weights,
    /// For each panel.
    bias: Vec<[f32; LANES]>,
    inputs: usize,
    outputs: usize,
    /// Its place in [`Shelf::extents`].
    index: usize,
}

impl Matrix {
    pub fn pack(workers: &Workers, shelf: &mut Shelf, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Self> {
        let inputs = parts[0].columns;
        assert!(parts.iter().all(|part| part.columns == inputs));
        let rows: Vec<_> = parts.iter().flat_map(|part| part.rows().map(|row| (part.dtype, row))).collect();
        let weights = if shelf.int8 {
            Weights::Int8(Int8Weights::pack(workers, &mut shelf.arena, &rows, inputs)?)
        } else {
            Weights::Half(HalfWeights::pack(workers, &mut shelf.arena, &rows, inputs)?)
        };
        let mut padded = vec![[0.0; LANES]; rows.len().div_ceil(LANES)];
        padded.as_flattened_mut().iter_mut().zip(bias.unwrap_or_default()).for_each(|(out, value)| *out = *value);
        shelf.extents.push(match &weights {
            Weights::Half(weights) => Extent::of(&weights.lines, padded.len()),
            Weights::Int8(weights) => Extent::of(&weights.steps, padded.len()),
        });
        Ok(Self { weights, bias: padded, inputs, outputs: rows.len(), index: shelf.extents.len() - 1 })
    }

    pub fn multiply(&self, workers: &Workers, input: &Buffer, shelf: &mut Shelf, out: &mut Buffer) {
        assert!(input.width == self.inputs && out.width == self.outputs);
        let (rows, Shelf { extents, quantized, .. }) = (input.rows, shelf);
        let layer =
            Layer { bias: &self.bias, extent: extents[self.index], next: extents[(self.index + 1) % extents.len()] };
        match &self.weights {
            Weights::Half(weights) if weights.encoding == Encoding::Bf16 => {
                linear(workers, HalfProduct { input, weights, format: PhantomData::<Bf16> }, rows, layer, out);
            }
            Weights::Half(weights) => {
                linear(workers, HalfProduct { input, weights, format: PhantomData::<F16> }, rows, layer, out)
            }
            Weights::Int8(weights) => {
                quantized.quantize(workers, input);
                linear(workers, Int8Product { input: quantized, weights }, rows, layer, out);
            }
        }
    }

    pub fn unpack_row(&self, row: usize, out: &mut [f32]) {
        assert!(row < self.outputs && out.len() == self.inputs);
        match &self.weights {
            Weights::Half(weights) => weights.unpack_row(row, out),
            Weights::Int8(weights) => weights.unpack_row(row, out),
        }
    }
}
