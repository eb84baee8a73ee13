use super::activations::{BLOCK, WEIGHT_OFFSET};
use crate::cpu::math::{largest_magnitude, round_to_byte};
use crate::cpu::memory::{Arena, Disjoint, Pages};
use crate::cpu::simd::{Kernel, LANES, QUAD, Quads, Simd};
use crate::cpu::workers::Workers;
use crate::{Dtype, Result};

/// Panels whose steps take four inputs each, padded to whole blocks.
pub struct Int8Weights {
    pub steps: Pages<Quads>,
    scales: Vec<[f32; LANES]>,
    depth: usize,
}

impl Int8Weights {
    pub fn pack(workers: &Workers, arena: &mut Arena, rows: &[(Dtype, &[u8])], inputs: usize) -> Result<Self> {
        let (num_panels, depth) = (rows.len().div_ceil(LANES), inputs.next_multiple_of(BLOCK) / QUAD);
        let (mut steps, mut scales) = (arena.take(num_panels * depth)?, vec![[0.0; LANES]; num_panels]);
        workers.run(
            num_panels,
            &Pack { rows, depth, steps: Disjoint::new(&mut steps), scales: Disjoint::new(&mut scales) },
        );
        Ok(Self { steps, scales, depth })
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[Quads] {
        &self.steps[index * self.depth..][..self.depth]
    }

    #[inline(always)]
    pub fn scales(&self, panel: usize) -> &[f32; LANES] {
        &self.scales[panel]
    }

    pub fn unpack_row(&self, row: usize, out: &mut [f32]) {
        let (panel, lane) = (row / LANES, row % LANES);
        for (value, byte) in out.iter_mut().zip(self.panel(panel).iter().flat_map(|step| step[lane])) {
            *value = (f32::from(byte) - f32::from(WEIGHT_OFFSET)) * self.scales[panel][lane];
        }
    }
}

/// A task for each panel.
struct Pack<'a> {
    rows: &'a [(Dtype, &'a [u8])],
    depth: usize,
    steps: Disjoint<'a, Quads>,
    scales: Disjoint<'a, [f32; LANES]>,
}

impl Kernel for Pack<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, _simd: S, panel: usize) {
        // SAFETY: this task alone has this panel.
        let (steps, scales) = unsafe {
            (self.steps.part(panel * self.depth..(panel + 1) * self.depth), self.scales.part(panel..panel + 1))
        };
        let (mut values, mut bytes) = (vec![0.0; self.depth * QUAD], vec![0; self.depth * QUAD]);
        for (lane, &(dtype, row)) in self.rows[panel * LANES..].iter().take(LANES).enumerate() {
            dtype.decode_all(row, &mut values);
            let largest = largest_magnitude(&values);
            let factor = 127.0 / largest.max(1e-30);
            scales[0][lane] = largest / 127.0;
            for (byte, value) in bytes.iter_mut().zip(&values) {
                *byte = WEIGHT_OFFSET.wrapping_add_signed(round_to_byte(value * factor));
            }
            for (step, quad) in steps.iter_mut().zip(bytes.as_chunks().0) {
                step[lane] = *quad;
            }
        }
    }
}
