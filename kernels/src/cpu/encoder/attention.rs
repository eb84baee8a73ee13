//! Attention in both directions, within each sequence.
//!
//! A task is one head of one sequence. It first lays that head's keys and values out as panels, which then stay in the
//! processor's cache while the queries go by, a tile at a time.

use std::cell::Cell;
use std::cmp::Reverse;
use std::ops::Range;

use crate::cpu::buffer::{Buffer, SharedRows};
use crate::cpu::formats::F32;
use crate::cpu::math::{exponentiate, max, sum};
use crate::cpu::prefetch::NoPrefetch;
use crate::cpu::simd::{Kernel, LANES, Simd};
use crate::cpu::split::Split;
use crate::cpu::tile::{TILE_ROWS, accumulate, map_inline, with_tile_shape};
use crate::cpu::workers::Workers;
use crate::{Heads, Span};

type Line = [f32; LANES];

thread_local!(static HEAD: Cell<Head> = Cell::default());

pub fn attention(workers: &Workers, spans: &[Span], qkv: &Buffer, heads: Heads, out: &mut Buffer) {
    assert!(heads.query == heads.kv && qkv.width == heads.qkv_width() && out.width == heads.query_width());
    assert!(spans.windows(2).all(|pair| pair[0].rows.end <= pair[1].rows.start));
    // Starting the longest tasks first lets the threads end together.
    let mut sequences: Vec<_> = spans.iter().map(|span| span.rows.clone()).collect();
    sequences.sort_unstable_by_key(|rows| Reverse(rows.len()));
    workers.run(spans.len() * heads.query, &Attention { sequences: &sequences, qkv, heads, out: out.share(qkv.rows) });
}

struct Attention<'a> {
    sequences: &'a [Range<usize>],
    qkv: &'a Buffer,
    heads: Heads,
    out: SharedRows<'a>,
}

/// What a task works on. Each thread keeps its memory from one task to the next.
#[derive(Default)]
struct Head {
    /// Where the head starts among the queries, and in the output.
    column: usize,
    num_tokens: usize,
    /// A panel for every [`LANES`] tokens, with a line for each dimension.
    keys: Vec<Line>,
    /// A panel for every [`LANES`] dimensions, with a line for each token.
    values: Vec<Line>,
    /// For each query of a tile, a line for each panel of keys. They become its weights.
    scores: Vec<Line>,
}

impl Head {
    #[inline(always)]
    fn num_key_panels(&self) -> usize {
        self.num_tokens.div_ceil(LANES)
    }
}

impl Kernel for Attention<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        let rows = &self.sequences[task / self.heads.query];
        let mut head = HEAD.take();
        head.column = task % self.heads.query * self.heads.dim;
        self.lay_out(rows, &mut head);
        let tiles = Split::at_most(rows.len(), TILE_ROWS);
        for tile in 0..tiles.parts {
            let tile = tiles.part(tile);
            let first_row = rows.start + tile.start;
            with_tile_shape!(S, tile.len(), head.num_key_panels(), self.score(simd, first_row, &mut head));
            with_tile_shape!(S, tile.len(), self.num_value_panels(), self.sum_values(simd, first_row, &mut head));
        }
        HEAD.set(head);
    }
}

impl Attention<'_> {
    #[inline(always)]
    fn num_value_panels(&self) -> usize {
        self.heads.dim.div_ceil(LANES)
    }

    /// Lanes beyond the last token or dimension keep what they held. What is computed from them is never read.
    #[inline(always)]
    fn lay_out(&self, rows: &Range<usize>, head: &mut Head) {
        let (dim, width) = (self.heads.dim, self.heads.query_width());
        head.num_tokens = rows.len();
        head.keys.resize(head.num_key_panels() * dim, [0.0; LANES]);
        head.values.resize(self.num_value_panels() * rows.len(), [0.0; LANES]);
        head.scores.resize(TILE_ROWS * head.num_key_panels(), [0.0; LANES]);
        for (token, row) in rows.clone().enumerate() {
            let row = &self.qkv.row(row)[head.column..];
            for (line, &number) in head.keys[token / LANES * dim..].iter_mut().zip(&row[width..][..dim]) {
                line[token % LANES] = number;
            }
            let (whole_lines, rest) = row[2 * width..][..dim].as_chunks();
            for (panel, line) in whole_lines.iter().enumerate() {
                head.values[panel * rows.len() + token] = *line;
            }
            if !rest.is_empty() {
                head.values[whole_lines.len() * rows.len() + token][..rest.len()].copy_from_slice(rest);
            }
        }
    }

    #[inline(always)]
    fn score<S: Simd, const ROWS: usize, const PANELS: usize>(&self, simd: S, first_row: usize, head: &mut Head) {
        let (dim, num_panels) = (self.heads.dim, head.num_key_panels());
        let queries: [_; ROWS] = std::array::from_fn(|r| &self.qkv.row(first_row + r)[head.column..]);
        for first in (0..num_panels).step_by(PANELS) {
            // A last panel is computed again rather than by a kernel of its own.
            let panels: [_; PANELS] = std::array::from_fn(|p| (first + p).min(num_panels - 1));
            let keys = map_inline(panels, |panel| &head.keys[panel * dim..]);
            let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
            accumulate::<S, F32, ROWS, PANELS>(simd, &mut sums, queries, keys, dim, &mut NoPrefetch);
            for (r, sums) in sums.into_iter().enumerate() {
                for (panel, sum) in panels.into_iter().zip(sums) {
                    head.scores[r * num_panels + panel] = simd.store(sum);
                }
            }
        }
    }

    #[inline(always)]
    fn sum_values<S: Simd, const ROWS: usize, const PANELS: usize>(&self, simd: S, first_row: usize, head: &mut Head) {
        let (dim, num_tokens, stride) = (self.heads.dim, head.num_tokens, head.num_key_panels() * LANES);
        let scores = &mut head.scores.as_flattened_mut()[..ROWS * stride];
        let mut factors = [0.0; ROWS];
        for (factor, scores) in factors.iter_mut().zip(scores.chunks_exact_mut(stride)) {
            scores[num_tokens..].fill(f32::NEG_INFINITY);
            exponentiate(simd, scores, max(scores), (dim as f32).sqrt().recip());
            *factor = sum(scores).recip();
        }
        let weights: [_; ROWS] = std::array::from_fn(|r| &scores[r * stride..]);
        for first in (0..self.num_value_panels()).step_by(PANELS) {
            let panels: [_; PANELS] = std::array::from_fn(|p| (first + p).min(self.num_value_panels() - 1));
            let values = map_inline(panels, |panel| &head.values[panel * num_tokens..]);
            let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
            accumulate::<S, F32, ROWS, PANELS>(simd, &mut sums, weights, values, num_tokens, &mut NoPrefetch);
            for (r, sums) in sums.into_iter().enumerate() {
                for (panel, sum) in panels.into_iter().zip(sums) {
                    let columns = head.column + panel * LANES..head.column + dim.min((panel + 1) * LANES);
                    // SAFETY: this task alone has this head's columns of these rows.
                    let out = unsafe { self.out.columns(first_row + r, columns) };
                    for (out, value) in out.iter_mut().zip(simd.store(sum)) {
                        *out = value * factors[r];
                    }
                }
            }
        }
    }
}
