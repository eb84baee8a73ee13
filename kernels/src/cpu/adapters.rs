//! Low-rank adapters. A task takes some rows of one adapter through one part's `A` and then its `B`.
//!
//! Both are f16 panels, and lie one after the other: `A` with a lane for each rank, `B` with a line for each.

use std::ops::Range;

use super::buffer::{Buffer, SharedRows};
use super::formats::F16;
use super::half::{HalfFormat, pack_panels};
use super::memory::{Arena, CACHE_LINE, MappedSlice};
use super::prefetch::Prefetch;
use super::simd::{Kernel, LANES, Line, Simd};
use super::tile::{accumulate, map_inline};
use super::workers::Workers;
use crate::adapters::AdapterRows;
use crate::{AdapterShape, HostMatrix, LowRank, Result};

/// A prompt's rows are shared among threads in groups of this many.
pub const ROWS_PER_TASK: usize = 32;
/// Independent sums for each row. With fewer, each multiply-add would wait for the one before.
const CHAINS: usize = 4;
const PREFETCH_BYTES: usize = 4096;

pub struct Adapters {
    shape: AdapterShape,
    lines: MappedSlice<Line>,
    /// Each slot's parts in turn.
    parts: Vec<Part>,
}

struct Part {
    /// Its room in [`Adapters::lines`].
    room: Range<usize>,
    outputs: Range<usize>,
    /// Zero if it is empty.
    rank: usize,
    scale: f32,
}

impl Part {
    /// Of `A`, and of `B`.
    fn num_lines(&self, rank: usize, inputs: usize) -> [usize; 2] {
        [rank.div_ceil(LANES) * inputs, self.outputs.len().div_ceil(LANES) * rank]
    }
}

impl Adapters {
    pub fn new(arena: &mut Arena, shape: &AdapterShape) -> Result<Self> {
        let (mut parts, mut num_lines) = (Vec::new(), 0);
        for _ in 0..shape.num_slots {
            for (index, outputs) in shape.part_outputs.iter().enumerate() {
                let first = shape.first_output(index);
                let mut part = Part { room: 0..0, outputs: first..first + outputs, rank: 0, scale: 0.0 };
                let [of_a, of_b] = part.num_lines(shape.max_rank, shape.inputs);
                part.room = num_lines..num_lines + of_a + of_b;
                num_lines = part.room.end;
                parts.push(part);
            }
        }
        Ok(Self { shape: shape.clone(), lines: arena.take(num_lines)?, parts })
    }

    pub fn write(&mut self, workers: &Workers, slot: usize, new_parts: &[Option<LowRank>]) {
        self.shape.assert_fits(new_parts);
        for (part, new) in self.parts[slot * new_parts.len()..].iter_mut().zip(new_parts) {
            part.rank = 0;
            let Some(LowRank { a, b, scale }) = *new else { continue };
            part.rank = b.columns;
            part.scale = scale;
            let [of_a, _] = part.num_lines(part.rank, self.shape.inputs);
            let (a_lines, b_lines) = self.lines[part.room.clone()].split_at_mut(of_a);
            pack(workers, a, a_lines);
            pack(workers, b, b_lines);
        }
    }

    pub fn add(
        &self,
        workers: &Workers,
        groups: &[AdapterRows],
        input: &Buffer,
        shrunk: &mut Buffer,
        out: &mut Buffer,
    ) {
        assert!(input.width == self.shape.inputs && out.width == self.shape.outputs());
        assert!(shrunk.width == self.shape.shrunk_width() && out.rows == input.rows);
        let (shrunk, out) = (shrunk.share(input.rows), out.share(input.rows));
        workers.run(groups.len() * self.shape.part_outputs.len(), &Add { adapters: self, groups, input, shrunk, out });
    }
}

/// What is computed for the lanes that it leaves as they were is never read.
fn pack(workers: &Workers, matrix: HostMatrix, lines: &mut [Line]) {
    let rows: Vec<_> = matrix.rows().map(|row| (matrix.dtype, row)).collect();
    pack_panels(workers, &rows, HalfFormat::F16, matrix.columns, lines);
}

/// A task for each part of each group.
struct Add<'a> {
    adapters: &'a Adapters,
    groups: &'a [AdapterRows],
    input: &'a Buffer,
    shrunk: SharedRows<'a>,
    out: SharedRows<'a>,
}

impl Kernel for Add<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        let num_parts = self.adapters.shape.part_outputs.len();
        let (group, index) = (&self.groups[task / num_parts], task % num_parts);
        let part = &self.adapters.parts[group.slot * num_parts + index];
        if part.rank == 0 {
            return;
        }
        let first_rank = index * self.adapters.shape.padded_rank();
        for rows in group.rows.chunks(if S::WIDE { 4 } else { 2 }) {
            match *rows {
                [a] => self.tile(simd, part, first_rank, [a]),
                [a, b] => self.tile(simd, part, first_rank, [a, b]),
                [a, b, c] if S::WIDE => self.tile(simd, part, first_rank, [a, b, c]),
                [a, b, c, d] if S::WIDE => self.tile(simd, part, first_rank, [a, b, c, d]),
                _ => unreachable!("a tile of {} rows", rows.len()),
            }
        }
    }
}

impl Add<'_> {
    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize>(&self, simd: S, part: &Part, first_rank: usize, rows: [usize; ROWS]) {
        let inputs = self.adapters.shape.inputs;
        let [of_a, of_b] = part.num_lines(part.rank, inputs);
        let (a, b) = self.adapters.lines[part.room.clone()][..of_a + of_b].split_at(of_a);
        let mut prefetch = Prefetch { address: a.as_ptr().cast::<u8>().wrapping_add(PREFETCH_BYTES), step: CACHE_LINE };

        let ranks = first_rank..first_rank + part.rank.next_multiple_of(LANES);
        for (index, panel) in a.chunks_exact(inputs).enumerate() {
            let sums = shrink(simd, map_inline(rows, |row| self.input.row(row)), panel, &mut prefetch);
            for (row, sums) in rows.into_iter().zip(sums) {
                // SAFETY: this task alone has this part of these rows.
                let shrunk = unsafe { self.shrunk.columns(row, ranks.clone()) };
                shrunk.as_chunks_mut().0[index] =
                    simd.store(simd.multiply_add(sums, simd.splat(part.scale), simd.splat(0.0)));
            }
        }
        // SAFETY: as above.
        let shrunk = map_inline(rows, |row| &*unsafe { self.shrunk.columns(row, ranks.clone()) });
        self.expand(simd, part, rows, shrunk, b, &mut prefetch);
    }

    #[inline(always)]
    fn expand<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        part: &Part,
        rows: [usize; ROWS],
        shrunk: [&[f32]; ROWS],
        b: &[Line],
        prefetch: &mut Prefetch,
    ) {
        let num_panels = part.outputs.len().div_ceil(LANES);
        for first in (0..num_panels).step_by(CHAINS) {
            let panels = std::array::from_fn(|p| &b[(first + p).min(num_panels - 1) * part.rank..][..part.rank]);
            let mut sums = [[simd.splat(0.0); CHAINS]; ROWS];
            accumulate::<S, F16, ROWS, CHAINS>(simd, &mut sums, shrunk, panels, part.rank, prefetch);
            let start = part.outputs.start + first * LANES;
            for (row, sums) in rows.into_iter().zip(sums) {
                // SAFETY: this task alone has this part of these rows.
                let out = unsafe { self.out.columns(row, start..part.outputs.end.min(start + CHAINS * LANES)) };
                let mut addends = [[0.0; LANES]; CHAINS];
                for (addend, sum) in addends.iter_mut().zip(sums) {
                    *addend = simd.store(sum);
                }
                for (out, addend) in out.iter_mut().zip(addends.as_flattened()) {
                    *out += addend;
                }
            }
        }
    }
}

/// The products of each row with one panel. Input `k` goes to sum `k % CHAINS`, whatever the tile's height.
#[inline(always)]
fn shrink<S: Simd, const ROWS: usize>(
    simd: S,
    rows: [&[f32]; ROWS],
    panel: &[Line],
    prefetch: &mut Prefetch,
) -> [S::Lanes; ROWS] {
    let (steps, rest) = panel.as_chunks::<CHAINS>();
    let inputs = map_inline(rows, |row| &row.as_chunks::<CHAINS>().0[..steps.len()]);
    let mut sums = [[simd.splat(0.0); CHAINS]; ROWS];
    for (step, lines) in steps.iter().enumerate() {
        for _ in 0..size_of_val(lines) / CACHE_LINE {
            prefetch.advance();
        }
        for chain in 0..CHAINS {
            let line = simd.widen_f16(&lines[chain]);
            for r in 0..ROWS {
                sums[r][chain] = simd.multiply_add(simd.splat(inputs[r][step][chain]), line, sums[r][chain]);
            }
        }
    }
    let mut totals = [simd.splat(0.0); ROWS];
    for r in 0..ROWS {
        for sum in sums[r] {
            totals[r] = simd.multiply_add(sum, simd.splat(1.0), totals[r]);
        }
        for (line, &input) in rest.iter().zip(&rows[r][steps.len() * CHAINS..]) {
            totals[r] = simd.multiply_add(simd.splat(input), simd.widen_f16(line), totals[r]);
        }
    }
    totals
}
