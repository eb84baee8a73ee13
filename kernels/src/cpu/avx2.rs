use std::arch::x86_64::*;

use bytemuck::cast;

use super::simd::{FP8_IN_F16, Fp8Line, Int8Line, Kernel, LANES, Line, QUAD, Simd, intrinsics};

/// AVX2 with FMA and F16C. Only [`Avx2::detect`] makes one.
#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }

    pub fn run(self, kernel: &impl Kernel, task: usize) {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_features(simd: Avx2, kernel: &impl Kernel, task: usize) {
            kernel.run(simd, task);
        }
        intrinsics!(with_features(self, kernel, task));
    }
}

impl Simd for Avx2 {
    type Lanes = [__m256; 2];
    type Integers = [__m256i; 2];

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Lanes {
        intrinsics!([_mm256_set1_ps(value); 2])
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
        intrinsics!([_mm256_fmadd_ps(a[0], b[0], sum[0]), _mm256_fmadd_ps(a[1], b[1], sum[1])])
    }

    #[inline(always)]
    fn fma(self, a: f32, b: f32, sum: f32) -> f32 {
        a.mul_add(b, sum)
    }

    #[inline(always)]
    fn widen_bf16(self, line: &Line) -> Self::Lanes {
        let words: __m256i = cast(*line);
        intrinsics!(cast([_mm256_slli_epi32::<16>(words), _mm256_and_si256(words, _mm256_set1_epi32(-1 << 16))]))
    }

    #[inline(always)]
    fn widen_f16(self, line: &Line) -> Self::Lanes {
        let [low, high]: [__m128i; 2] = cast(*line);
        intrinsics!([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)])
    }

    #[inline(always)]
    fn narrow_f16(self, values: &[f32; LANES]) -> Line {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        let [low, high] = self.load(values);
        intrinsics!(cast([_mm256_cvtps_ph::<NEAREST>(low), _mm256_cvtps_ph::<NEAREST>(high)]))
    }

    #[inline(always)]
    fn widen_fp8(self, line: &Fp8Line) -> Self::Lanes {
        let shifted = intrinsics!(_mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(cast(*line))));
        self.widen_f16(&cast(intrinsics!(_mm256_and_si256(shifted, _mm256_set1_epi16(FP8_IN_F16)))))
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> Self::Integers {
        intrinsics!([_mm256_set1_epi32(value); 2])
    }

    #[inline(always)]
    fn load_bytes(self, line: &Int8Line) -> Self::Integers {
        cast(*line)
    }

    #[inline(always)]
    fn dot_add(self, weights: Self::Integers, inputs: [i8; QUAD], sums: Self::Integers) -> Self::Integers {
        intrinsics!({
            let (inputs, ones) = (_mm256_set1_epi32(cast(inputs)), _mm256_set1_epi16(1));
            [
                _mm256_add_epi32(sums[0], _mm256_madd_epi16(_mm256_maddubs_epi16(weights[0], inputs), ones)),
                _mm256_add_epi32(sums[1], _mm256_madd_epi16(_mm256_maddubs_epi16(weights[1], inputs), ones)),
            ]
        })
    }

    #[inline(always)]
    fn bit_fields(self, line: &Int8Line, shift: i32, mask: i16) -> Self::Integers {
        let [low, high]: [__m256i; 2] = cast(*line);
        intrinsics!({
            let (shift, mask) = (_mm_cvtsi32_si128(shift), _mm256_set1_epi16(mask));
            [
                _mm256_and_si256(_mm256_srl_epi16(low, shift), mask),
                _mm256_and_si256(_mm256_srl_epi16(high, shift), mask),
            ]
        })
    }

    #[inline(always)]
    fn look_up(self, [low, high]: Self::Integers, table: [u8; 16]) -> Self::Integers {
        intrinsics!({
            // An index with its top bit set gives zero.
            let (table, top) = (cast([table; 2]), _mm256_set1_epi16(i16::MIN));
            [
                _mm256_shuffle_epi8(table, _mm256_or_si256(low, top)),
                _mm256_shuffle_epi8(table, _mm256_or_si256(high, top)),
            ]
        })
    }

    #[inline(always)]
    fn dot_add_pairs(self, pairs: Self::Integers, inputs: [i16; 2], sums: Self::Integers) -> Self::Integers {
        intrinsics!({
            let inputs = _mm256_set1_epi32(cast(inputs));
            [
                _mm256_add_epi32(sums[0], _mm256_madd_epi16(pairs[0], inputs)),
                _mm256_add_epi32(sums[1], _mm256_madd_epi16(pairs[1], inputs)),
            ]
        })
    }

    #[inline(always)]
    fn look_up_bytes(self, indices: Self::Integers, table: [u8; 16]) -> Self::Integers {
        let table = cast([table; 2]);
        intrinsics!([_mm256_shuffle_epi8(table, indices[0]), _mm256_shuffle_epi8(table, indices[1])])
    }

    #[inline(always)]
    fn to_float(self, integers: Self::Integers) -> Self::Lanes {
        intrinsics!([_mm256_cvtepi32_ps(integers[0]), _mm256_cvtepi32_ps(integers[1])])
    }
}
