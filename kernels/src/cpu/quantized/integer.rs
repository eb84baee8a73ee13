//! Multiplies codes that are small integers by 16-bit inputs. Sums within a block are exact, so every instruction set
//! agrees.

use std::marker::PhantomData;

use super::activations::Int16Activations;
use super::weights::QuantizedWeights;
use crate::Encoding;
use crate::cpu::linear::Operands;
use crate::cpu::prefetch::Prefetch;
use crate::cpu::simd::{Int8Line, Simd};
use crate::cpu::tile::map_inline;
use crate::minifloat::from_e2m1;

/// How a lane's four bytes become unsigned integers.
pub trait Codes: Sync {
    /// Half of the weights in those bytes.
    const PAIRS: usize;
    /// An integer `i` stands for `UNIT * (i - ZERO)`, unless its group has a zero of its own.
    const ZERO: f32;
    const UNIT: f32 = 1.0;

    /// For each lane, its weights number `index` and `index + PAIRS`.
    fn pairs<S: Simd>(simd: S, line: &Int8Line, index: usize) -> S::Integers;
}

pub struct Int4Codes;
pub struct Int8Codes;
pub struct Fp4Codes;

impl Codes for Int4Codes {
    const PAIRS: usize = 4;
    const ZERO: f32 = Encoding::Int4.default_zero() as f32;

    #[inline(always)]
    fn pairs<S: Simd>(simd: S, line: &Int8Line, index: usize) -> S::Integers {
        simd.bit_fields(line, 4 * index as i32, 0xf)
    }
}

impl Codes for Int8Codes {
    const PAIRS: usize = 2;
    const ZERO: f32 = Encoding::Int8.default_zero() as f32;

    #[inline(always)]
    fn pairs<S: Simd>(simd: S, line: &Int8Line, index: usize) -> S::Integers {
        simd.bit_fields(line, 8 * index as i32, 0xff)
    }
}

/// E2M1's values are the halves from -6 to 6.
impl Codes for Fp4Codes {
    const PAIRS: usize = 4;
    const ZERO: f32 = 12.0;
    const UNIT: f32 = 0.5;

    #[inline(always)]
    fn pairs<S: Simd>(simd: S, line: &Int8Line, index: usize) -> S::Integers {
        const INTEGERS: [u8; 16] = {
            let mut integers = [0; 16];
            let mut code = 0;
            while code < 16 {
                integers[code] = (from_e2m1(code as u8) / Fp4Codes::UNIT + Fp4Codes::ZERO) as u8;
                code += 1;
            }
            integers
        };
        simd.look_up(Int4Codes::pairs(simd, line, index), INTEGERS)
    }
}

pub struct IntegerOperands<'a, C> {
    pub input: &'a Int16Activations,
    pub weights: &'a QuantizedWeights,
    pub codes: PhantomData<C>,
}

impl<C: Codes> Operands for IntegerOperands<'_, C> {
    /// On AVX2 the unpacked weights and the products need registers of their own.
    const NARROW_TILE_ROWS: usize = 4;

    fn row_bytes(&self) -> usize {
        self.weights.inputs * size_of::<i16>()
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
        let (format, block_inputs) = (self.weights.format, self.input.block_inputs);
        let (block_lines, num_lines) = (block_inputs / (2 * C::PAIRS), panels[0].lines.len());
        let group_size = format.group_size.unwrap_or(usize::MAX);

        let zero = simd.splat(0.0);
        let mut totals = [[zero; PANELS]; ROWS];
        let (mut group, mut group_end) = (0, group_size);
        let num_blocks = rows[0].1.len();
        let header_lines_per_block = (PANELS * self.weights.header_lines()).div_ceil(num_blocks);
        for block in 0..num_blocks {
            for _ in 0..header_lines_per_block {
                prefetch.advance();
            }
            if block * block_inputs == group_end {
                group += 1;
                group_end += group_size;
            }
            let (first, depth) = (block * block_lines, block_lines.min(num_lines - block * block_lines));
            let sums = dot_products::<S, C, ROWS, PANELS>(
                simd,
                map_inline(rows, |(pairs, _)| &pairs[first * C::PAIRS..][..depth * C::PAIRS]),
                map_inline(panels, |panel| &panel.lines[first..][..depth]),
                prefetch,
            );
            for p in 0..PANELS {
                let scales = panels[p].scales_of(simd, group);
                let zeros = match panels[p].zeros.get(group) {
                    Some(zeros) => simd.load(&map_inline(*zeros, f32::from)),
                    None => simd.splat(C::ZERO),
                };
                for r in 0..ROWS {
                    let block = rows[r].1[block];
                    let correction = simd.multiply_add(zeros, simd.splat(block.negated_sum), zero);
                    let sum = simd.multiply_add(simd.to_float(sums[r][p]), simd.splat(block.scale), correction);
                    totals[r][p] = simd.multiply_add(sum, scales, totals[r][p]);
                }
            }
        }
        self.weights.scale_rows(simd, totals, panel_indices, C::UNIT, bias)
    }
}

#[inline(always)]
fn dot_products<S: Simd, C: Codes, const ROWS: usize, const PANELS: usize>(
    simd: S,
    rows: [&[[i16; 2]]; ROWS],
    panels: [&[Int8Line]; PANELS],
    prefetch: &mut Prefetch,
) -> [[S::Integers; PANELS]; ROWS] {
    let depth = panels[0].len();
    assert!(rows.iter().all(|row| row.len() == depth * C::PAIRS) && panels.iter().all(|panel| panel.len() == depth));
    let mut sums = [[simd.splat_integer(0); PANELS]; ROWS];
    for line in 0..depth {
        for _ in 0..PANELS {
            prefetch.advance();
        }
        for pair in 0..C::PAIRS {
            let mut weights = [simd.splat_integer(0); PANELS];
            for p in 0..PANELS {
                // SAFETY: `line` is below `depth`, which was checked against every row and panel.
                weights[p] = C::pairs(simd, unsafe { panels[p].get_unchecked(line) }, pair);
            }
            for r in 0..ROWS {
                // SAFETY: as above.
                let inputs = unsafe { *rows[r].get_unchecked(line * C::PAIRS + pair) };
                for p in 0..PANELS {
                    sums[r][p] = simd.dot_add_pairs(weights[p], inputs, sums[r][p]);
                }
            }
        }
    }
    sums
}
