//! Linear layers. A task multiplies a band of rows, small enough for L2, by a run of panels.

use std::ops::Range;

use super::buffer::{Buffer, SharedRows};
use super::memory::CACHE_LINE;
use super::simd::{Kernel, LANES, Simd};
use super::tile::{Prefetch, TILE_ROWS, with_tile_shape};
use super::workers::{Split, Workers};

const BAND_BYTES: usize = 192 << 10;
/// With fewer rows in a band, memory could not deliver the weights as fast as they are used.
const MIN_BAND_TILES: usize = 6;
/// Panels are handed out in pairs. A wide tile takes two pairs at once.
const PAIR: usize = 2;

/// An input and weights in one number format.
pub trait Product: Sync {
    /// The most rows in a tile where [`Simd::WIDE`] does not hold.
    const NARROW_TILE_ROWS: usize = TILE_ROWS;

    fn row_bytes(&self) -> usize;
    /// Advances `prefetch` once for each cache line of weights that it reads.
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        first_row: usize,
        panels: [usize; PANELS],
        bias: [S::Lanes; PANELS],
        prefetch: &mut Prefetch,
    ) -> [[S::Lanes; PANELS]; ROWS];
}

/// Where a matrix's panels lie. It is only ever used to prefetch.
#[derive(Clone, Copy)]
pub struct Extent {
    address: usize,
    panel_bytes: usize,
    num_panels: usize,
}

impl Extent {
    pub fn of<T>(panels: &[T], num_panels: usize) -> Self {
        Self { address: panels.as_ptr().addr(), panel_bytes: size_of_val(panels) / num_panels.max(1), num_panels }
    }

    #[inline(always)]
    fn panel(self, index: usize) -> *const u8 {
        std::ptr::without_provenance(self.address + index * self.panel_bytes)
    }

    #[inline(always)]
    fn pairs(self) -> usize {
        self.num_panels.div_ceil(PAIR)
    }
}

pub struct Layer<'a> {
    /// For each panel.
    pub bias: &'a [[f32; LANES]],
    pub extent: Extent,
    /// The matrix that will probably be used next.
    pub next: Extent,
}

pub fn linear<P: Product>(workers: &Workers, product: P, rows: usize, layer: Layer, out: &mut Buffer) {
    let out = out.share(rows);
    if rows == 0 {
        return;
    }
    let tile_rows = if workers.instruction_set.is_wide() { TILE_ROWS } else { P::NARROW_TILE_ROWS };
    let tiles = Split::at_most(rows, tile_rows);
    let tiles_per_band = (BAND_BYTES / (tile_rows * product.row_bytes())).max(MIN_BAND_TILES);
    let bands = Split::at_most(tiles.parts, tiles_per_band);
    let pairs = layer.extent.pairs();
    // One tile is bound by memory, which likes long runs. More tiles take long enough for threads to drift apart.
    let runs_per_thread = if tiles.parts == 1 { 1 } else { 3 };
    let runs = Split { items: pairs, parts: pairs.min(workers.threads() * runs_per_thread) };
    workers.run(bands.parts * runs.parts, &Linear { product, layer, out, tiles, bands, runs });
}

struct Linear<'a, P> {
    product: P,
    layer: Layer<'a>,
    out: SharedRows<'a>,
    tiles: Split,
    bands: Split,
    runs: Split,
}

impl<P: Product> Kernel for Linear<'_, P> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        let Layer { extent, next, .. } = self.layer;
        let band = self.bands.part(task / self.runs.parts);
        let (pairs, width) = (self.runs.part(task % self.runs.parts), if S::WIDE { 2 * PAIR } else { PAIR });
        let end = (pairs.end * PAIR).min(extent.num_panels);
        for first in (pairs.start * PAIR..end).step_by(width) {
            let panels = first..(first + width).min(end);
            // A decode step's runs are short, and what lies beyond one is another thread's. The same thread will most
            // likely have the same run of the next matrix.
            let ahead = if panels.end == end && self.tiles.parts == 1 {
                next.panel(Split { items: next.pairs(), ..self.runs }.part(task).start * PAIR)
            } else {
                extent.panel(panels.end)
            };
            // The band's tiles share the fetching, so memory works all the time and never in a rush.
            let mut prefetch = Prefetch { address: ahead, step: CACHE_LINE.div_ceil(band.len()) };
            for tile in band.clone() {
                let rows = self.tiles.part(tile);
                with_tile_shape!(
                    S,
                    rows.len(),
                    panels.len(),
                    self.tile(simd, rows.start, panels.clone(), &mut prefetch)
                );
            }
        }
    }
}

impl<P: Product> Linear<'_, P> {
    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        first_row: usize,
        panels: Range<usize>,
        prefetch: &mut Prefetch,
    ) {
        for first in panels.clone().step_by(PANELS) {
            // An odd panel at the end is computed twice rather than by a kernel of its own.
            let indices: [_; PANELS] = std::array::from_fn(|p| (first + p).min(panels.end - 1));
            let bias = indices.map(|panel| simd.load(&self.layer.bias[panel]));
            let sums = self.product.tile::<S, ROWS, PANELS>(simd, first_row, indices, bias, prefetch);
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
