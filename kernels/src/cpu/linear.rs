//! Linear layers.
//!
//! The input's rows are cut into row groups that fit the L2 cache, and those into tiles. The weights' panels are cut
//! into panel groups. A task multiplies one row group by one panel group.
//!
//! Experts are the same, but for two things: a row group has its own expert's weights, and a task takes every row group.

use std::ops::Range;

use super::buffer::{Buffer, SharedRows};
use super::memory::CACHE_LINE;
use super::prefetch::Prefetch;
use super::simd::{Kernel, LANES, Simd};
use super::split::Split;
use super::tile::{TILE_ROWS, map_inline, with_tile_shape};
use super::workers::Workers;

const ROW_GROUP_BYTES: usize = 192 << 10;
/// With fewer tiles in a row group, memory could not deliver the weights as fast as they are used.
const MIN_ROW_GROUP_TILES: usize = 6;
/// Threads that each have rows of their own exchange no activations. But each reads all the weights, which takes this
/// many rows to hide.
const MIN_ROWS_PER_THREAD: usize = 96;
/// Where there are several row groups, and so tasks enough to balance the threads.
const PANEL_GROUPS_PER_THREAD: usize = 3;
/// A panel group is made of pairs of panels. With [`Simd::WIDE`], a tile takes two pairs at once.
const PAIR: usize = 2;

/// The two sides of a multiplication, an input and weights, in one number format.
pub trait Operands: Sync {
    /// The most rows in a tile where [`Simd::WIDE`] does not hold.
    const NARROW_TILE_ROWS: usize = TILE_ROWS;

    /// The most rows in a tile of four panels. A taller one takes them a pair at a time.
    const MAX_ROWS_OF_FOUR_PANELS: usize = TILE_ROWS;

    /// As [`Kernel::USES_BF16`].
    const USES_BF16: bool = false;

    /// The size of one row of the input.
    fn row_bytes(&self) -> usize;

    /// Computes one tile. Advances `prefetch` once for each cache line of weights that it reads.
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        rows: [usize; ROWS],
        panels: [usize; PANELS],
        bias: [S::Lanes; PANELS],
        prefetch: &mut Prefetch,
    ) -> [[S::Lanes; PANELS]; ROWS];
}

/// Where a matrix's panels lie. It is only ever used to prefetch.
#[derive(Clone, Copy)]
pub struct PanelAddresses {
    address: usize,
    panel_bytes: usize,
    /// Of each expert. A dense layer is one expert.
    num_panels: usize,
    num_experts: usize,
}

impl PanelAddresses {
    pub fn of<T>(panels: &[T], num_experts: usize, num_panels: usize) -> Self {
        let panel_bytes = size_of_val(panels) / (num_experts * num_panels).max(1);
        Self { address: panels.as_ptr().addr(), panel_bytes, num_panels, num_experts }
    }

    #[inline(always)]
    fn panel(self, expert: usize, index: usize) -> *const u8 {
        // After the experts' last matrix comes a dense one.
        let panel = expert % self.num_experts * self.num_panels + index;
        std::ptr::without_provenance(self.address + panel * self.panel_bytes)
    }

    /// The panels of group `index`, out of `num_groups`.
    #[inline(always)]
    fn panel_group(self, index: usize, num_groups: usize) -> Range<usize> {
        let pairs = Split { items: self.num_panels.div_ceil(PAIR), parts: num_groups }.part(index);
        pairs.start * PAIR..(pairs.end * PAIR).min(self.num_panels)
    }
}

#[derive(Clone, Copy)]
pub struct LinearLayer<'a> {
    /// For each panel.
    pub bias: &'a [[f32; LANES]],
    pub weights: PanelAddresses,
    /// The matrix that will probably be used next.
    pub next_weights: PanelAddresses,
}

/// The rows of the output.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    All(usize),
    ByExpert {
        /// They follow one another.
        groups: &'a [RowGroup],
        /// Each row's input, if that is not the row of the same number.
        input_rows: Option<&'a [usize]>,
    },
}

pub struct RowGroup {
    pub expert: usize,
    pub rows: Range<usize>,
}

pub fn linear<O: Operands>(workers: &Workers, operands: O, rows: Rows, layer: LinearLayer, out: &mut Buffer) {
    let (whole_groups, input_rows) = match rows {
        Rows::All(count) => (&[RowGroup { expert: 0, rows: 0..count }][..], None),
        Rows::ByExpert { groups, input_rows } => (groups, input_rows),
    };
    let num_rows = whole_groups.last().map_or(0, |group| group.rows.end);
    let out = out.share(num_rows);
    if num_rows == 0 {
        return;
    }
    let tile_rows = if workers.instruction_set.is_wide() { TILE_ROWS } else { O::NARROW_TILE_ROWS };
    let tiles_per_group = (ROW_GROUP_BYTES / (tile_rows * operands.row_bytes())).max(MIN_ROW_GROUP_TILES);
    let rows_per_thread = num_rows.div_ceil(workers.threads()).max(MIN_ROWS_PER_THREAD);
    let tiles_per_group = tiles_per_group.min(rows_per_thread.div_ceil(tile_rows));
    let row_groups = &cut_row_groups(whole_groups, tile_rows, tiles_per_group);

    let (row_groups_per_task, groups_per_thread) = match rows {
        Rows::All(_) if row_groups.len() > 1 => (1, PANEL_GROUPS_PER_THREAD),
        Rows::All(_) => (1, panel_groups_for_few_rows(layer.weights, num_rows, workers.threads())),
        Rows::ByExpert { .. } => (row_groups.len(), 1),
    };
    let num_panel_groups = layer.weights.num_panels.div_ceil(PAIR).min(workers.threads() * groups_per_thread);
    let num_tasks = row_groups.len() / row_groups_per_task * num_panel_groups;
    let shares = workers.shares(num_tasks);
    let cuts = Cuts { tile_rows, row_groups, row_groups_per_task, num_panel_groups, shares };
    workers.run(num_tasks, &Linear { operands, layer, out, input_rows, cuts });
}

/// For each thread. Small tasks let a thread that is done early take over from a slow one. But its prefetch has not covered
/// what it takes over, so they must be large enough to be worth that.
fn panel_groups_for_few_rows(weights: PanelAddresses, num_rows: usize, threads: usize) -> usize {
    const MIN_TASK_BYTES: usize = 256 << 10;
    const MAX_TASKS_PER_THREAD: usize = 8;
    /// So many rows take about as long to multiply as the weights take to read.
    const ROWS_PER_READ: usize = 3 * TILE_ROWS;

    let bytes_per_thread = weights.num_panels * weights.panel_bytes / threads;
    (bytes_per_thread * num_rows.div_ceil(ROWS_PER_READ) / MIN_TASK_BYTES).clamp(1, MAX_TASKS_PER_THREAD)
}

/// Cuts between tiles, so that no more of them are short.
fn cut_row_groups(whole_groups: &[RowGroup], tile_rows: usize, tiles_per_group: usize) -> Vec<RowGroup> {
    let mut groups = Vec::new();
    for RowGroup { expert, rows } in whole_groups {
        let tiles = Split::at_most(rows.len(), tile_rows);
        let parts = Split::at_most(tiles.parts, tiles_per_group);
        for own_tiles in (0..parts.parts).map(|part| parts.part(part)) {
            let (start, end) = (tiles.part(own_tiles.start).start, tiles.part(own_tiles.end - 1).end);
            groups.push(RowGroup { expert: *expert, rows: rows.start + start..rows.start + end });
        }
    }
    groups
}

struct Cuts<'a> {
    tile_rows: usize,
    row_groups: &'a [RowGroup],
    row_groups_per_task: usize,
    num_panel_groups: usize,
    shares: Split,
}

struct Linear<'a, O> {
    operands: O,
    layer: LinearLayer<'a>,
    out: SharedRows<'a>,
    input_rows: Option<&'a [usize]>,
    cuts: Cuts<'a>,
}

impl<O: Operands> Kernel for Linear<'_, O> {
    const USES_BF16: bool = O::USES_BF16;

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        let LinearLayer { weights, next_weights, .. } = self.layer;
        let Cuts { row_groups, row_groups_per_task, num_panel_groups, shares, .. } = self.cuts;
        let own_groups = &row_groups[task / num_panel_groups * row_groups_per_task..][..row_groups_per_task];
        let panels = weights.panel_group(task % num_panel_groups, num_panel_groups);
        let share = shares.part(shares.part_with(task));
        for (index, group) in own_groups.iter().enumerate() {
            let afterwards = if let Some(next) = own_groups.get(index + 1) {
                weights.panel(next.expert, panels.start)
            } else if task + 1 == share.end {
                // The next task belongs to another thread. This one will most likely get the same share of the next matrix.
                let next_panels = next_weights.panel_group(share.start % num_panel_groups, num_panel_groups);
                next_weights.panel(own_groups[0].expert, next_panels.start)
            } else {
                weights.panel(own_groups[0].expert, panels.end % weights.num_panels)
            };
            self.multiply(simd, group, panels.clone(), afterwards);
        }
    }
}

impl<O: Operands> Linear<'_, O> {
    /// `afterwards` are the weights to prefetch at the end.
    #[inline(always)]
    fn multiply<S: Simd>(&self, simd: S, group: &RowGroup, all_panels: Range<usize>, afterwards: *const u8) {
        let tiles = Split::at_most(group.rows.len(), self.cuts.tile_rows);
        let panels_per_tile = if S::WIDE { 2 * PAIR } else { PAIR };
        for first in all_panels.clone().step_by(panels_per_tile) {
            let panels = first..(first + panels_per_tile).min(all_panels.end);
            let is_last = panels.end == all_panels.end;
            let ahead = if is_last { afterwards } else { self.layer.weights.panel(group.expert, panels.end) };
            // Each tile prefetches an equal share of the next panels, which keeps the load on memory even.
            let mut prefetch = Prefetch { address: ahead, step: CACHE_LINE.div_ceil(tiles.parts) };
            for tile in 0..tiles.parts {
                let rows = tiles.part(tile);
                with_tile_shape!(
                    S,
                    rows.len(),
                    if rows.len() <= O::MAX_ROWS_OF_FOUR_PANELS { panels.len() } else { PAIR },
                    self.tile(simd, group.rows.start + rows.start, group.expert, panels.clone(), &mut prefetch)
                );
            }
        }
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        first_row: usize,
        expert: usize,
        panels: Range<usize>,
        prefetch: &mut Prefetch,
    ) {
        let input_rows: [_; ROWS] =
            std::array::from_fn(|r| self.input_rows.map_or(first_row + r, |rows| rows[first_row + r]));
        for first in panels.clone().step_by(PANELS) {
            // An odd panel at the end is computed twice rather than by a kernel of its own.
            let indices: [_; PANELS] = std::array::from_fn(|p| (first + p).min(panels.end - 1));
            let stored = map_inline(indices, |panel| expert * self.layer.weights.num_panels + panel);
            let bias = map_inline(stored, |panel| simd.load(&self.layer.bias[panel]));
            let sums = self.operands.tile::<S, ROWS, PANELS>(simd, input_rows, stored, bias, prefetch);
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
