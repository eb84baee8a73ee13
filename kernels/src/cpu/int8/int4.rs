//! Weights in 4 bits, with a scale for each block.

use bytemuck::{Pod, Zeroable};

use super::{BLOCK_INPUTS, IntegerWeights, QUADS_PER_BLOCK};
use crate::cpu::memory::{Arena, MappedSlice, SharedSlice};
use crate::cpu::simd::{Int8Line, Kernel, LANES, Line, QUAD, Simd};
use crate::cpu::workers::Workers;
use crate::quantized::QuantizedRow;
use crate::{Encoding, QuantizedFormat, Result};

const _: () = assert!(QuantizedFormat::ROUNDED_INT4.group_size.unwrap() == BLOCK_INPUTS);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Int4Block {
    /// A line has one quad of inputs in the low halves of its bytes, and the next in the high ones.
    lines: [Int8Line; QUADS_PER_BLOCK / 2],
    /// In f16.
    scales: Line,
}

pub struct Int4Weights {
    pub blocks: MappedSlice<Int4Block>,
    row_scales: Vec<[f32; LANES]>,
    blocks_per_panel: usize,
}

impl Int4Weights {
    /// `rows` are whole panels, in [`QuantizedFormat::ROUNDED_INT4`].
    pub fn pack(workers: &Workers, arena: &mut Arena, rows: &[QuantizedRow], inputs: usize) -> Result<Self> {
        let (num_panels, blocks_per_panel) = (rows.len() / LANES, inputs / BLOCK_INPUTS);
        let mut blocks = arena.take(num_panels * blocks_per_panel)?;
        workers.run(num_panels, &Pack { rows, blocks_per_panel, blocks: SharedSlice::new(&mut blocks) });
        let row_scales = Vec::from_iter(rows.iter().map(|row| row.scale)).as_chunks().0.to_vec();
        Ok(Self { blocks, row_scales, blocks_per_panel })
    }
}

impl IntegerWeights for Int4Weights {
    type Block = Int4Block;
    const OFFSET: u8 = Encoding::Int4.default_zero();

    #[inline(always)]
    fn panel(&self, index: usize) -> &[Int4Block] {
        &self.blocks[index * self.blocks_per_panel..][..self.blocks_per_panel]
    }

    #[inline(always)]
    fn row_scales(&self, panel: usize) -> &[f32; LANES] {
        &self.row_scales[panel]
    }

    #[inline(always)]
    fn bytes<S: Simd>(simd: S, block: &Int4Block, quad: usize) -> S::Integers {
        simd.bit_fields(&block.lines[quad / 2], quad as i32 % 2 * 4, 0x0f0f)
    }

    #[inline(always)]
    fn scale<S: Simd>(simd: S, block: &Int4Block, sums: S::Lanes) -> S::Lanes {
        simd.multiply_add(sums, simd.widen_f16(&block.scales), simd.splat(-0.0))
    }
}

/// A task for each panel.
struct Pack<'a> {
    rows: &'a [QuantizedRow<'a>],
    blocks_per_panel: usize,
    blocks: SharedSlice<'a, Int4Block>,
}

impl Kernel for Pack<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, panel: usize) {
        // SAFETY: this task alone has this panel.
        let blocks = unsafe { self.blocks.part(panel * self.blocks_per_panel..(panel + 1) * self.blocks_per_panel) };
        let rows = &self.rows[panel * LANES..][..LANES];
        for (index, block) in blocks.iter_mut().enumerate() {
            let mut scales = [0.0; LANES];
            // The rows that pad a panel are empty.
            for (lane, row) in rows.iter().enumerate().filter(|(_, row)| !row.codes.is_empty()) {
                scales[lane] = row.group_scales[index];
                let codes = &row.codes[index * BLOCK_INPUTS / 2..];
                for (line, &bytes) in block.lines.iter_mut().zip(codes.as_chunks().0) {
                    line[lane] = interleave(bytes);
                }
            }
            block.scales = simd.narrow_f16(&scales);
        }
    }
}

/// From eight codes in turn, to bytes that have codes `i` and `i + QUAD`.
#[inline(always)]
fn interleave([a, b, c, d]: [u8; QUAD]) -> [u8; QUAD] {
    [a & 0xf | c << 4, a >> 4 | c & 0xf0, b & 0xf | d << 4, b >> 4 | d & 0xf0]
}
