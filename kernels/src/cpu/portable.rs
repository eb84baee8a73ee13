use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::simd::{FP8_IN_F16, Fp8Line, Int8Line, LANES, Line, QUAD, Simd, bf16_index};

/// Plain arrays, vectorised as far as the compiler's baseline for the target allows.
#[derive(Clone, Copy)]
pub struct Portable;

impl Simd for Portable {
    type Lanes = [f32; LANES];
    type Integers = [i32; LANES];

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Lanes {
        [value; LANES]
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::Lanes {
        *values
    }

    #[inline(always)]
    fn store(self, lanes: Self::Lanes) -> [f32; LANES] {
        lanes
    }

    #[inline(always)]
    fn multiply_add(self, a: Self::Lanes, b: Self::Lanes, sum: Self::Lanes) -> Self::Lanes {
        from_fn(|lane| self.fma(a[lane], b[lane], sum[lane]))
    }

    #[inline(always)]
    fn fma(self, a: f32, b: f32, sum: f32) -> f32 {
        // Without the instruction, `mul_add` is a slow library call.
        if cfg!(target_arch = "aarch64") { a.mul_add(b, sum) } else { a * b + sum }
    }

    #[inline(always)]
    fn widen_bf16(self, line: &Line) -> Self::Lanes {
        from_fn(|lane| f32::from_bits(u32::from(line[bf16_index(lane)]) << 16))
    }

    #[inline(always)]
    fn widen_f16(self, line: &Line) -> Self::Lanes {
        line.map(|bits| f16::from_bits(bits).to_f32())
    }

    #[inline(always)]
    fn narrow_f16(self, values: &[f32; LANES]) -> Line {
        values.map(|value| f16::from_f32(value).to_bits())
    }

    #[inline(always)]
    fn widen_fp8(self, line: &Fp8Line) -> Self::Lanes {
        self.widen_f16(&line.map(|code| (i16::from(code as i8) << 7 & FP8_IN_F16) as u16))
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> Self::Integers {
        [value; LANES]
    }

    #[inline(always)]
    fn load_bytes(self, line: &Int8Line) -> Self::Integers {
        cast(*line)
    }

    #[inline(always)]
    fn dot_add(self, weights: Self::Integers, inputs: [i8; QUAD], sums: Self::Integers) -> Self::Integers {
        let weights: Int8Line = cast(weights);
        from_fn(|lane| sums[lane] + (0..QUAD).map(|k| i32::from(weights[lane][k]) * i32::from(inputs[k])).sum::<i32>())
    }

    #[inline(always)]
    fn bit_fields(self, line: &Int8Line, shift: i32, mask: i16) -> Self::Integers {
        let halves: [u16; 2 * LANES] = cast(*line);
        cast(halves.map(|half| half >> shift & mask as u16))
    }

    #[inline(always)]
    fn look_up(self, indices: Self::Integers, table: [u8; 16]) -> Self::Integers {
        let indices: [u16; 2 * LANES] = cast(indices);
        cast(indices.map(|index| u16::from(table[usize::from(index % 16)])))
    }

    #[inline(always)]
    fn dot_add_pairs(self, pairs: Self::Integers, inputs: [i16; 2], sums: Self::Integers) -> Self::Integers {
        let pairs: [[i16; 2]; LANES] = cast(pairs);
        from_fn(|lane| sums[lane] + (0..2).map(|k| i32::from(pairs[lane][k]) * i32::from(inputs[k])).sum::<i32>())
    }

    #[inline(always)]
    fn look_up_bytes(self, indices: Self::Integers, table: [u8; 16]) -> Self::Integers {
        let indices: [u8; QUAD * LANES] = cast(indices);
        cast(indices.map(|index| table[usize::from(index % 16)]))
    }

    #[inline(always)]
    fn to_float(self, integers: Self::Integers) -> Self::Lanes {
        integers.map(|integer| integer as f32)
    }
}
