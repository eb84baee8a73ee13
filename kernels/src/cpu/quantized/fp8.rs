//! Multiplies FP8 weights by `f32` inputs.

use bytemuck::cast_slice;

use super::weights::QuantizedWeights;
use crate::cpu::buffer::Buffer;
use crate::cpu::formats::{Fp8, PanelFormat};
use crate::cpu::linear::Operands;
use crate::cpu::prefetch::Prefetch;
use crate::cpu::simd::{Fp8Line, Simd};
use crate::cpu::tile::{accumulate, map_inline};

pub struct Fp8Operands<'a> {
    pub input: &'a Buffer,
    pub weights: &'a QuantizedWeights,
}

impl Operands for Fp8Operands<'_> {
    fn row_bytes(&self) -> usize {
        self.input.width * size_of::<f32>()
    }

    #[inline(always)]
    fn tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        rows: [usize; ROWS],
        panel_indices: [usize; PANELS],
        bias: [S::Lanes; PANELS],
        prefetch: &mut Prefetch,
    ) -> [[S::Lanes; PANELS]; ROWS] {
        let rows = map_inline(rows, |row| self.input.row(row));
        let panels = map_inline(panel_indices, |index| self.weights.panel(index));
        let lines: [&[Fp8Line]; PANELS] = map_inline(panels, |panel| cast_slice(panel.lines));
        let inputs = self.weights.inputs;
        let group_size = self.weights.format.group_size.unwrap_or(inputs);

        for _ in 0..PANELS * self.weights.header_lines() {
            prefetch.advance();
        }
        let mut totals = [[simd.splat(0.0); PANELS]; ROWS];
        for (group, start) in (0..inputs).step_by(group_size).enumerate() {
            let mut sums = [[simd.splat(0.0); PANELS]; ROWS];
            let (rows, lines) = (map_inline(rows, |row| &row[start..]), map_inline(lines, |lines| &lines[start..]));
            accumulate::<S, Fp8, ROWS, PANELS>(simd, &mut sums, rows, lines, group_size.min(inputs - start), prefetch);
            for p in 0..PANELS {
                let scales = panels[p].scales_of(simd, group);
                for r in 0..ROWS {
                    totals[r][p] = simd.multiply_add(sums[r][p], scales, totals[r][p]);
                }
            }
        }
        self.weights.scale_rows(simd, totals, panel_indices, Fp8::FACTOR, bias)
    }
}
