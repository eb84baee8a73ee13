//! Multiplies a tile of queries with the blocks of one key head that it sees in one chunk.

use std::ops::Range;

use super::CHUNK_TOKENS;
use crate::cpu::formats::Input;
use crate::cpu::kv_cache::{CacheFormat, CacheLine, LayerCache};
use crate::cpu::prefetch::{NoPrefetch, ScatteredPrefetch};
use crate::cpu::simd::{LANES, Simd};
use crate::cpu::tile::{accumulate, map_inline};
use crate::{BLOCK_TOKENS, Span};

/// How far ahead to prefetch. So many blocks take longer to multiply than one takes to come from memory.
const PREFETCH_BLOCKS: usize = 8;

/// The scores and weights that its methods take have a row of [`CHUNK_TOKENS`] for each query, which begins with the first block.
pub struct VisibleBlocks<'a, F: CacheFormat> {
    cache: &'a LayerCache<F, &'a [CacheLine<F>]>,
    kv_head: usize,
    /// As [`crate::kv_layout::LayerPlace::pages_from`] gives them.
    pages: &'a [u32],
    pub num_blocks: usize,
    first_position: usize,
    /// Positions in use, from the start of the first block.
    len: usize,
}

impl<'a, F: CacheFormat> VisibleBlocks<'a, F> {
    #[inline(always)]
    pub fn new(
        cache: &'a LayerCache<F, &'a [CacheLine<F>]>,
        span: &'a Span,
        kv_head: usize,
        positions: Range<usize>,
    ) -> Self {
        let first_block = positions.start / BLOCK_TOKENS;
        let first_position = first_block * BLOCK_TOKENS;
        let len = positions.end - first_position;
        let pages = cache.place.pages_from(span, first_block);
        Self { cache, kv_head, pages, num_blocks: len.div_ceil(BLOCK_TOKENS), first_position, len }
    }

    /// An index past the end gives the last block's page, so that tiles need no special case there.
    #[inline(always)]
    fn page(&self, index: usize) -> u32 {
        self.pages[index.min(self.num_blocks - 1) * self.cache.place.pages_per_block]
    }

    /// A tile reads its blocks' keys, then their values, and then the keys of `next`. This gives what comes a few blocks after
    /// read number `index`, to prefetch. Blocks are scattered, so the processor cannot guess that.
    #[inline(always)]
    fn read_after(&self, index: usize, next: &Self) -> *const CacheLine<F> {
        let (index, num_blocks) = (index + PREFETCH_BLOCKS.min(self.num_blocks), self.num_blocks);
        if index < num_blocks {
            self.cache.keys(self.page(index), self.kv_head).as_ptr()
        } else if index < 2 * num_blocks {
            self.cache.values(self.page(index - num_blocks), self.kv_head).as_ptr()
        } else {
            self.cache.keys(next.page(index - 2 * num_blocks), next.kv_head).as_ptr()
        }
    }

    #[inline(always)]
    pub fn score<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        queries: [&[F::Input]; ROWS],
        next: Option<&Self>,
        scores: &mut [f32],
    ) {
        let scores = &mut scores.as_chunks_mut::<LANES>().0[..ROWS * CHUNK_TOKENS / LANES];
        for first in (0..self.num_blocks).step_by(PANELS) {
            let blocks: [_; PANELS] = std::array::from_fn(|p| first + p);
            let ahead = next.map(|next| map_inline(blocks, |block| self.read_after(block, next)));
            let keys = map_inline(blocks, |block| self.cache.keys(self.page(block), self.kv_head));
            let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
            multiply::<S, F, ROWS, PANELS>(simd, &mut sums, queries, keys, self.cache.key_lines(), ahead);
            // A chunk is a multiple of `PANELS`, so there is room for the blocks past the end.
            for (r, sums) in sums.into_iter().enumerate() {
                for (p, sum) in sums.into_iter().enumerate() {
                    scores[r * CHUNK_TOKENS / LANES + first + p] = simd.store(sum);
                }
            }
        }
    }

    /// Rules out the positions that a query does not see, in its scores for the blocks.
    #[inline(always)]
    pub fn mask(&self, scores: &mut [f32], visible: Range<usize>) {
        let [start, end] = [visible.start, visible.end].map(|at| at.saturating_sub(self.first_position).min(self.len));
        scores[..start].fill(f32::NEG_INFINITY);
        scores[end..].fill(f32::NEG_INFINITY);
    }

    /// Writes the sum of the values, times each query's weights, to its row of `value_sums`.
    #[inline(always)]
    pub fn sum_values<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        weights: &[F::Input],
        next: Option<&Self>,
        value_sums: &mut [[f32; LANES]],
    ) {
        let num_panels = self.cache.dim() / LANES;
        let weights: [_; ROWS] = std::array::from_fn(|r| &weights[r * CHUNK_TOKENS..][..CHUNK_TOKENS]);
        for first in (0..num_panels).step_by(PANELS) {
            let panels: [_; PANELS] = std::array::from_fn(|p| (first + p).min(num_panels - 1));
            let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
            // Whole blocks have a loop of their own, since a constant depth spares it most of its checks.
            let num_whole = self.len / BLOCK_TOKENS;
            for block in 0..num_whole {
                self.add_block::<S, ROWS, PANELS>(simd, &mut sums, weights, panels, block, F::LINES, next);
            }
            if num_whole < self.num_blocks {
                // The rest of the last block holds another request's values.
                let depth = (self.len % BLOCK_TOKENS).div_ceil(F::Input::NUMBERS);
                self.add_block::<S, ROWS, PANELS>(simd, &mut sums, weights, panels, num_whole, depth, next);
            }
            for r in 0..ROWS {
                for p in 0..PANELS {
                    value_sums[r * num_panels + panels[p]] = simd.store(sums[r][p]);
                }
            }
        }
    }

    #[inline(always)]
    #[expect(clippy::too_many_arguments)]
    fn add_block<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Lanes; PANELS]; ROWS],
        weights: [&[F::Input]; ROWS],
        panels: [usize; PANELS],
        block: usize,
        depth: usize,
        next: Option<&Self>,
    ) {
        let rows = map_inline(weights, |row| &row[block * F::LINES..][..F::LINES]);
        let values = self.cache.values(self.page(block), self.kv_head);
        let values = map_inline(panels, |panel| &values[panel * F::LINES..][..F::LINES]);
        let ahead = next.map(|next| self.read_after(self.num_blocks + block, next));
        let ahead = ahead.map(|start| map_inline(panels, |panel| start.wrapping_add(panel * F::LINES)));
        multiply::<S, F, ROWS, PANELS>(simd, sums, rows, values, depth, ahead);
    }
}

/// [`accumulate`], which prefetches the panels `ahead` if there are any.
#[inline(always)]
fn multiply<S: Simd, F: CacheFormat, const ROWS: usize, const PANELS: usize>(
    simd: S,
    sums: &mut [[S::Lanes; PANELS]; ROWS],
    rows: [&[F::Input]; ROWS],
    panels: [&[CacheLine<F>]; PANELS],
    depth: usize,
    ahead: Option<[*const CacheLine<F>; PANELS]>,
) {
    if let Some(ahead) = ahead {
        let mut prefetch = ScatteredPrefetch(map_inline(ahead, |panel| panel.cast()));
        accumulate::<S, F, ROWS, PANELS>(simd, sums, rows, panels, depth, &mut prefetch);
    } else {
        accumulate::<S, F, ROWS, PANELS>(simd, sums, rows, panels, depth, &mut NoPrefetch);
    }
}
