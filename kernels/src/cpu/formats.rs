//! The number formats of a panel, and of the inputs that multiply it.

use bytemuck::{Pod, cast, cast_slice_mut};

use super::simd::{Bf16Pair, FP8_FACTOR, Fp8Line, LANES, Line, Simd};

/// What one line of a panel is multiplied by.
pub trait Input: Pod + Send + Sync {
    /// How many numbers it has.
    const NUMBERS: usize;
    const IS_BF16: bool;

    fn splat<S: Simd>(self, simd: S) -> S::Lanes;
    fn multiply_add<S: Simd>(simd: S, input: S::Lanes, line: S::Lanes, sum: S::Lanes) -> S::Lanes;
    /// Fills `out`, which has room for just these numbers.
    fn narrow(simd: impl Simd, numbers: &[f32; LANES], out: &mut [Self]);
}

impl Input for f32 {
    const NUMBERS: usize = 1;
    const IS_BF16: bool = false;

    #[inline(always)]
    fn splat<S: Simd>(self, simd: S) -> S::Lanes {
        simd.splat(self)
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(simd: S, input: S::Lanes, line: S::Lanes, sum: S::Lanes) -> S::Lanes {
        simd.multiply_add(input, line, sum)
    }

    #[inline(always)]
    fn narrow(_simd: impl Simd, numbers: &[f32; LANES], out: &mut [Self]) {
        out.copy_from_slice(numbers);
    }
}

impl Input for Bf16Pair {
    const NUMBERS: usize = 2;
    const IS_BF16: bool = true;

    #[inline(always)]
    fn splat<S: Simd>(self, simd: S) -> S::Lanes {
        simd.splat(cast(self))
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(simd: S, input: S::Lanes, line: S::Lanes, sum: S::Lanes) -> S::Lanes {
        simd.dot_add_bf16(input, line, sum)
    }

    #[inline(always)]
    fn narrow(simd: impl Simd, numbers: &[f32; LANES], out: &mut [Self]) {
        cast_slice_mut(out).copy_from_slice(&simd.narrow_bf16(numbers));
    }
}

/// `numbers` are a multiple of [`LANES`].
#[inline(always)]
pub fn narrow_all<I: Input>(simd: impl Simd, numbers: &[f32], out: &mut [I]) {
    for (numbers, out) in numbers.as_chunks().0.iter().zip(out.chunks_exact_mut(LANES / I::NUMBERS)) {
        I::narrow(simd, numbers, out);
    }
}

/// The number format of a panel.
pub trait PanelFormat: Sync {
    type Number: Pod + Send + Sync;
    type Input: Input;
    /// What [`PanelFormat::widen`] gives must be multiplied by this. The caller does that once, to its sums.
    const FACTOR: f32 = 1.0;

    fn widen<S: Simd>(simd: S, line: &[Self::Number; LANES]) -> S::Lanes;
}

pub struct Bf16;
pub struct F16;
pub struct F32;
pub struct Fp8;
/// A line has the weights of two inputs, which one instruction multiplies.
pub struct Bf16Pairs;

impl PanelFormat for Bf16 {
    type Number = u16;
    type Input = f32;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, line: &Line) -> S::Lanes {
        simd.widen_bf16(line)
    }
}

impl PanelFormat for F16 {
    type Number = u16;
    type Input = f32;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, line: &Line) -> S::Lanes {
        simd.widen_f16(line)
    }
}

impl PanelFormat for F32 {
    type Number = f32;
    type Input = f32;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, line: &[f32; LANES]) -> S::Lanes {
        simd.load(line)
    }
}

impl PanelFormat for Fp8 {
    type Number = u8;
    type Input = f32;
    const FACTOR: f32 = FP8_FACTOR;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, line: &Fp8Line) -> S::Lanes {
        simd.widen_fp8(line)
    }
}

impl PanelFormat for Bf16Pairs {
    type Number = Bf16Pair;
    type Input = Bf16Pair;

    #[inline(always)]
    fn widen<S: Simd>(simd: S, line: &[Bf16Pair; LANES]) -> S::Lanes {
        simd.load(&cast(*line))
    }
}
