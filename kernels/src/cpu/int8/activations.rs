//! A linear layer's input in 8 bits, with a scale for each block of a row.

use bytemuck::{Pod, Zeroable, cast};

use crate::cpu::buffer::Buffer;
use crate::cpu::math::{largest_magnitude, round_to_byte};
use crate::cpu::memory::SharedSlice;
use crate::cpu::simd::{Kernel, QUAD, Simd};
use crate::cpu::split::Split;
use crate::cpu::workers::Workers;

/// A few activations are hundreds of times the rest. With a scale for every this many inputs, such an
/// outlier costs precision only in its own block.
pub const BLOCK_INPUTS: usize = 32;

/// Weights are kept unsigned, as the instructions want them, by adding this.
pub const WEIGHT_OFFSET: u8 = 128;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct QuantizedBlock {
    pub values: [[i8; QUAD]; BLOCK_INPUTS / QUAD],
    pub scale: f32,
    /// `-WEIGHT_OFFSET * sum(values)`. A dot product starts from this, which cancels the weights' offset.
    pub correction: i32,
}

/// The input of one linear layer.
#[derive(Default)]
pub struct Activations {
    blocks: Vec<QuantizedBlock>,
    blocks_per_row: usize,
}

impl Activations {
    pub fn quantize(&mut self, workers: &Workers, input: &Buffer) {
        self.blocks_per_row = input.width.div_ceil(BLOCK_INPUTS);
        self.blocks.resize(self.blocks.len().max(input.rows * self.blocks_per_row), QuantizedBlock::zeroed());
        let rows = Split::rows(input.rows);
        workers.run(rows.parts, &Quantize { input, rows, out: SharedSlice::new(&mut self.blocks) });
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[QuantizedBlock] {
        &self.blocks[row * self.blocks_per_row..][..self.blocks_per_row]
    }
}

struct Quantize<'a> {
    input: &'a Buffer,
    rows: Split,
    out: SharedSlice<'a, QuantizedBlock>,
}

impl Kernel for Quantize<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, _simd: S, task: usize) {
        let blocks_per_row = self.input.width.div_ceil(BLOCK_INPUTS);
        for row in self.rows.part(task) {
            // SAFETY: this task alone has this row.
            let out = unsafe { self.out.part(row * blocks_per_row..(row + 1) * blocks_per_row) };
            let (whole, rest) = self.input.row(row).as_chunks::<BLOCK_INPUTS>();
            for (out, values) in out.iter_mut().zip(whole) {
                *out = QuantizedBlock::quantize(values);
            }
            if !rest.is_empty() {
                out[blocks_per_row - 1] =
                    QuantizedBlock::quantize(&std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0.0)));
            }
        }
    }
}

impl QuantizedBlock {
    #[inline(always)]
    fn quantize(values: &[f32; BLOCK_INPUTS]) -> Self {
        // AVX2 adds two products in 16 bits. The scale therefore keeps the sum of two neighbours within 128, so that
        // even weights of 255 cannot overflow.
        let mut neighbours = [0.0; BLOCK_INPUTS / 2];
        for (sum, pair) in neighbours.iter_mut().zip(values.as_chunks::<2>().0) {
            *sum = pair[0] + pair[1];
        }
        let largest = largest_magnitude(&[largest_magnitude(values), largest_magnitude(&neighbours)]);
        let (factor, mut bytes, mut sum) = (127.0 / largest.max(1e-30), [0i8; BLOCK_INPUTS], 0);
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = round_to_byte(value * factor);
            sum += i32::from(*byte);
        }
        Self { values: cast(bytes), scale: largest / 127.0, correction: -i32::from(WEIGHT_OFFSET) * sum }
    }
}
