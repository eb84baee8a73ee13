//! Linear layers whose inputs are rounded to 8 bits at each step, with a scale for each block. The weights have 8 bits
//! and a scale for each output, or 4 bits and one for each block too. Sums within a block are exact integers, so every
//! instruction set agrees.

mod activations;
mod int4;
mod weights;

pub use activations::Activations;
use activations::{BLOCK_INPUTS, QuantizedBlock, WEIGHT_OFFSET};
pub use int4::Int4Weights;
pub use weights::Int8Weights;

use super::linear::Operands;
use super::memory::CACHE_LINE;
use super::prefetch::Prefetch;
use super::simd::{LANES, QUAD, Simd};
use super::tile::map_inline;

const QUADS_PER_BLOCK: usize = BLOCK_INPUTS / QUAD;

pub trait IntegerWeights: Sync {
    /// One panel's weights for [`BLOCK_INPUTS`] inputs.
    type Block;

    fn panel(&self, index: usize) -> &[Self::Block];
    fn row_scales(&self, panel: usize) -> &[f32; LANES];
    /// The weights of inputs `quad * QUAD..`, each plus [`WEIGHT_OFFSET`].
    fn bytes<S: Simd>(simd: S, block: &Self::Block, quad: usize) -> S::Integers;
    /// Applies the block's own scales, if it has any.
    fn scale<S: Simd>(simd: S, block: &Self::Block, sums: S::Lanes) -> S::Lanes;
}

pub struct Int8Operands<'a, W> {
    pub input: &'a Activations,
    pub weights: &'a W,
}

impl<W: IntegerWeights> Operands for Int8Operands<'_, W> {
    /// AVX2 has no 8-bit multiply-add, so the products need registers of their own, and fewer are left for sums.
    const NARROW_TILE_ROWS: usize = 4;
    /// Each output takes two registers, for a block's sum and for the total. Spilling them would cost a fifth.
    const MAX_ROWS_OF_FOUR_PANELS: usize = 3;

    fn row_bytes(&self) -> usize {
        size_of_val(self.input.row(0))
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        rows: [usize; ROWS],
        panels: [usize; PANELS],
        bias: [S::Lanes; PANELS],
        prefetch: &mut Prefetch,
    ) -> [[S::Lanes; PANELS]; ROWS] {
        let rows: [&[QuantizedBlock]; ROWS] = map_inline(rows, |row| self.input.row(row));
        let num_blocks = rows[0].len();
        let weights = map_inline(panels, |panel| &self.weights.panel(panel)[..num_blocks]);
        let mut totals = [[simd.splat(0.0); PANELS]; ROWS];
        for index in 0..num_blocks {
            prefetch.advance_by((PANELS * size_of::<W::Block>()).div_ceil(CACHE_LINE));
            let inputs = map_inline(rows, |row| &row[index]);
            let blocks = map_inline(weights, |panel| &panel[index]);
            let mut sums = [[simd.splat_integer(0); PANELS]; ROWS];
            if !S::HAS_SIGNED_WEIGHTS {
                for r in 0..ROWS {
                    sums[r] = [simd.splat_integer(inputs[r].correction); PANELS];
                }
            }
            for quad in 0..QUADS_PER_BLOCK {
                for p in 0..PANELS {
                    let bytes = simd.without_offset(W::bytes(simd, blocks[p], quad), WEIGHT_OFFSET);
                    for r in 0..ROWS {
                        sums[r][p] = simd.dot_add(bytes, inputs[r].values[quad], sums[r][p]);
                    }
                }
            }
            for r in 0..ROWS {
                for p in 0..PANELS {
                    let sum = W::scale(simd, blocks[p], simd.to_float(sums[r][p]));
                    totals[r][p] = simd.multiply_add(sum, simd.splat(inputs[r].scale), totals[r][p]);
                }
            }
        }
        for row in &mut totals {
            for p in 0..PANELS {
                row[p] = simd.multiply_add(row[p], simd.load(self.weights.row_scales(panels[p])), bias[p]);
            }
        }
        totals
    }
}
