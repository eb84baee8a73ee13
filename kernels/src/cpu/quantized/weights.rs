//! Quantized weights in panels.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::cpu::math::largest_magnitude;
use crate::cpu::memory::{Arena, MappedSlice, SharedSlice};
use crate::cpu::prefetch::prefetch_line;
use crate::cpu::simd::{Fp8Line, Int8Line, Kernel, LANES, Line, QUAD, Simd};
use crate::cpu::tile::set_lane;
use crate::cpu::workers::Workers;
use crate::quantized::{QuantizedRow, QuantizedStack};
use crate::{Encoding, QuantizedFormat, Result};

/// A row's largest group scale is stored as this, up to twice this, which leaves most of f16's range for smaller ones.
const LARGEST_STORED_SCALE: f32 = 16_384.0;
const F32_EXPONENT: u32 = 0x7f80_0000;

pub struct QuantizedWeights {
    pub format: QuantizedFormat,
    pub inputs: usize,
    layout: PanelLayout,
    pub lines: MappedSlice<Int8Line>,
    /// For each panel.
    pub row_scales: Vec<[f32; LANES]>,
    pub input_orders: Option<Vec<u16>>,
}

/// A panel begins with a header of its groups' scales and then their zeros, so that one stream of prefetches fetches all.
#[derive(Clone, Copy)]
struct PanelLayout {
    num_groups: usize,
    num_zeros: usize,
    header_lines: usize,
    num_lines: usize,
}

impl PanelLayout {
    fn new(format: QuantizedFormat, inputs: usize) -> Self {
        let num_groups = format.num_groups(inputs);
        let num_zeros = if format.has_zeros { num_groups } else { 0 };
        let header_lines = (num_groups * size_of::<Line>() + num_zeros * LANES).div_ceil(size_of::<Int8Line>());
        Self { num_groups, num_zeros, header_lines, num_lines: header_lines + format.row_bytes(inputs) / QUAD }
    }
}

/// A list that the format does not have is empty.
#[derive(Clone, Copy)]
pub struct Panel<'a> {
    /// Each has four bytes of each output's codes. In FP8 it is four [`Fp8Line`]s instead.
    pub lines: &'a [Int8Line],
    /// In f16.
    group_scales: &'a [Line],
    pub zeros: &'a [[u8; LANES]],
}

impl Panel<'_> {
    #[inline(always)]
    pub fn scales_of<S: Simd>(self, simd: S, group: usize) -> S::Lanes {
        match self.group_scales.get(group) {
            Some(scales) => simd.widen_f16(scales),
            None => simd.splat(1.0),
        }
    }
}

impl QuantizedWeights {
    /// `stack` has whole panels of rows.
    pub fn pack(workers: &Workers, arena: &mut Arena, stack: QuantizedStack) -> Result<Self> {
        let QuantizedStack { format, inputs, rows, input_orders, .. } = stack;
        let num_panels = rows.len() / LANES;
        let layout = PanelLayout::new(format, inputs);
        let mut lines = arena.take(num_panels * layout.num_lines)?;
        let mut row_scales = vec![[0.0; LANES]; num_panels];
        let pack = Pack {
            encoding: format.encoding,
            layout,
            rows: &rows,
            lines: SharedSlice::new(&mut lines),
            row_scales: SharedSlice::new(&mut row_scales),
        };
        workers.run(num_panels, &pack);
        Ok(Self { format, inputs, layout, lines, row_scales, input_orders })
    }

    /// Also starts to fetch its row scales, which end the tile.
    #[inline(always)]
    pub fn panel(&self, index: usize) -> Panel<'_> {
        prefetch_line(self.row_scales[index].as_ptr().cast());
        let PanelLayout { num_groups, num_zeros, header_lines, num_lines } = self.layout;
        let (header, lines) = self.lines[index * num_lines..][..num_lines].split_at(header_lines);
        let (group_scales, rest) = cast_slice::<_, Line>(header).split_at(num_groups);
        Panel { lines, group_scales, zeros: &cast_slice(rest)[..num_zeros] }
    }

    /// A tile advances its prefetch by this many lines for each panel, besides those of the codes.
    #[inline(always)]
    pub fn header_lines(&self) -> usize {
        self.layout.header_lines
    }

    /// Ends a tile: `totals * factor * row_scale + bias`.
    #[inline(always)]
    pub fn scale_rows<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        mut totals: [[S::Lanes; PANELS]; ROWS],
        panels: [usize; PANELS],
        factor: f32,
        bias: [S::Lanes; PANELS],
    ) -> [[S::Lanes; PANELS]; ROWS] {
        for p in 0..PANELS {
            let scales = simd.multiply_add(simd.load(&self.row_scales[panels[p]]), simd.splat(factor), simd.splat(0.0));
            for row in &mut totals {
                row[p] = simd.multiply_add(row[p], scales, bias[p]);
            }
        }
        totals
    }
}

/// A task for each panel.
struct Pack<'a> {
    encoding: Encoding,
    layout: PanelLayout,
    rows: &'a [QuantizedRow<'a>],
    lines: SharedSlice<'a, Int8Line>,
    row_scales: SharedSlice<'a, [f32; LANES]>,
}

impl Kernel for Pack<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, panel: usize) {
        let PanelLayout { num_groups, header_lines, num_lines, .. } = self.layout;
        // SAFETY: this task alone has this panel.
        let (all_lines, row_scales) = unsafe {
            (
                self.lines.part(panel * num_lines..(panel + 1) * num_lines),
                &mut self.row_scales.part(panel..panel + 1)[0],
            )
        };
        let (header, lines) = all_lines.split_at_mut(header_lines);
        let (group_scales, rest) = cast_slice_mut::<_, Line>(header).split_at_mut(num_groups);
        let zeros: &mut [[u8; LANES]] = cast_slice_mut(rest);
        let mut scales = vec![[0.0; LANES]; group_scales.len()];
        for (lane, row) in self.rows[panel * LANES..][..LANES].iter().enumerate() {
            if self.encoding == Encoding::Fp8 {
                set_lane::<u8>(cast_slice_mut::<Int8Line, Fp8Line>(lines), lane, row.codes.iter().copied());
            } else {
                set_lane(lines, lane, row.codes.as_chunks().0.iter().copied());
            }
            set_lane(zeros, lane, row.zeros.iter().copied());
            let unit = unit_of(row.group_scales);
            set_lane(&mut scales, lane, row.group_scales.iter().map(|scale| scale / unit));
            row_scales[lane] = row.scale * unit;
        }
        for (line, scales) in group_scales.iter_mut().zip(&scales) {
            *line = simd.narrow_f16(scales);
        }
    }
}

/// What to divide a row's group scales by. It is a power of two, so those that came in 16 bits or fewer lose nothing.
#[inline(always)]
fn unit_of(group_scales: &[f32]) -> f32 {
    let unit = f32::from_bits(largest_magnitude(group_scales).to_bits() & F32_EXPONENT) / LARGEST_STORED_SCALE;
    if unit.is_normal() { unit } else { 1.0 }
}
