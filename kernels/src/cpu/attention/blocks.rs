//! Multiplies a tile of queries with the blocks of one key head that it sees in one chunk.

use std::ops::Range;

use super::CHUNK_TOKENS;
use crate::cpu::formats::Input;
use crate::cpu::kv_cache::{CacheFormat, CacheLine, LayerCache};
use crate::cpu::simd::{LANES, Simd};
use crate::cpu::tile::{NoPrefetch, accumulate, map_inline, prefetch_all};
use crate::{BLOCK_TOKENS, Span};

/// Its scores and weights have a row of [`CHUNK_TOKENS`] for each query, which begins with the first block.
pub struct VisibleBlocks<'a, F: CacheFormat> {
    cache: &'a LayerCache<F, &'a [CacheLine<F>]>,
    kv_head: usize,
    /// As [`crate::kv_layout::LayerPlace::pages_from`] gives them.
    pages: &'a [u32],
    num_blocks: usize,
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

    /// An index past the end gives the last block's page, so that tiles and prefetches need no special case there.
    #[inline(always)]
    fn page(&self, index: usize) -> u32 {
        self.pages[index.min(self.num_blocks - 1) * self.cache.place.pages_per_block]
    }

    /// Blocks are scattered, so the processor cannot guess the next ones. With `fetches_ahead`, this fetches the keys that
    /// it multiplies next, and the values that [`Self::add_values`] will want.
    #[inline(always)]
    pub fn score<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        queries: [&[F::Input]; ROWS],
        fetches_ahead: bool,
        scores: &mut [f32],
    ) {
        let scores = &mut scores.as_chunks_mut::<LANES>().0[..ROWS * CHUNK_TOKENS / LANES];
        for first in (0..self.num_blocks).step_by(PANELS) {
            let blocks: [_; PANELS] = std::array::from_fn(|p| first + p);
            if fetches_ahead {
                for block in blocks {
                    prefetch_all(simd, self.cache.keys(self.page(block + PANELS), self.kv_head));
                    prefetch_all(simd, self.cache.values(self.page(block), self.kv_head));
                }
            }
            let keys = map_inline(blocks, |block| self.cache.keys(self.page(block), self.kv_head));
            let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
            accumulate::<S, F, ROWS, PANELS>(simd, &mut sums, queries, keys, self.cache.key_lines(), &mut NoPrefetch);
            // A chunk is a multiple of `PANELS`, so there is room for the blocks past the end.
            for (r, sums) in sums.into_iter().enumerate() {
                for (p, sum) in sums.into_iter().enumerate() {
                    scores[r * CHUNK_TOKENS / LANES + first + p] = simd.store(sum);
                }
            }
        }
    }

    /// Cuts a query's row of scores to the blocks, and rules out the positions that it does not see.
    #[inline(always)]
    pub fn mask<'s>(&self, scores: &'s mut [f32], visible: Range<usize>) -> &'s [f32] {
        let scores = &mut scores[..self.num_blocks * BLOCK_TOKENS];
        let [start, end] = [visible.start, visible.end].map(|at| at.saturating_sub(self.first_position).min(self.len));
        scores[..start].fill(f32::NEG_INFINITY);
        scores[end..].fill(f32::NEG_INFINITY);
        scores
    }

    /// Adds the values, times each query's weights, to its row of `value_sums`.
    #[inline(always)]
    pub fn add_values<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        weights: &[F::Input],
        value_sums: &mut [[f32; LANES]],
    ) {
        let num_panels = self.cache.dim() / LANES;
        let weights: [_; ROWS] = std::array::from_fn(|r| &weights[r * CHUNK_TOKENS..][..CHUNK_TOKENS]);
        for first in (0..num_panels).step_by(PANELS) {
            let panels: [_; PANELS] = std::array::from_fn(|p| (first + p).min(num_panels - 1));
            let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
            for r in 0..ROWS {
                for p in 0..PANELS {
                    sums[r][p] = simd.load(&value_sums[r * num_panels + panels[p]]);
                }
            }
            // Whole blocks have a loop of their own, since a constant depth spares it most of its checks.
            let num_whole = self.len / BLOCK_TOKENS;
            for block in 0..num_whole {
                self.add_block::<S, ROWS, PANELS>(simd, &mut sums, weights, panels, block, F::LINES);
            }
            if num_whole < self.num_blocks {
                // The rest of the last block holds another request's values.
                let depth = (self.len % BLOCK_TOKENS).div_ceil(F::Input::NUMBERS);
                self.add_block::<S, ROWS, PANELS>(simd, &mut sums, weights, panels, num_whole, depth);
            }
            for r in 0..ROWS {
                for p in 0..PANELS {
                    value_sums[r * num_panels + panels[p]] = simd.store(sums[r][p]);
                }
            }
        }
    }

    #[inline(always)]
    fn add_block<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Lanes; PANELS]; ROWS],
        weights: [&[F::Input]; ROWS],
        panels: [usize; PANELS],
        block: usize,
        depth: usize,
    ) {
        let rows = map_inline(weights, |row| &row[block * F::LINES..][..F::LINES]);
        let values = self.cache.values(self.page(block), self.kv_head);
        let values = map_inline(panels, |panel| &values[panel * F::LINES..][..F::LINES]);
        accumulate::<S, F, ROWS, PANELS>(simd, sums, rows, values, depth, &mut NoPrefetch);
    }
}
