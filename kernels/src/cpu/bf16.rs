//! Linear layers whose weights and inputs are both in bf16, with `f32` sums. One instruction does two products a lane.

use half::bf16;

use super::buffer::Buffer;
use super::formats::{Bf16Pairs, narrow_all};
use super::linear::Operands;
use super::memory::{Arena, MappedSlice, SharedSlice};
use super::prefetch::Prefetch;
use super::simd::{Bf16Pair, Kernel, LANES, Simd};
use super::split::Split;
use super::tile::{accumulate, map_inline, set_lane};
use super::workers::Workers;
use crate::{Dtype, Result};

type PairLine = [Bf16Pair; LANES];

/// An odd number of inputs is padded with a zero.
pub struct Bf16Weights {
    pub lines: MappedSlice<PairLine>,
    lines_per_panel: usize,
}

impl Bf16Weights {
    pub fn pack(workers: &Workers, arena: &mut Arena, rows: &[(Dtype, &[u8])], inputs: usize) -> Result<Self> {
        let (num_panels, lines_per_panel) = (rows.len().div_ceil(LANES), inputs.div_ceil(2));
        let mut lines = arena.take(num_panels * lines_per_panel)?;
        workers.run(num_panels, &Pack { rows, lines_per_panel, lines: SharedSlice::new(&mut lines) });
        Ok(Self { lines, lines_per_panel })
    }

    #[inline(always)]
    fn panel(&self, index: usize) -> &[PairLine] {
        &self.lines[index * self.lines_per_panel..][..self.lines_per_panel]
    }

    pub fn unpack_row(&self, row: usize, out: &mut [f32]) {
        for (value, bits) in out.iter_mut().zip(self.panel(row / LANES).iter().flat_map(|line| line[row % LANES])) {
            *value = bf16::from_bits(bits).to_f32();
        }
    }
}

/// A task for each panel.
struct Pack<'a> {
    rows: &'a [(Dtype, &'a [u8])],
    lines_per_panel: usize,
    lines: SharedSlice<'a, PairLine>,
}

impl Kernel for Pack<'_> {
    const USES_BF16: bool = true;

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, panel: usize) {
        // SAFETY: this task alone has this panel.
        let lines = unsafe { self.lines.part(panel * self.lines_per_panel..(panel + 1) * self.lines_per_panel) };
        let mut values = vec![0.0; (2 * lines.len()).next_multiple_of(LANES)];
        let mut pairs = vec![Bf16Pair::default(); values.len() / 2];
        for (lane, &(dtype, row)) in self.rows[panel * LANES..].iter().take(LANES).enumerate() {
            dtype.decode_all(row, &mut values);
            narrow_all(simd, &values, &mut pairs);
            set_lane(lines, lane, pairs.iter().copied());
        }
    }
}

/// The input of one linear layer.
#[derive(Default)]
pub struct Bf16Activations {
    pairs: Vec<Bf16Pair>,
    stride: usize,
}

impl Bf16Activations {
    pub fn narrow(&mut self, workers: &Workers, input: &Buffer) {
        // An odd number of cache lines, as in a `Buffer`.
        self.stride = (input.width.div_ceil(2 * LANES) | 1) * LANES;
        self.pairs.resize(self.pairs.len().max(input.rows * self.stride), Bf16Pair::default());
        let rows = Split::rows(input.rows);
        workers.run(rows.parts, &Narrow { input, rows, stride: self.stride, out: SharedSlice::new(&mut self.pairs) });
    }
}

struct Narrow<'a> {
    input: &'a Buffer,
    rows: Split,
    stride: usize,
    out: SharedSlice<'a, Bf16Pair>,
}

impl Kernel for Narrow<'_> {
    const USES_BF16: bool = true;

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, task: usize) {
        for row in self.rows.part(task) {
            // SAFETY: this task alone has this row.
            let out = unsafe { self.out.part(row * self.stride..(row + 1) * self.stride) };
            let (whole, rest) = self.input.row(row).as_chunks::<LANES>();
            narrow_all(simd, whole.as_flattened(), out);
            if !rest.is_empty() {
                let mut padded = [0.0; LANES];
                padded[..rest.len()].copy_from_slice(rest);
                narrow_all(simd, &padded, &mut out[whole.len() * LANES / 2..]);
            }
        }
    }
}

pub struct Bf16Operands<'a> {
    pub input: &'a Bf16Activations,
    pub weights: &'a Bf16Weights,
}

impl Operands for Bf16Operands<'_> {
    const USES_BF16: bool = true;

    fn row_bytes(&self) -> usize {
        self.input.stride * size_of::<Bf16Pair>()
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        rows: [usize; ROWS],
        panels: [usize; PANELS],
        bias: [S::Lanes; PANELS],
        prefetch: &mut Prefetch,
    ) -> [[S::Lanes; PANELS]; ROWS] {
        let rows = map_inline(rows, |row| &self.input.pairs[row * self.input.stride..]);
        let lines = map_inline(panels, |panel| self.weights.panel(panel));
        let mut sums = [bias; ROWS];
        accumulate::<S, Bf16Pairs, ROWS, PANELS>(simd, &mut sums, rows, lines, self.weights.lines_per_panel, prefetch);
        sums
    }
}
