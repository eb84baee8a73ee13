//! A linear layer's input in 16-bit integers, with a scale for each block of a row. That is finer than bf16.

use std::marker::PhantomData;

use super::integer::Codes;
use super::weights::QuantizedWeights;
use crate::cpu::buffer::Buffer;
use crate::cpu::linear::Rows;
use crate::cpu::math::{largest_magnitude, round_to_i16};
use crate::cpu::memory::SharedSlice;
use crate::cpu::simd::{Kernel, Simd};
use crate::cpu::split::Split;
use crate::cpu::workers::Workers;

/// So many products of a byte and an `i16` still fit an `i32`.
const MAX_BLOCK_INPUTS: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct Block {
    pub scale: f32,
    /// Minus the sum of the inputs. Times a group's zero, it corrects a dot product that left the zero out.
    pub negated_sum: f32,
}

#[derive(Default)]
pub struct Int16Activations {
    /// In the order of [`Codes::pairs`].
    pairs: Vec<[i16; 2]>,
    blocks: Vec<Block>,
    inputs: usize,
    /// A power of two that divides the weights' groups. A row's last block may be shorter.
    pub block_inputs: usize,
}

/// A row of the input, and the order in which its weights want it.
type Source<'a> = (usize, Option<&'a [u16]>);

impl Int16Activations {
    /// Returns `rows` as they now apply.
    pub fn quantize<'a, C: Codes>(
        &mut self,
        workers: &Workers,
        input: &Buffer,
        rows: Rows<'a>,
        weights: &QuantizedWeights,
    ) -> Rows<'a> {
        let (sources, rows) = sources(input, rows, weights);
        let group_size = weights.format.group_size.unwrap_or(MAX_BLOCK_INPUTS);
        self.block_inputs = MAX_BLOCK_INPUTS.min(1 << group_size.trailing_zeros());
        self.inputs = input.width;
        let num_blocks = sources.len() * self.inputs.div_ceil(self.block_inputs);
        self.blocks.resize(self.blocks.len().max(num_blocks), Block::default());
        self.pairs.resize(self.pairs.len().max(sources.len() * self.inputs / 2), [0; 2]);
        let tasks = Split::rows(sources.len());
        let quantize = Quantize {
            input,
            sources: &sources,
            tasks,
            block_inputs: self.block_inputs,
            pairs: SharedSlice::new(&mut self.pairs),
            blocks: SharedSlice::new(&mut self.blocks),
            codes: PhantomData::<C>,
        };
        workers.run(tasks.parts, &quantize);
        rows
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> (&[[i16; 2]], &[Block]) {
        let (pairs, blocks) = (self.inputs / 2, self.inputs.div_ceil(self.block_inputs));
        (&self.pairs[row * pairs..][..pairs], &self.blocks[row * blocks..][..blocks])
    }
}

/// Experts with orders of their own cannot share a token's row, so then each route gets one.
fn sources<'a, 'w>(input: &Buffer, rows: Rows<'a>, weights: &'w QuantizedWeights) -> (Vec<Source<'w>>, Rows<'a>) {
    let orders = weights.input_orders.as_deref();
    let (Rows::ByExpert { groups, input_rows }, Some(orders)) = (rows, orders) else {
        return ((0..input.rows).map(|row| (row, orders)).collect(), rows);
    };
    let mut sources = Vec::new();
    for group in groups {
        let order = &orders[group.expert * input.width..][..input.width];
        sources.extend(group.rows.clone().map(|route| (input_rows.map_or(route, |rows| rows[route]), Some(order))));
    }
    (sources, Rows::ByExpert { groups, input_rows: None })
}

struct Quantize<'a, C> {
    input: &'a Buffer,
    sources: &'a [Source<'a>],
    tasks: Split,
    block_inputs: usize,
    pairs: SharedSlice<'a, [i16; 2]>,
    blocks: SharedSlice<'a, Block>,
    codes: PhantomData<C>,
}

impl<C: Codes> Kernel for Quantize<'_, C> {
    #[inline(always)]
    fn run<S: Simd>(&self, _simd: S, task: usize) {
        let (num_pairs, num_blocks) = (self.input.width / 2, self.input.width.div_ceil(self.block_inputs));
        let mut reordered = Vec::new();
        for row in self.tasks.part(task) {
            let (source, order) = self.sources[row];
            let mut values = self.input.row(source);
            if let Some(order) = order {
                reordered.clear();
                reordered.extend(order.iter().map(|&input| values[usize::from(input)]));
                values = &reordered;
            }
            // SAFETY: this task alone has this row.
            let (pairs, blocks) = unsafe {
                (
                    self.pairs.part(row * num_pairs..(row + 1) * num_pairs),
                    self.blocks.part(row * num_blocks..(row + 1) * num_blocks),
                )
            };
            let pieces = values.chunks(self.block_inputs).zip(pairs.chunks_mut(self.block_inputs / 2));
            for (block, (values, pairs)) in blocks.iter_mut().zip(pieces) {
                *block = quantize_block::<C>(values, pairs);
            }
        }
    }
}

#[inline(always)]
fn quantize_block<C: Codes>(values: &[f32], pairs: &mut [[i16; 2]]) -> Block {
    const PIECE: usize = 16;
    let largest = largest_magnitude(values);
    let factor = f32::from(i16::MAX) / largest.max(1e-30);
    let mut sums = [0; PIECE];
    for (values, pairs) in values.as_chunks::<PIECE>().0.iter().zip(pairs.as_chunks_mut::<{ PIECE / 2 }>().0) {
        let mut rounded = [0; PIECE];
        for index in 0..PIECE {
            rounded[index] = round_to_i16(values[index] * factor);
            sums[index] += i32::from(rounded[index]);
        }
        for (index, pair) in pairs.iter_mut().enumerate() {
            let first = index / C::PAIRS * 2 * C::PAIRS + index % C::PAIRS;
            *pair = [rounded[first], rounded[first + C::PAIRS]];
        }
    }
    let scale = largest / f32::from(i16::MAX);
    Block { scale, negated_sum: -sums.iter().sum::<i32>() as f32 * scale }
}
