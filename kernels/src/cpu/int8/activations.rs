use bytemuck::{Pod, Zeroable, cast};

use crate::cpu::buffer::Buffer;
use crate::cpu::math::{largest_magnitude, round_to_byte};
use crate::cpu::memory::Disjoint;
use crate::cpu::simd::{Kernel, QUAD, Simd};
use crate::cpu::workers::{Split, Workers};

/// A few activations are hundreds of times the rest. A scale of its own for each block keeps the harm to that block.
pub const BLOCK: usize = 32;

/// Weights are kept unsigned, as the instructions want them, by adding this.
pub const WEIGHT_OFFSET: u8 = 128;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    pub values: [[i8; QUAD]; BLOCK / QUAD],
    pub scale: f32,
    /// Takes [`WEIGHT_OFFSET`] out of a sum again.
    pub correction: i32,
}

/// The input of one linear layer.
#[derive(Default)]
pub struct Activations {
    blocks: Vec<Block>,
    blocks_per_row: usize,
}

impl Activations {
    pub fn quantize(&mut self, workers: &Workers, input: &Buffer) {
        self.blocks_per_row = input.width.div_ceil(BLOCK);
        self.blocks.resize(self.blocks.len().max(input.rows * self.blocks_per_row), Block::zeroed());
        let rows = Split::rows(input.rows);
        workers.run(rows.parts, &Quantize { input, rows, out: Disjoint::new(&mut self.blocks) });
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[Block] {
        &self.blocks[row * self.blocks_per_row..][..self.blocks_per_row]
    }
}

struct Quantize<'a> {
    input: &'a Buffer,
    rows: Split,
    out: Disjoint<'a, Block>,
}

impl Kernel for Quantize<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, _simd: S, task: usize) {
        let count = self.input.width.div_ceil(BLOCK);
        for row in self.rows.part(task) {
            // SAFETY: this task alone has this row.
            let out = unsafe { self.out.part(row * count..(row + 1) * count) };
            let (whole, rest) = self.input.row(row).as_chunks::<BLOCK>();
            for (out, values) in out.iter_mut().zip(whole) {
                *out = Block::of(values);
            }
            if !rest.is_empty() {
                out[count - 1] = Block::of(&std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0.0)));
            }
        }
    }
}

impl Block {
    #[inline(always)]
    fn of(values: &[f32; BLOCK]) -> Self {
        // AVX2 adds two products in 16 bits. If neighbours sum to 128 at most, even weights of 255 cannot overflow that.
        let mut neighbours = [0.0; BLOCK / 2];
        for (sum, pair) in neighbours.iter_mut().zip(values.as_chunks::<2>().0) {
            *sum = pair[0] + pair[1];
        }
        let largest = largest_magnitude(&[largest_magnitude(values), largest_magnitude(&neighbours)]);
        let (factor, mut bytes, mut sum) = (127.0 / largest.max(1e-30), [0i8; BLOCK], 0);
        for (byte, value) in bytes.iter_mut().zip(values) {
            *byte = round_to_byte(value * factor);
            sum += i32::from(*byte);
        }
        Self { values: cast(bytes), scale: largest / 127.0, correction: -i32::from(WEIGHT_OFFSET) * sum }
    }
}
