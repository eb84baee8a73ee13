//! Paged attention as two multiplications with a softmax between them.
//!
//! A query is one head of one row. The queries that share a key head are taken a tile at a time, so keys and values
//! are read once for all of them. Scores sit at their absolute positions and masked ones weigh exactly zero, so a
//! query's result is the same in any tile.

use std::cell::Cell;
use std::ops::Range;

use super::buffer::{Buffer, SharedRows};
use super::kv_cache::{CacheFormat, CacheLine, KvCache, LayerCache};
use super::math::{exp, exponentiate, max, sum};
use super::simd::{Kernel, LANES, Simd};
use super::tile::{Prefetch, TILE_ROWS, accumulate, map_inline, with_tile_shape};
use super::workers::{Split, Workers};
use crate::batch::visible;
use crate::{AttentionParams, BLOCK_TOKENS, Batch, Span};

const QUERIES_PER_TASK: usize = 8 * TILE_ROWS;
/// Blocks are scattered, so the processor cannot guess the next ones.
const PREFETCH_BLOCKS: usize = 2;

thread_local!(static SCORES: Cell<Vec<f32>> = const { Cell::new(Vec::new()) });

pub fn attention<F: CacheFormat>(
    workers: &Workers,
    batch: &Batch,
    qkv: &Buffer,
    params: &AttentionParams<Vec<f32>>,
    cache: &KvCache,
    out: &mut Buffer,
) {
    let cache = &cache.layer::<F>(params.cache_layer);
    let heads = cache.place.shape.heads;
    assert!(qkv.width >= heads.query_width() && out.width == heads.query_width());
    assert!(batch.spans.windows(2).all(|pair| pair[0].rows.end <= pair[1].rows.start));
    let mut tasks = Vec::new();
    for span in &batch.spans {
        let total = span.rows.len() * heads.group();
        for kv_head in 0..heads.kv {
            // Later queries attend to more positions. Starting the longest tasks first lets the threads end together.
            for first in (0..total).step_by(QUERIES_PER_TASK).rev() {
                tasks.push(QueryRange { span, kv_head, range: first..(first + QUERIES_PER_TASK).min(total) });
            }
        }
    }
    workers.run(tasks.len(), &Attention::<F> { tasks: &tasks, qkv, params, cache, out: out.share(qkv.rows) });
}

/// One task: some of a span's queries on one key head, which are numbered row by row.
struct QueryRange<'a> {
    span: &'a Span,
    kv_head: usize,
    range: Range<usize>,
}

struct Attention<'a, F: CacheFormat> {
    tasks: &'a [QueryRange<'a>],
    qkv: &'a Buffer,
    params: &'a AttentionParams<Vec<f32>>,
    cache: &'a LayerCache<&'a [CacheLine<F>]>,
    out: SharedRows<'a>,
}

impl<F: CacheFormat> Kernel for Attention<'_, F> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        let queries = &self.tasks[task];
        let tiles = Split::at_most(queries.range.len(), TILE_ROWS);
        let mut scores = SCORES.take();
        for tile in 0..tiles.parts {
            let tile = tiles.part(tile);
            with_tile_shape!(
                S,
                tile.len(),
                self.cache.dim() / LANES,
                self.tile(simd, queries, queries.range.start + tile.start, &mut scores)
            );
        }
        SCORES.set(scores);
    }
}

/// The blocks of one key head that a tile reads.
struct VisibleBlocks<'a, F: CacheFormat> {
    cache: &'a LayerCache<&'a [CacheLine<F>]>,
    kv_head: usize,
    /// As [`crate::kv_layout::LayerPlace::pages_from`] gives them.
    pages: &'a [u32],
    num_blocks: usize,
    /// Positions in use, from the start of the first block.
    len: usize,
}

impl<F: CacheFormat> Attention<'_, F> {
    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        &QueryRange { span, kv_head, .. }: &QueryRange,
        first_query: usize,
        scores: &mut Vec<f32>,
    ) {
        let (dim, group) = (self.cache.dim(), self.cache.place.shape.heads.group());
        // Where the tile's query `r` lies in `qkv`, and the positions that it attends to.
        let row = |r: usize| span.rows.start + (first_query + r) / group;
        let column = |r: usize| (kv_head * group + (first_query + r) % group) * dim;
        let visible_to = |r: usize| visible(span.position(row(r)), self.cache.place.shape.window);

        let (first_block, end) = (visible_to(0).start / BLOCK_TOKENS, visible_to(ROWS - 1).end);
        let first_position = first_block * BLOCK_TOKENS;
        let len = end - first_position;
        let num_blocks = len.div_ceil(BLOCK_TOKENS);
        let pages = self.cache.place.pages_from(span, first_block);
        let visible_blocks = VisibleBlocks::<F> { cache: self.cache, kv_head, pages, num_blocks, len };
        let stride = num_blocks * BLOCK_TOKENS;
        scores.resize(scores.len().max(ROWS * stride), 0.0);
        let scores = &mut scores[..ROWS * stride];

        visible_blocks.score::<S, ROWS, PANELS>(
            simd,
            std::array::from_fn(|r| &self.qkv.row(row(r))[column(r)..]),
            scores,
        );
        let scale = self.params.scale * self.params.cache_scales.key * F::FACTOR;
        let mut totals = [0.0; ROWS];
        for (r, scores) in scores.chunks_exact_mut(stride).enumerate() {
            scores[..visible_to(r).start - first_position].fill(f32::NEG_INFINITY);
            scores[visible_to(r).end - first_position..].fill(f32::NEG_INFINITY);
            let highest = max(scores);
            exponentiate(simd, scores, highest, scale);
            totals[r] = sum(scores);
            if let Some(sinks) = &self.params.sinks {
                totals[r] += exp(simd, sinks[column(r) / dim] - highest * scale);
            }
            totals[r] /= self.params.cache_scales.value * F::FACTOR;
        }
        for first in (0..dim / LANES).step_by(PANELS) {
            let panels: [_; PANELS] = std::array::from_fn(|p| (first + p).min(dim / LANES - 1));
            for (r, sums) in visible_blocks.sum_values::<S, ROWS, PANELS>(simd, scores, panels).into_iter().enumerate()
            {
                for (panel, sum) in panels.into_iter().zip(sums) {
                    let start = column(r) + panel * LANES;
                    // SAFETY: each query belongs to one task, and these are its columns.
                    let out = unsafe { self.out.columns(row(r), start..start + LANES) };
                    for (out, value) in out.iter_mut().zip(simd.store(sum)) {
                        *out = value / totals[r];
                    }
                }
            }
        }
    }
}

impl<F: CacheFormat> VisibleBlocks<'_, F> {
    /// An index past the end gives the last block's page, so that tiles and prefetches need no special case there.
    #[inline(always)]
    fn page(&self, index: usize) -> u32 {
        self.pages[index.min(self.num_blocks - 1) * self.cache.place.pages_per_block]
    }

    /// Fills a row of `scores` for each query.
    #[inline(always)]
    fn score<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        queries: [&[f32]; ROWS],
        scores: &mut [f32],
    ) {
        let (block_scores, num_blocks) = (scores.as_chunks_mut::<LANES>().0, self.num_blocks);
        for first in (0..num_blocks).step_by(PANELS) {
            let keys = std::array::from_fn(|p| self.cache.keys(self.page(first + p), self.kv_head));
            let mut prefetch =
                Prefetch::at_same_rate(self.cache.keys(self.page(first + PREFETCH_BLOCKS.max(PANELS)), self.kv_head));
            let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
            accumulate::<S, F, ROWS, PANELS>(simd, &mut sums, queries, keys, self.cache.dim(), &mut prefetch);
            for (r, sums) in sums.into_iter().enumerate() {
                for (p, sum) in sums.into_iter().enumerate() {
                    block_scores[r * num_blocks + (first + p).min(num_blocks - 1)] = simd.store(sum);
                }
            }
        }
    }

    /// The values in `panels`, summed with a row of `weights` for each query.
    #[inline(always)]
    fn sum_values<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        weights: &[f32],
        panels: [usize; PANELS],
    ) -> [[S::Lanes; PANELS]; ROWS] {
        let stride = self.num_blocks * BLOCK_TOKENS;
        let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
        for index in 0..self.num_blocks {
            let page = self.page(index);
            let start = index * BLOCK_TOKENS;
            let rows = std::array::from_fn(|r| &weights[r * stride + start..][..BLOCK_TOKENS]);
            let values = map_inline(panels, |panel| self.cache.values(page, self.kv_head, panel));
            let ahead = self.cache.values(self.page(index + PREFETCH_BLOCKS), self.kv_head, panels[0]);
            // The rest of the last block holds another request's values.
            let depth = (self.len - start).min(BLOCK_TOKENS);
            accumulate::<S, F, ROWS, PANELS>(simd, &mut sums, rows, values, depth, &mut Prefetch::at_same_rate(ahead));
        }
        sums
    }
}
