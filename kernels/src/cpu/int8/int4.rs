//! Weights in 4 bits, with a scale for each block. A table turns the codes into the bytes that int8 has.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{BLOCK_INPUTS, IntegerWeights, QUADS_PER_BLOCK, WEIGHT_OFFSET};
use crate::cpu::memory::{Arena, MappedSlice, SharedSlice};
use crate::cpu::simd::{Int8Line, Kernel, LANES, Line, QUAD, Simd};
use crate::cpu::workers::Workers;
use crate::int4_rounding::{Int4Levels, factor_out_row_scale};
use crate::{Dtype, Result};

const LEVELS: &Int4Levels = &Int4Levels::BELL_SHAPED;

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
    pub fn pack(workers: &Workers, arena: &mut Arena, rows: &[(Dtype, &[u8])], inputs: usize) -> Result<Self> {
        let (num_panels, blocks_per_panel) = (rows.len().div_ceil(LANES), inputs.div_ceil(BLOCK_INPUTS));
        let mut blocks = arena.take(num_panels * blocks_per_panel)?;
        let mut row_scales = vec![[0.0; LANES]; num_panels];
        let pack = Pack {
            rows,
            blocks_per_panel,
            blocks: SharedSlice::new(&mut blocks),
            row_scales: SharedSlice::new(&mut row_scales),
        };
        workers.run(num_panels, &pack);
        Ok(Self { blocks, row_scales, blocks_per_panel })
    }
}

impl IntegerWeights for Int4Weights {
    type Block = Int4Block;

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
        const BYTES: [u8; 16] = {
            let mut bytes = [0; 16];
            let mut code = 0;
            while code < 16 {
                bytes[code] = WEIGHT_OFFSET.wrapping_add_signed(LEVELS.levels[code]);
                code += 1;
            }
            bytes
        };
        simd.look_up_bytes(simd.bit_fields(&block.lines[quad / 2], quad as i32 % 2 * 4, 0x0f0f), BYTES)
    }

    #[inline(always)]
    fn scale<S: Simd>(simd: S, block: &Int4Block, sums: S::Lanes) -> S::Lanes {
        // Adding -0 changes no number, so this is a plain product.
        simd.multiply_add(sums, simd.widen_f16(&block.scales), simd.splat(-0.0))
    }
}

/// A task for each panel.
struct Pack<'a> {
    rows: &'a [(Dtype, &'a [u8])],
    blocks_per_panel: usize,
    blocks: SharedSlice<'a, Int4Block>,
    row_scales: SharedSlice<'a, [f32; LANES]>,
}

impl Kernel for Pack<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, _simd: S, panel: usize) {
        // SAFETY: this task alone has this panel.
        let (blocks, row_scales) = unsafe {
            (
                self.blocks.part(panel * self.blocks_per_panel..(panel + 1) * self.blocks_per_panel),
                &mut self.row_scales.part(panel..panel + 1)[0],
            )
        };
        let mut values = vec![[0.0; BLOCK_INPUTS]; blocks.len()];
        let mut scales = vec![0.0; blocks.len()];
        for (lane, &(dtype, row)) in self.rows[panel * LANES..].iter().take(LANES).enumerate() {
            dtype.decode_all(row, values.as_flattened_mut());
            for index in 0..blocks.len() {
                let rounded = LEVELS.round(&values[index]);
                scales[index] = rounded.scale;
                for (line, codes) in blocks[index].lines.iter_mut().zip(rounded.codes.chunks_exact(2 * QUAD)) {
                    line[lane] = std::array::from_fn(|input| codes[input] | codes[QUAD + input] << 4);
                }
            }
            row_scales[lane] = factor_out_row_scale(&mut scales);
            for (block, &scale) in blocks.iter_mut().zip(&scales) {
                block.scales[lane] = f16::from_f32(scale).to_bits();
            }
        }
    }
}
