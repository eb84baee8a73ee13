//! The few vector instructions that the kernels need beyond what the compiler finds by itself.

use half::bf16;

/// Numbers in a [`Line`], and so outputs in a panel.
pub const LANES: usize = 16;

/// One input's weights in a panel: a 16-bit number for each of its outputs.
pub type Line = [u16; LANES];

/// A [`Line`] in E4M3.
pub type Fp8Line = [u8; LANES];

/// Two neighbouring inputs in bf16, or their weights.
pub type Bf16Pair = [u16; 2];

/// The products that one lane of an 8-bit dot-product instruction adds up.
pub const QUAD: usize = 4;

/// A line of an 8-bit panel: for each of its outputs, the weights of [`QUAD`] inputs.
pub type Int8Line = [[u8; QUAD]; LANES];

/// E4M3 is widened by moving its bits into an f16, whose exponent's bias is 8 more.
pub const FP8_FACTOR: f32 = 256.0;
/// Clears the copy of the sign that extending a code to 16 bits and shifting it by 7 leaves in the exponent.
pub const FP8_IN_F16: i16 = !0x4000;

/// A value of this type proves that the processor has its instructions.
pub trait Simd: Copy {
    /// [`LANES`] numbers in registers.
    type Lanes: Copy;
    /// [`LANES`] `i32`s in registers.
    type Integers: Copy;
    /// Whether there are 32 registers that each hold all [`LANES`], as in AVX-512. A tile of any height can then span
    /// four panels.
    const WIDE: bool = false;
    /// Whether [`Simd::dot_add`] takes its weights as signed bytes, and not as unsigned ones.
    const HAS_SIGNED_WEIGHTS: bool = false;

    fn splat(self, value: f32) -> Self::Lanes;
    fn load(self, values: &[f32; LANES]) -> Self::Lanes;
    fn store(self, lanes: Self::Lanes) -> [f32; LANES];
    /// `a * b + sum`.
    fn multiply_add(self, a: Self::Lanes, b: Self::Lanes, sum: Self::Lanes) -> Self::Lanes;
    /// The scalar form, rounded in the same way.
    fn fma(self, a: f32, b: f32, sum: f32) -> f32;
    /// Reads a line laid out by [`bf16_index`].
    fn widen_bf16(self, line: &Line) -> Self::Lanes;
    fn widen_f16(self, line: &Line) -> Self::Lanes;
    fn narrow_f16(self, values: &[f32; LANES]) -> Line;
    /// In the order of the lanes.
    #[inline(always)]
    fn narrow_bf16(self, values: &[f32; LANES]) -> Line {
        emulate_narrow_bf16(values)
    }
    /// Each lane of `a` and `b` has the bits of a [`Bf16Pair`]. Adds both of its products to `sum`.
    #[inline(always)]
    fn dot_add_bf16(self, a: Self::Lanes, b: Self::Lanes, sum: Self::Lanes) -> Self::Lanes {
        emulate_dot_add_bf16(self, a, b, sum)
    }
    /// Gives each number over [`FP8_FACTOR`].
    fn widen_fp8(self, line: &Fp8Line) -> Self::Lanes;
    fn splat_integer(self, value: i32) -> Self::Integers;
    fn load_bytes(self, line: &Int8Line) -> Self::Integers;
    /// Subtracts `offset` from each byte, if [`Simd::HAS_SIGNED_WEIGHTS`].
    #[inline(always)]
    fn without_offset(self, weights: Self::Integers, _offset: u8) -> Self::Integers {
        weights
    }
    /// Adds each lane's four products to its sum. `inputs[0] + inputs[1]` and
    /// `inputs[2] + inputs[3]` must each be within ±128.
    fn dot_add(self, weights: Self::Integers, inputs: [i8; QUAD], sums: Self::Integers) -> Self::Integers;
    /// Takes each lane of `line` as two 16-bit halves, and gives `half >> shift & mask` for each.
    fn bit_fields(self, line: &Int8Line, shift: i32, mask: i16) -> Self::Integers;
    /// Replaces each 16-bit half, which is below 16, by that entry of `table`.
    fn look_up(self, indices: Self::Integers, table: [u8; 16]) -> Self::Integers;
    /// The same for each byte.
    fn look_up_bytes(self, indices: Self::Integers, table: [u8; 16]) -> Self::Integers;
    /// Adds the products of each lane's 16-bit halves with `inputs` to its sum.
    fn dot_add_pairs(self, pairs: Self::Integers, inputs: [i16; 2], sums: Self::Integers) -> Self::Integers;
    fn to_float(self, integers: Self::Integers) -> Self::Lanes;
}

#[inline(always)]
pub fn emulate_narrow_bf16(values: &[f32; LANES]) -> Line {
    values.map(|value| bf16::from_f32(value).to_bits())
}

/// In the instruction's order, so that tests of the bf16 kernels mean the same on any processor.
#[inline(always)]
pub fn emulate_dot_add_bf16<S: Simd>(simd: S, a: S::Lanes, b: S::Lanes, sum: S::Lanes) -> S::Lanes {
    let (a, b, mut sum) = (simd.store(a), simd.store(b), simd.store(sum));
    for lane in 0..LANES {
        let (a, b) = (a[lane].to_bits(), b[lane].to_bits());
        sum[lane] = simd.fma(f32::from_bits(a & 0xffff_0000), f32::from_bits(b & 0xffff_0000), sum[lane]);
        sum[lane] = simd.fma(f32::from_bits(a << 16), f32::from_bits(b << 16), sum[lane]);
    }
    simd.load(&sum)
}

/// Runs intrinsics that read no memory, on the proof that a [`Simd`] of their instruction set exists.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($body:expr) => {
        // SAFETY: `self` exists only where `detect` found the instructions.
        unsafe { $body }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) use intrinsics;

/// The index of `lane` in a bf16 line. Lanes `i` and `i + 8` share a 32-bit word, so one shift and one mask widen all.
pub const fn bf16_index(lane: usize) -> usize {
    lane % 8 * 2 + lane / 8
}

/// Work that is cut into numbered tasks. `run` and all that it calls must be `#[inline(always)]`, or they would be
/// compiled without the vector instructions.
pub trait Kernel: Sync {
    /// Only such a kernel is compiled once more, for the processors that have the bf16 instructions.
    const USES_BF16: bool = false;

    fn run<S: Simd>(&self, simd: S, task: usize);
}
