//! Weights in 8 bits, with a scale for each output.

use super::{BLOCK_INPUTS, IntegerWeights, QUADS_PER_BLOCK, WEIGHT_OFFSET};
use crate::cpu::math::{largest_magnitude, round_to_byte};
use crate::cpu::memory::{Arena, MappedSlice, SharedSlice};
use crate::cpu::simd::{Int8Line, Kernel, LANES, QUAD, Simd};
use crate::cpu::tile::set_lane;
use crate::cpu::workers::Workers;
use crate::{Dtype, Result};

/// Panels whose lines take four inputs each, padded to whole blocks.
pub struct Int8Weights {
    pub lines: MappedSlice<Int8Line>,
    scales: Vec<[f32; LANES]>,
    lines_per_panel: usize,
}

impl Int8Weights {
    pub fn pack(workers: &Workers, arena: &mut Arena, rows: &[(Dtype, &[u8])], inputs: usize) -> Result<Self> {
        let num_panels = rows.len().div_ceil(LANES);
        let lines_per_panel = inputs.next_multiple_of(BLOCK_INPUTS) / QUAD;
        let mut lines = arena.take(num_panels * lines_per_panel)?;
        let mut scales = vec![[0.0; LANES]; num_panels];
        workers.run(
            num_panels,
            &Pack { rows, lines_per_panel, lines: SharedSlice::new(&mut lines), scales: SharedSlice::new(&mut scales) },
        );
        Ok(Self { lines, scales, lines_per_panel })
    }

    /// Takes panels that are in this form already.
    pub fn new(lines: MappedSlice<Int8Line>, scales: Vec<[f32; LANES]>) -> Self {
        Self { lines_per_panel: lines.len() / scales.len(), lines, scales }
    }

    pub fn unpack_row(&self, row: usize, out: &mut [f32]) {
        let (panel, lane) = (row / LANES, row % LANES);
        for (value, byte) in out.iter_mut().zip(self.panel(panel).as_flattened().iter().flat_map(|line| line[lane])) {
            *value = (f32::from(byte) - f32::from(WEIGHT_OFFSET)) * self.scales[panel][lane];
        }
    }
}

impl IntegerWeights for Int8Weights {
    type Block = [Int8Line; QUADS_PER_BLOCK];

    #[inline(always)]
    fn panel(&self, index: usize) -> &[Self::Block] {
        self.lines[index * self.lines_per_panel..][..self.lines_per_panel].as_chunks().0
    }

    #[inline(always)]
    fn row_scales(&self, panel: usize) -> &[f32; LANES] {
        &self.scales[panel]
    }

    #[inline(always)]
    fn bytes<S: Simd>(simd: S, block: &Self::Block, quad: usize) -> S::Integers {
        simd.load_bytes(&block[quad])
    }

    #[inline(always)]
    fn scale<S: Simd>(_simd: S, _block: &Self::Block, sums: S::Lanes) -> S::Lanes {
        sums
    }
}

/// A task for each panel.
struct Pack<'a> {
    rows: &'a [(Dtype, &'a [u8])],
    lines_per_panel: usize,
    lines: SharedSlice<'a, Int8Line>,
    scales: SharedSlice<'a, [f32; LANES]>,
}

impl Kernel for Pack<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, _simd: S, panel: usize) {
        // SAFETY: this task alone has this panel.
        let (lines, scales) = unsafe {
            (
                self.lines.part(panel * self.lines_per_panel..(panel + 1) * self.lines_per_panel),
                self.scales.part(panel..panel + 1),
            )
        };
        let mut values = vec![0.0; self.lines_per_panel * QUAD];
        let mut bytes = vec![0; self.lines_per_panel * QUAD];
        for (lane, &(dtype, row)) in self.rows[panel * LANES..].iter().take(LANES).enumerate() {
            dtype.decode_all(row, &mut values);
            let largest = largest_magnitude(&values);
            let factor = 127.0 / largest.max(1e-30);
            scales[0][lane] = largest / 127.0;
            for (byte, value) in bytes.iter_mut().zip(&values) {
                *byte = WEIGHT_OFFSET.wrapping_add_signed(round_to_byte(value * factor));
            }
            set_lane(lines, lane, bytes.as_chunks().0.iter().copied());
        }
    }
}
