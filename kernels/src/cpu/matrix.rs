//! Weights, packed into panels.

use half::{bf16, f16};

use super::memory::{Arena, Disjoint, Pages};
use super::simd::{Kernel, LANES, Line, Simd, bf16_place};
use super::workers::Workers;
use crate::{Dtype, HostMatrix, Result};

/// 16-bit checkpoints keep their own format, so packing loses nothing. All else becomes f16, the finer of the two.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Bf16,
    F16,
}

pub struct Matrix {
    lines: Pages<Line>,
    bias: Option<Vec<[f32; LANES]>>,
    pub encoding: Encoding,
    pub inputs: usize,
    pub outputs: usize,
}

impl Matrix {
    pub fn pack(workers: &Workers, arena: &mut Arena, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Self> {
        let inputs = parts[0].columns;
        assert!(parts.iter().all(|part| part.columns == inputs));
        let rows: Vec<_> = parts.iter().flat_map(|part| part.rows().map(|row| (part.dtype, row))).collect();
        let encoding = if parts.iter().all(|part| part.dtype == Dtype::Bf16) { Encoding::Bf16 } else { Encoding::F16 };
        let num_panels = rows.len().div_ceil(LANES);
        let mut lines = arena.take(num_panels * inputs)?;
        workers.run(num_panels, &Pack { rows: &rows, encoding, inputs, lines: Disjoint::new(&mut lines) });

        let pad = |panel: &[f32]| std::array::from_fn(|lane| panel.get(lane).copied().unwrap_or(0.0));
        let bias = bias.map(|bias| bias.chunks(LANES).map(pad).collect());
        Ok(Self { lines, bias, encoding, inputs, outputs: rows.len() })
    }

    #[inline(always)]
    pub fn num_panels(&self) -> usize {
        self.outputs.div_ceil(LANES)
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[Line] {
        &self.lines[index * self.inputs..][..self.inputs]
    }

    #[inline(always)]
    pub fn bias(&self, panel: usize) -> &[f32; LANES] {
        self.bias.as_ref().map_or(&[0.0; LANES], |bias| &bias[panel])
    }

    pub fn unpack_row(&self, row: usize, out: &mut [f32]) {
        assert!(row < self.outputs && out.len() == self.inputs);
        for (value, line) in out.iter_mut().zip(self.panel(row / LANES)) {
            *value = match self.encoding {
                Encoding::Bf16 => bf16::from_bits(line[bf16_place(row % LANES)]).to_f32(),
                Encoding::F16 => f16::from_bits(line[row % LANES]).to_f32(),
            };
        }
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
