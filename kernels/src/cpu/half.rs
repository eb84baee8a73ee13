//! Linear layers with 16-bit weights and `f32` sums.

use std::marker::PhantomData;

use half::{bf16, f16};

use super::buffer::Buffer;
use super::linear::Product;
use super::memory::{Arena, Disjoint, Pages};
use super::simd::{Kernel, LANES, Line, Simd, bf16_place};
use super::tile::{Format, Prefetch, accumulate};
use super::workers::Workers;
use crate::{Dtype, Result};

/// 16-bit checkpoints keep their own format, so packing loses nothing. All else becomes f16, the finer of the two.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Bf16,
    F16,
}

pub struct HalfWeights {
    pub lines: Pages<Line>,
    pub encoding: Encoding,
    inputs: usize,
}

impl HalfWeights {
    pub fn pack(workers: &Workers, arena: &mut Arena, rows: &[(Dtype, &[u8])], inputs: usize) -> Result<Self> {
        let encoding = if rows.iter().all(|(dtype, _)| *dtype == Dtype::Bf16) { Encoding::Bf16 } else { Encoding::F16 };
        let num_panels = rows.len().div_ceil(LANES);
        let mut lines = arena.take(num_panels * inputs)?;
        workers.run(num_panels, &Pack { rows, encoding, inputs, lines: Disjoint::new(&mut lines) });
        Ok(Self { lines, encoding, inputs })
    }

    #[inline(always)]
    fn panel(&self, index: usize) -> &[Line] {
        &self.lines[index * self.inputs..][..self.inputs]
    }

    pub fn unpack_row(&self, row: usize, out: &mut [f32]) {
        for (value, line) in out.iter_mut().zip(self.panel(row / LANES)) {
            *value = match self.encoding {
                Encoding::Bf16 => bf16::from_bits(line[bf16_place(row % LANES)]).to_f32(),
                Encoding::F16 => f16::from_bits(line[row % LANES]).to_f32(),
            };
        }
    }
}

pub struct HalfProduct<'a, F> {
    pub input: &'a Buffer,
    pub weights: &'a HalfWeights,
    pub format: PhantomData<F>,
}

impl<F: Format> Product for HalfProduct<'_, F> {
    fn row_bytes(&self) -> usize {
        self.input.width * size_of::<f32>()
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        first_row: usize,
        panels: [usize; PANELS],
        bias: [S::Lanes; PANELS],
        prefetch: &mut Prefetch,
    ) -> [[S::Lanes; PANELS]; ROWS] {
        let (rows, mut sums) = (std::array::from_fn(|r| self.input.row(first_row + r)), [bias; ROWS]);
        let lines = panels.map(|panel| self.weights.panel(panel));
        accumulate::<S, F, ROWS, PANELS>(simd, &mut sums, rows, lines, self.weights.inputs, prefetch);
        sums
    }
}

/// A task for each panel.
struct Pack<'a> {
    rows: &'a [(Dtype, &'a [u8])],
    encoding: Encoding,
    inputs: usize,
    lines: Disjoint<'a, Line>,
}

impl Kernel for Pack<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, _simd: S, panel: usize) {
        // SAFETY: this task alone has this panel.
        let lines = unsafe { self.lines.part(panel * self.inputs..(panel + 1) * self.inputs) };
        for (lane, &(dtype, row)) in self.rows[panel * LANES..].iter().take(LANES).enumerate() {
            let place = if self.encoding == Encoding::Bf16 { bf16_place(lane) } else { lane };
            if self.encoding == Encoding::Bf16 || dtype == Dtype::F16 {
                for (line, bytes) in lines.iter_mut().zip(row.as_chunks().0) {
                    line[place] = u16::from_le_bytes(*bytes);
                }
            } else {
                for (line, bytes) in lines.iter_mut().zip(row.chunks_exact(dtype.size())) {
                    line[place] = f16::from_f32(dtype.decode(bytes)).to_bits();
                }
            }
        }
    }
}
