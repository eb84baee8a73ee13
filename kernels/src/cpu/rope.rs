//! Normalises and rotates queries and keys, and writes keys and values to the cache.

use std::ops::Range;

use super::buffer::{Buffer, SharedRows};
use super::formats::Input;
use super::kv_cache::{CacheFormat, CacheLine, KvCache, LayerCache, TokenPlace};
use super::memory::SharedSlice;
use super::norm::normalise;
use super::simd::{Kernel, Simd};
use super::workers::Workers;
use crate::kv_layout::LayerPlace;
use crate::{AttentionParams, BLOCK_TOKENS, Batch, Rope, Span};

/// Sines and cosines for the batch's rows. The first layer with a rope computes them, and the rest reuse them.
#[derive(Default)]
pub struct CosSinCache(Vec<Rotations>);

pub struct Rotations {
    rope: Rope<Vec<f32>>,
    sines: Vec<f32>,
    cosines: Vec<f32>,
}

impl CosSinCache {
    /// Must be called for each new batch.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn of(&mut self, batch: &Batch, rope: &Rope<Vec<f32>>) -> &Rotations {
        let is_equal =
            |known: &Rotations| known.rope.frequencies == rope.frequencies && known.rope.magnitude == rope.magnitude;
        let index = self.0.iter().position(is_equal).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push(Rotations::new(batch, rope));
        }
        &self.0[index]
    }
}

impl Rotations {
    fn new(batch: &Batch, rope: &Rope<Vec<f32>>) -> Self {
        let (mut sines, mut cosines) = (Vec::new(), Vec::new());
        for (_, position) in batch.positions() {
            for frequency in &rope.frequencies {
                let (sin, cos) = (position as f32 * frequency).sin_cos();
                sines.push(sin * rope.magnitude);
                cosines.push(cos * rope.magnitude);
            }
        }
        Self { rope: Rope { frequencies: rope.frequencies.clone(), magnitude: rope.magnitude }, sines, cosines }
    }

    #[inline(always)]
    fn rotate(&self, row: usize, head: &mut [f32]) {
        let pairs = self.rope.frequencies.len();
        let (first, second) = head.split_at_mut(pairs);
        let (sines, cosines) = (&self.sines[row * pairs..][..pairs], &self.cosines[row * pairs..][..pairs]);
        for (((x, y), sin), cos) in first.iter_mut().zip(second).zip(sines).zip(cosines) {
            (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
        }
    }
}

pub fn rope_and_store<F: CacheFormat>(
    workers: &Workers,
    batch: &Batch,
    qkv: &mut Buffer,
    params: &AttentionParams<Vec<f32>>,
    rotations: &Rotations,
    cache: &mut KvCache,
) {
    let cache = cache.share::<F>(params.cache_layer);
    let heads = cache.place.shape.heads;
    assert!(qkv.width == heads.qkv_width() || qkv.width == heads.query_width());
    let stores = qkv.width == heads.qkv_width();
    let pieces = rows_by_block(batch, &cache.place);
    let qkv = qkv.share(batch.tokens.len());
    workers.run(pieces.len(), &RopeAndStore::<F> { pieces: &pieces, qkv, params, rotations, cache, stores });
}

/// A span's rows within one block.
struct Piece<'a> {
    span: &'a Span,
    rows: Range<usize>,
    page: u32,
}

fn rows_by_block<'a>(batch: &'a Batch, place: &LayerPlace) -> Vec<Piece<'a>> {
    let mut pieces = Vec::new();
    let mut start = 0;
    for span in &batch.spans {
        assert_eq!(span.rows.start, start, "spans must follow one another");
        while start < span.rows.end {
            let position = span.position(start);
            let end = (start + BLOCK_TOKENS - position % BLOCK_TOKENS).min(span.rows.end);
            pieces.push(Piece { span, rows: start..end, page: place.page(span, position / BLOCK_TOKENS) });
            start = end;
        }
    }
    let mut pages: Vec<u32> = pieces.iter().map(|piece| piece.page).collect();
    pages.sort_unstable();
    assert!(pages.windows(2).all(|pair| pair[0] != pair[1]), "two sequences write to one cache block");
    pieces
}

/// A task for each piece.
struct RopeAndStore<'a, F: CacheFormat> {
    pieces: &'a [Piece<'a>],
    qkv: SharedRows<'a>,
    params: &'a AttentionParams<Vec<f32>>,
    rotations: &'a Rotations,
    cache: LayerCache<F, SharedSlice<'a, CacheLine<F>>>,
    /// A layer that attends to an earlier one's keys has only queries.
    stores: bool,
}

impl<F: CacheFormat> Kernel for RopeAndStore<'_, F> {
    const USES_BF16: bool = F::Input::IS_BF16;

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        let heads = self.cache.place.shape.heads;
        let AttentionParams { query_norm, key_norm, value_norm, .. } = self.params;
        let Piece { span, rows, page } = &self.pieces[task];
        if self.stores {
            self.cache.prefetch_keys(*page);
        }
        for row in rows.clone() {
            // SAFETY: `rows_by_block` gives each row to one piece.
            let (queries, rest) = unsafe { self.qkv.row(row) }.split_at_mut(heads.query_width());
            let (keys, values) = rest.split_at_mut(rest.len() / 2);
            for (part, norm) in [(queries, query_norm), (&mut *keys, key_norm)] {
                for head in part.chunks_exact_mut(heads.dim) {
                    if let Some(norm) = norm {
                        normalise(head, norm);
                    }
                    self.rotations.rotate(row, head);
                }
            }
            let place = TokenPlace { page: *page, token: span.position(row) % BLOCK_TOKENS };
            for (head, (key, value)) in keys.chunks_exact(heads.dim).zip(values.chunks_exact_mut(heads.dim)).enumerate()
            {
                if let Some(norm) = value_norm {
                    normalise(value, norm);
                }
                // SAFETY: `rows_by_block` gives each page to one piece.
                unsafe { self.cache.store(simd, place, head, [key, value], self.params.cache_scales) };
            }
        }
    }
}
