//! Linear layers with 16-bit weights and `f32` sums.

use std::marker::PhantomData;

use half::{bf16, f16};

use super::buffer::Buffer;
use super::formats::PanelFormat;
use super::linear::Operands;
use super::memory::{Arena, MappedSlice, SharedSlice};
use super::prefetch::Prefetch;
use super::simd::{Kernel, LANES, Line, Simd, bf16_index};
use super::tile::{accumulate, map_inline};
use super::workers::Workers;
use crate::{Dtype, Result};

/// 16-bit checkpoints keep their own format, so packing loses nothing. All else becomes f16, which has
/// more significant bits.
#[derive(Clone, Copy, PartialEq)]
pub enum HalfFormat {
    Bf16,
    F16,
}

pub struct HalfWeights {
    pub lines: MappedSlice<Line>,
    pub format: HalfFormat,
    inputs: usize,
}

impl HalfWeights {
    pub fn pack(workers: &Workers, arena: &mut Arena, rows: &[(Dtype, &[u8])], inputs: usize) -> Result<Self> {
        let format =
            if rows.iter().all(|(dtype, _)| *dtype == Dtype::Bf16) { HalfFormat::Bf16 } else { HalfFormat::F16 };
        let num_panels = rows.len().div_ceil(LANES);
        let mut lines = arena.take(num_panels * inputs)?;
        pack_panels(workers, rows, format, inputs, &mut lines);
        Ok(Self { lines, format, inputs })
    }

    #[inline(always)]
    fn panel(&self, index: usize) -> &[Line] {
        &self.lines[index * self.inputs..][..self.inputs]
    }

    pub fn unpack_row(&self, row: usize, out: &mut [f32]) {
        for (value, line) in out.iter_mut().zip(self.panel(row / LANES)) {
            *value = match self.format {
                HalfFormat::Bf16 => bf16::from_bits(line[bf16_index(row % LANES)]).to_f32(),
                HalfFormat::F16 => f16::from_bits(line[row % LANES]).to_f32(),
            };
        }
    }
}

pub struct HalfOperands<'a, F> {
    pub input: &'a Buffer,
    pub weights: &'a HalfWeights,
    pub format: PhantomData<F>,
}

impl<F: PanelFormat<Number = u16, Input = f32>> Operands for HalfOperands<'_, F> {
    fn row_bytes(&self) -> usize {
        self.input.width * size_of::<f32>()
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
        let rows = map_inline(rows, |row| self.input.row(row));
        let mut sums = [bias; ROWS];
        let lines = map_inline(panels, |panel| self.weights.panel(panel));
        accumulate::<S, F, ROWS, PANELS>(simd, &mut sums, rows, lines, self.weights.inputs, prefetch);
        sums
    }
}

/// Lanes for which there is no row are left as they are.
pub fn pack_panels(workers: &Workers, rows: &[(Dtype, &[u8])], format: HalfFormat, inputs: usize, lines: &mut [Line]) {
    workers.run(rows.len().div_ceil(LANES), &Pack { rows, format, inputs, lines: SharedSlice::new(lines) });
}

/// A task for each panel.
struct Pack<'a> {
    rows: &'a [(Dtype, &'a [u8])],
    format: HalfFormat,
    inputs: usize,
    lines: SharedSlice<'a, Line>,
}

impl Kernel for Pack<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, _simd: S, panel: usize) {
        // SAFETY: this task alone has this panel.
        let lines = unsafe { self.lines.part(panel * self.inputs..(panel + 1) * self.inputs) };
        for (lane, &(dtype, row)) in self.rows[panel * LANES..].iter().take(LANES).enumerate() {
            let index = if self.format == HalfFormat::Bf16 { bf16_index(lane) } else { lane };
            if self.format == HalfFormat::Bf16 || dtype == Dtype::F16 {
                for (line, bytes) in lines.iter_mut().zip(row.as_chunks().0) {
                    line[index] = u16::from_le_bytes(*bytes);
                }
            } else {
                for (line, bytes) in lines.iter_mut().zip(row.chunks_exact(dtype.size())) {
                    line[index] = f16::from_f32(dtype.decode(bytes)).to_bits();
                }
            }
        }
    }
}
