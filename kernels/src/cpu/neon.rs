use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;

use super::simd::{FP8_IN_F16, Fp8Line, Int8Line, Kernel, LANES, Line, QUAD, Simd, intrinsics};
use super::tile::map_inline;

/// NEON with dot products, as in every Neoverse core. Only [`Neon::detect`] makes one.
#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    pub fn run(self, kernel: &impl Kernel, task: usize) {
        #[target_feature(enable = "dotprod")]
        fn with_features(simd: Neon, kernel: &impl Kernel, task: usize) {
            kernel.run(simd, task);
        }
        intrinsics!(with_features(self, kernel, task));
    }
}

/// `vdotq_s32`, which is not stable yet.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sums
}

impl Simd for Neon {
    type Lanes = [float32x4_t; 4];
    type Integers = [int32x4_t; 4];
    const HAS_SIGNED_WEIGHTS: bool = true;

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Lanes {
        intrinsics!([vdupq_n_f32(value); 4])
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::Lanes {
        cast(*values)
    }

    #[inline(always)]
    fn store(self, lanes: Self::Lanes) -> [f32; LANES] {
        cast(lanes)
    }

    #[inline(always)]
    fn multiply_add(self, a: Self::Lanes, b: Self::Lanes, sum: Self::Lanes) -> Self::Lanes {
        map_inline([0, 1, 2, 3], |part| intrinsics!(vfmaq_f32(sum[part], a[part], b[part])))
    }

    #[inline(always)]
    fn fma(self, a: f32, b: f32, sum: f32) -> f32 {
        a.mul_add(b, sum)
    }

    #[inline(always)]
    fn widen_bf16(self, line: &Line) -> Self::Lanes {
        let [low, high]: [uint32x4_t; 2] = cast(*line);
        intrinsics!({
            let top = vdupq_n_u32(0xffff_0000);
            cast([vshlq_n_u32::<16>(low), vshlq_n_u32::<16>(high), vandq_u32(low, top), vandq_u32(high, top)])
        })
    }

    #[inline(always)]
    fn widen_f16(self, line: &Line) -> Self::Lanes {
        map_inline(cast(*line), |bits| intrinsics!(vcvt_f32_f16(vreinterpret_f16_u16(bits))))
    }

    #[inline(always)]
    fn narrow_f16(self, values: &[f32; LANES]) -> Line {
        cast(map_inline(self.load(values), |part| intrinsics!(vreinterpret_u16_f16(vcvt_f16_f32(part)))))
    }

    #[inline(always)]
    fn widen_fp8(self, line: &Fp8Line) -> Self::Lanes {
        let halves: [int8x8_t; 2] = cast(*line);
        let bits = map_inline(halves, |codes| intrinsics!(vandq_s16(vshll_n_s8::<7>(codes), vdupq_n_s16(FP8_IN_F16))));
        self.widen_f16(&cast(bits))
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> Self::Integers {
        intrinsics!([vdupq_n_s32(value); 4])
    }

    #[inline(always)]
    fn load_bytes(self, line: &Int8Line) -> Self::Integers {
        cast(*line)
    }

    #[inline(always)]
    fn without_offset(self, weights: Self::Integers, offset: u8) -> Self::Integers {
        let parts: [uint8x16_t; 4] = cast(weights);
        cast(map_inline(parts, |part| intrinsics!(vsubq_u8(part, vdupq_n_u8(offset)))))
    }

    #[inline(always)]
    fn dot_add(self, weights: Self::Integers, inputs: [i8; QUAD], sums: Self::Integers) -> Self::Integers {
        let mut sums = sums;
        for part in 0..4 {
            sums[part] = intrinsics!(sdot(sums[part], weights[part], vdupq_n_s32(cast(inputs))));
        }
        sums
    }

    #[inline(always)]
    fn bit_fields(self, line: &Int8Line, shift: i32, mask: i16) -> Self::Integers {
        let parts: [uint16x8_t; 4] = cast(*line);
        // A negative count shifts to the right.
        let (shift, mask) = intrinsics!((vdupq_n_s16(-shift as i16), vdupq_n_u16(mask as u16)));
        cast(map_inline(parts, |part| intrinsics!(vandq_u16(vshlq_u16(part, shift), mask))))
    }

    #[inline(always)]
    fn look_up(self, indices: Self::Integers, table: [u8; 16]) -> Self::Integers {
        let parts: [uint8x16_t; 4] = cast(indices);
        // An index beyond the table gives zero.
        let (table, top) = (cast(table), cast([i16::MIN; 8]));
        cast(map_inline(parts, |part| intrinsics!(vqtbl1q_u8(table, vorrq_u8(part, top)))))
    }

    /// The halves of a pair are parted first. That is done once for all the rows of a tile.
    #[inline(always)]
    fn dot_add_pairs(self, pairs: Self::Integers, [first, second]: [i16; 2], sums: Self::Integers) -> Self::Integers {
        map_inline([0, 1, 2, 3], |part| {
            intrinsics!({
                let sums = vmlal_n_s16(sums[part], vmovn_s32(pairs[part]), first);
                vmlal_n_s16(sums, vshrn_n_s32::<16>(pairs[part]), second)
            })
        })
    }

    #[inline(always)]
    fn look_up_bytes(self, indices: Self::Integers, table: [u8; 16]) -> Self::Integers {
        let parts: [uint8x16_t; 4] = cast(indices);
        cast(map_inline(parts, |part| intrinsics!(vqtbl1q_u8(cast(table), part))))
    }

    #[inline(always)]
    fn to_float(self, integers: Self::Integers) -> Self::Lanes {
        map_inline(integers, |part| intrinsics!(vcvtq_f32_s32(part)))
    }
}
