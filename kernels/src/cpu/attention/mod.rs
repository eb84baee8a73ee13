//! Paged attention as two multiplications with a softmax between them.
//!
//! A query is one head of one row. A task has some of the queries that share a key head. It goes through the keys a
//! chunk at a time, and gives each chunk to every tile of its queries while that is in the processor's cache.
//!
//! Chunks begin at fixed positions and masked scores weigh exactly zero, so a query's result is the same in any tile.

mod blocks;
mod softmax;

use std::cell::Cell;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use self::blocks::VisibleBlocks;
use self::softmax::RunningSoftmax;
use super::buffer::{Buffer, SharedRows};
use super::formats::{Input, narrow_all};
use super::kv_cache::{CacheFormat, CacheLine, KvCache, LayerCache};
use super::math::exp;
use super::simd::{Kernel, LANES, Simd};
use super::split::Split;
use super::tile::{TILE_ROWS, with_tile_shape};
use super::workers::Workers;
use crate::batch::visible;
use crate::{AttentionParams, Batch, Span};

const QUERIES_PER_TASK: usize = 8 * TILE_ROWS;
/// A tile's scores for so many keys stay in the L1 cache, and the keys and values themselves in L2.
const CHUNK_TOKENS: usize = 512;

thread_local!(static SCRATCH: Cell<Scratch> = Cell::default());

/// The `f32`s of `queries` and `weights` are only room, for inputs of the cache's format.
#[derive(Default)]
struct Scratch {
    /// These three have an entry or a row for each of the task's queries.
    queries: Vec<f32>,
    softmaxes: Vec<RunningSoftmax>,
    value_sums: Vec<[f32; LANES]>,
    /// These two have a row of [`CHUNK_TOKENS`] for each of a tile's queries.
    scores: Vec<f32>,
    weights: Vec<f32>,
}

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
            // Later queries attend to more positions. With the short tasks last, the threads end closer together.
            for first in (0..total).step_by(QUERIES_PER_TASK).rev() {
                tasks.push(Queries { span, kv_head, first, count: QUERIES_PER_TASK.min(total - first) });
            }
        }
    }
    let scale = params.scale * params.cache_scales.key * F::FACTOR;
    workers.run(tasks.len(), &Attention::<F> { tasks: &tasks, qkv, params, scale, cache, out: out.share(qkv.rows) });
}

/// One task: some of a span's queries on one key head, which are numbered row by row.
struct Queries<'a> {
    span: &'a Span,
    kv_head: usize,
    first: usize,
    count: usize,
}

struct Attention<'a, F: CacheFormat> {
    tasks: &'a [Queries<'a>],
    qkv: &'a Buffer,
    params: &'a AttentionParams<Vec<f32>>,
    /// Of the scores.
    scale: f32,
    cache: &'a LayerCache<F, &'a [CacheLine<F>]>,
    out: SharedRows<'a>,
}

impl<F: CacheFormat> Kernel for Attention<'_, F> {
    const USES_BF16: bool = F::Input::IS_BF16;

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        let queries = &self.tasks[task];
        let mut scratch = SCRATCH.take();
        self.start(simd, queries, &mut scratch);

        let positions = self.visible_to(queries, 0).start..self.visible_to(queries, queries.count - 1).end;
        let tiles = Split::at_most(queries.count, TILE_ROWS);
        for chunk in positions.start / CHUNK_TOKENS..positions.end.div_ceil(CHUNK_TOKENS) {
            for tile in 0..tiles.parts {
                let tile = tiles.part(tile);
                with_tile_shape!(
                    S,
                    tile.len(),
                    self.cache.dim() / LANES,
                    self.add_chunk(simd, queries, tile.start, chunk, &mut scratch)
                );
            }
        }
        self.finish(simd, queries, &scratch);
        SCRATCH.set(scratch);
    }
}

/// A query is given by its index in the task.
impl<F: CacheFormat> Attention<'_, F> {
    /// Its row and its head.
    #[inline(always)]
    fn place_of(&self, queries: &Queries, query: usize) -> (usize, usize) {
        let (index, group) = (queries.first + query, self.cache.place.shape.heads.group());
        (queries.span.rows.start + index / group, queries.kv_head * group + index % group)
    }

    #[inline(always)]
    fn visible_to(&self, queries: &Queries, query: usize) -> Range<usize> {
        let (row, _) = self.place_of(queries, query);
        visible(queries.span.position(row), self.cache.place.shape.window)
    }

    #[inline(always)]
    fn start(&self, simd: impl Simd, queries: &Queries, scratch: &mut Scratch) {
        let (dim, key_lines) = (self.cache.dim(), self.cache.key_lines());
        scratch.queries.resize(queries.count * key_lines, 0.0);
        let narrowed: &mut [F::Input] = cast_slice_mut(&mut scratch.queries);
        for (query, narrowed) in narrowed.chunks_exact_mut(key_lines).enumerate() {
            let (row, head) = self.place_of(queries, query);
            narrow_all(simd, &self.qkv.row(row)[head * dim..][..dim], narrowed);
        }
        scratch.softmaxes.clear();
        scratch.softmaxes.resize(queries.count, RunningSoftmax::EMPTY);
        scratch.value_sums.clear();
        scratch.value_sums.resize(queries.count * dim / LANES, [0.0; LANES]);
        scratch.scores.resize(TILE_ROWS * CHUNK_TOKENS, 0.0);
        scratch.weights.resize(TILE_ROWS * CHUNK_TOKENS, 0.0);
    }

    /// For the tile of queries from `first` on.
    #[inline(always)]
    fn add_chunk<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        queries: &Queries,
        first: usize,
        chunk: usize,
        scratch: &mut Scratch,
    ) {
        let start = self.visible_to(queries, first).start.max(chunk * CHUNK_TOKENS);
        let end = self.visible_to(queries, first + ROWS - 1).end.min((chunk + 1) * CHUNK_TOKENS);
        if start >= end {
            return;
        }
        let blocks = VisibleBlocks::new(self.cache, queries.span, queries.kv_head, start..end);
        let (key_lines, num_panels) = (self.cache.key_lines(), self.cache.dim() / LANES);
        let narrowed: &[F::Input] = cast_slice(&scratch.queries);
        let own_queries = std::array::from_fn(|r| &narrowed[(first + r) * key_lines..]);
        blocks.score::<S, ROWS, PANELS>(simd, own_queries, first == 0, &mut scratch.scores);

        let weights: &mut [F::Input] = cast_slice_mut(&mut scratch.weights);
        let value_sums = &mut scratch.value_sums[first * num_panels..][..ROWS * num_panels];
        for r in 0..ROWS {
            let scores = blocks.mask(&mut scratch.scores[r * CHUNK_TOKENS..], self.visible_to(queries, first + r));
            let factor = scratch.softmaxes[first + r].add(simd, scores, self.scale, &mut weights[r * CHUNK_TOKENS..]);
            for sum in value_sums[r * num_panels..][..num_panels].as_flattened_mut() {
                *sum *= factor;
            }
        }
        blocks.add_values::<S, ROWS, PANELS>(simd, weights, value_sums);
    }

    #[inline(always)]
    fn finish(&self, simd: impl Simd, queries: &Queries, scratch: &Scratch) {
        let dim = self.cache.dim();
        let value_sums = scratch.value_sums.as_flattened().chunks_exact(dim);
        for (query, (softmax, sums)) in scratch.softmaxes.iter().zip(value_sums).enumerate() {
            let (row, head) = self.place_of(queries, query);
            let mut total = softmax.total();
            if let Some(sinks) = &self.params.sinks {
                total += exp(simd, sinks[head] - softmax.highest * self.scale);
            }
            total /= self.params.cache_scales.value * F::FACTOR;
            // SAFETY: each query belongs to one task, and these are its columns.
            let out = unsafe { self.out.columns(row, head * dim..(head + 1) * dim) };
            for (out, sum) in out.iter_mut().zip(sums) {
                *out = sum / total;
            }
        }
    }
}
