//! Linear layers. A task multiplies a band of rows, small enough for L2, by a run of panels.

use std::ops::Range;

use super::buffer::{Buffer, SharedRows};
use super::matrix::{Encoding, Matrix};
use super::simd::{Kernel, LANES, Line, Simd};
use super::tile::{Bf16, F16, Format, Prefetch, TILE_ROWS, accumulate, with_tile_shape};
use super::workers::{Split, Workers};

const BAND_BYTES: usize = 192 << 10;
/// With fewer rows in a band, memory could not deliver the weights as fast as they are used.
const MIN_BAND_TILES: usize = 6;
/// Panels are handed out in pairs, the widest tile.
const PAIR: usize = 2;

pub fn linear(workers: &Workers, input: &Buffer, weights: &Matrix, out: &mut Buffer) {
    assert!(input.width == weights.inputs && out.width == weights.outputs);
    let tiles = Split::at_most(input.rows, TILE_ROWS);
    let tiles_per_band = (BAND_BYTES / (TILE_ROWS * input.width * size_of::<f32>())).max(MIN_BAND_TILES);
    let bands = Split::at_most(tiles.parts, tiles_per_band);
    let pairs = weights.num_panels().div_ceil(PAIR);
    // One tile is bound by memory, which likes long runs. More tiles take long enough for threads to drift apart.
    let runs_per_thread = if tiles.parts == 1 { 1 } else { 3 };
    let runs = Split { items: pairs, parts: pairs.min(workers.threads() * runs_per_thread) };
    workers.run(bands.parts * runs.parts, &Linear { input, weights, out: out.share(input.rows), tiles, bands, runs });
}

struct Linear<'a> {
    input: &'a Buffer,
    weights: &'a Matrix,
    out: SharedRows<'a>,
    tiles: Split,
    bands: Split,
    runs: Split,
}

impl Kernel for Linear<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        let band = self.bands.part(task / self.runs.parts);
        let pairs = self.runs.part(task % self.runs.parts);
        match self.weights.encoding {
            Encoding::Bf16 => self.multiply::<_, Bf16>(simd, band, pairs),
            Encoding::F16 => self.multiply::<_, F16>(simd, band, pairs),
        }
    }
}

impl Linear<'_> {
    #[inline(always)]
    fn multiply<S: Simd, F: Format>(&self, simd: S, band: Range<usize>, pairs: Range<usize>) {
        for pair in pairs {
            let panels = pair * PAIR..((pair + 1) * PAIR).min(self.weights.num_panels());
            // The band's tiles share the fetching of the next pair, so memory works all the time and never in a rush.
            let mut prefetch = Prefetch {
                address: self.weights.panel(panels.end - 1).as_ptr_range().end.cast(),
                step: (2 * size_of::<Line>()).div_ceil(band.len()),
            };
            for tile in band.clone() {
                let rows = self.tiles.part(tile);
                with_tile_shape!(
                    rows.len(),
                    S::WIDE,
                    self.tile::<S, F>(simd, rows.start, panels.clone(), &mut prefetch)
                );
            }
        }
    }

    #[inline(always)]
    fn tile<S: Simd, F: Format, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        first_row: usize,
        panels: Range<usize>,
        prefetch: &mut Prefetch,
    ) {
        let rows: [_; ROWS] = std::array::from_fn(|r| self.input.row(first_row + r));
        for first in panels.clone().step_by(PANELS) {
            // An odd panel at the end is computed twice rather than by a kernel of its own.
            let indices: [_; PANELS] = std::array::from_fn(|p| (first + p).min(panels.end - 1));
            let mut sums = [indices.map(|panel| simd.load(self.weights.bias(panel))); ROWS];
            let lines = indices.map(|panel| self.weights.panel(panel));
            accumulate::<S, F, ROWS, PANELS>(simd, &mut sums, rows, lines, self.weights.inputs, prefetch);
            for (r, row_sums) in sums.into_iter().enumerate() {
                for (panel, sum) in indices.into_iter().zip(row_sums) {
                    // SAFETY: this task alone has these rows of this panel.
                    let out = unsafe { self.out.columns(first_row + r, panel * LANES..(panel + 1) * LANES) };
                    out.copy_from_slice(&simd.store(sum));
                }
            }
        }
    }
}
