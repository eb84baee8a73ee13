//! Paged attention as two multiplications with a softmax between them.
//!
//! A query is one head of one row. A task has a group of queries that share a key head. It goes through the keys a
//! chunk at a time, and gives each chunk to every tile of its queries while that is in the processor's cache.
//!
//! Each chunk has a softmax of its own, and the chunks' results are merged from first to last. Chunks begin at fixed
//! positions and masked scores weigh exactly zero, so a query's result is the same in any tile and in any task.

mod blocks;
mod softmax;
mod tasks;

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::{cast_slice, cast_slice_mut};

use self::blocks::VisibleBlocks;
use self::softmax::{PartialResults, Softmax};
use self::tasks::{QueryGroup, Task, cut_into_tasks, query_groups};
use super::buffer::{Buffer, SharedRows};
use super::formats::{Input, narrow_all};
use super::kv_cache::{CacheFormat, CacheLine, KvCache, LayerCache};
use super::math::{exp, max};
use super::simd::{Kernel, LANES, Simd};
use super::split::Split;
use super::tile::{TILE_ROWS, with_tile_shape};
use super::workers::Workers;
use crate::{AttentionParams, BLOCK_TOKENS, Batch};

/// A tile's scores for so many keys stay in the L1 cache, and the keys and values themselves in L2.
const CHUNK_TOKENS: usize = 512;

thread_local!(static SCRATCH: Cell<Scratch> = Cell::default());

/// The `f32`s of `queries` and `weights` are only room, for inputs of the cache's format.
#[derive(Default)]
struct Scratch {
    /// These two are for each of the group's queries.
    queries: Vec<f32>,
    results: PartialResults,
    /// These three are for each of a tile's queries, in one chunk.
    scores: Vec<f32>,
    weights: Vec<f32>,
    chunk_results: PartialResults,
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
    let groups = &query_groups(batch, cache.place.shape);
    let tasks = &cut_into_tasks(groups, workers.threads());
    let attention = Attention::<F> {
        groups,
        tasks,
        partial_results: vec![OnceLock::new(); tasks.len()],
        qkv,
        params,
        scale: params.scale * params.cache_scales.key * F::FACTOR,
        cache,
        out: out.share(qkv.rows),
    };
    workers.run(tasks.len(), &attention);
    if tasks.len() > groups.len() {
        workers.run(groups.len(), &MergePartialResults(&attention));
    }
}

struct Attention<'a, F: CacheFormat> {
    groups: &'a [QueryGroup<'a>],
    tasks: &'a [Task],
    /// For each task. Only a partial one sets its own.
    partial_results: Vec<OnceLock<PartialResults>>,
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
    fn run<S: Simd>(&self, simd: S, index: usize) {
        let task = &self.tasks[index];
        let group = &self.groups[task.group];
        let mut scratch = SCRATCH.take();
        self.start(simd, group, &mut scratch);

        let tiles = Split::at_most(group.len, TILE_ROWS);
        for chunk in task.chunks.clone() {
            let next = self.blocks_after(index, chunk);
            for tile in 0..tiles.parts {
                let tile = tiles.part(tile);
                let Some(blocks) = self.blocks(group, tile.clone(), chunk) else { continue };
                let next = next.as_ref().unwrap_or(&blocks);
                with_tile_shape!(
                    S,
                    tile.len(),
                    self.cache.dim() / LANES,
                    self.add_chunk(simd, group, tile.start, &blocks, next, &mut scratch)
                );
            }
        }
        if task.is_partial {
            self.partial_results[index].get_or_init(|| scratch.results.clone());
        } else {
            self.finish(simd, group, &scratch.results);
        }
        SCRATCH.set(scratch);
    }
}

impl<F: CacheFormat> Attention<'_, F> {
    #[inline(always)]
    fn start(&self, simd: impl Simd, group: &QueryGroup, scratch: &mut Scratch) {
        let (dim, key_lines) = (self.cache.dim(), self.cache.key_lines());
        scratch.queries.resize(group.len * key_lines, 0.0);
        let narrowed: &mut [F::Input] = cast_slice_mut(&mut scratch.queries);
        for (query, narrowed) in narrowed.chunks_exact_mut(key_lines).enumerate() {
            let (row, head) = group.row_and_head(query);
            narrow_all(simd, &self.qkv.row(row)[head * dim..][..dim], narrowed);
        }
        scratch.results.reset(group.len, dim);
        scratch.chunk_results.reset(TILE_ROWS, dim);
        scratch.scores.resize(TILE_ROWS * CHUNK_TOKENS, 0.0);
        scratch.weights.resize(TILE_ROWS * CHUNK_TOKENS, 0.0);
    }

    /// `None` if these queries see nothing of the chunk.
    #[inline(always)]
    fn blocks<'a>(
        &'a self,
        group: &'a QueryGroup,
        queries: Range<usize>,
        chunk: usize,
    ) -> Option<VisibleBlocks<'a, F>> {
        let start = group.visible_to(queries.start).start.max(chunk * CHUNK_TOKENS);
        let end = group.visible_to(queries.end - 1).end.min((chunk + 1) * CHUNK_TOKENS);
        (start < end).then(|| VisibleBlocks::new(self.cache, group.span, group.kv_head, start..end))
    }

    /// What this thread will most likely read after a chunk of task number `index`.
    #[inline(always)]
    fn blocks_after(&self, index: usize, chunk: usize) -> Option<VisibleBlocks<'_, F>> {
        let (task, chunk) = if chunk + 1 < self.tasks[index].chunks.end {
            (&self.tasks[index], chunk + 1)
        } else {
            let task = self.tasks.get(index + 1)?;
            (task, task.chunks.start)
        };
        let group = &self.groups[task.group];
        self.blocks(group, 0..group.len, chunk)
    }

    /// For the tile of queries from `first` on.
    #[inline(always)]
    fn add_chunk<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        group: &QueryGroup,
        first: usize,
        blocks: &VisibleBlocks<F>,
        next: &VisibleBlocks<F>,
        scratch: &mut Scratch,
    ) {
        // Only the first tile needs to prefetch. Short tiles always do, so that they are compiled once and not twice.
        let next = (first == 0 || ROWS < TILE_ROWS).then_some(next);
        let narrowed: &[F::Input] = cast_slice(&scratch.queries);
        let queries = std::array::from_fn(|r| &narrowed[(first + r) * self.cache.key_lines()..]);
        blocks.score::<S, ROWS, PANELS>(simd, queries, next, &mut scratch.scores);

        // A row's weights must wait for its highest score. In a loop of their own, the rows' waits overlap.
        let row_len = blocks.num_blocks * BLOCK_TOKENS;
        let mut highest = [0.0; ROWS];
        for (r, highest) in highest.iter_mut().enumerate() {
            let scores = &mut scratch.scores[r * CHUNK_TOKENS..][..row_len];
            blocks.mask(scores, group.visible_to(first + r));
            *highest = max(scores);
        }
        let weights: &mut [F::Input] = cast_slice_mut(&mut scratch.weights);
        let PartialResults { softmaxes, value_sums } = &mut scratch.chunk_results;
        for r in 0..ROWS {
            let scores = &scratch.scores[r * CHUNK_TOKENS..][..row_len];
            softmaxes[r] = Softmax::of(simd, scores, highest[r], self.scale, &mut weights[r * CHUNK_TOKENS..]);
        }
        blocks.sum_values::<S, ROWS, PANELS>(simd, weights, next, value_sums);
        scratch.results.merge(simd, first..first + ROWS, &scratch.chunk_results, self.cache.dim(), self.scale);
    }

    #[inline(always)]
    fn finish(&self, simd: impl Simd, group: &QueryGroup, results: &PartialResults) {
        let dim = self.cache.dim();
        let value_sums = results.value_sums.as_flattened().chunks_exact(dim);
        for (query, (softmax, sums)) in results.softmaxes.iter().zip(value_sums).enumerate() {
            let (row, head) = group.row_and_head(query);
            let mut total = softmax.total();
            if let Some(sinks) = &self.params.sinks {
                total += exp(simd, sinks[head] - softmax.highest * self.scale);
            }
            total /= self.params.cache_scales.value * F::FACTOR;
            // SAFETY: each query belongs to one group, which one task finishes, and these are its columns.
            let out = unsafe { self.out.columns(row, head * dim..(head + 1) * dim) };
            for (out, sum) in out.iter_mut().zip(sums) {
                *out = sum / total;
            }
        }
    }
}

/// A task for each group, which finishes it if it was cut into partial tasks.
struct MergePartialResults<'a, F: CacheFormat>(&'a Attention<'a, F>);

impl<F: CacheFormat> Kernel for MergePartialResults<'_, F> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, index: usize) {
        let Attention { groups, tasks, partial_results, cache, scale, .. } = self.0;
        let group = &groups[index];
        let first_task = |group: usize| tasks.partition_point(|task| task.group < group);
        let mut parts = partial_results[first_task(index)..first_task(index + 1)].iter().filter_map(OnceLock::get);
        let Some(mut results) = parts.next().cloned() else { return };
        for later in parts {
            results.merge(simd, 0..group.len, later, cache.dim(), *scale);
        }
        self.0.finish(simd, group, &results);
    }
}
