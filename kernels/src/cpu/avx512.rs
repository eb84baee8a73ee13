use std::arch::x86_64::*;

use bytemuck::cast;

use super::simd::{FP8_IN_F16, Fp8Line, Int8Line, Kernel, LANES, Line, QUAD, Simd, bf16_index, intrinsics};
use super::simd::{emulate_dot_add_bf16, emulate_narrow_bf16};

/// AVX-512 with VNNI, whose results are those of AVX2 to the bit. Only [`Avx512::detect`] makes one.
#[derive(Clone, Copy)]
pub struct Avx512<const HAS_BF16: bool = false>(());

/// For a byte shuffle: moves each lane's bf16 to the top of its word. A negative index gives zero.
const BF16_SOURCES: [[i8; 4]; LANES] = {
    let mut sources = [[0; 4]; LANES];
    let mut lane = 0;
    while lane < LANES {
        let byte = (bf16_index(lane) * 2 % 16) as i8;
        sources[lane] = [-1, -1, byte, byte + 1];
        lane += 1;
    }
    sources
};

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }

    pub fn has_bf16(self) -> bool {
        is_x86_feature_detected!("avx512bf16")
    }

    pub fn run<K: Kernel>(self, kernel: &K, task: usize) {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn with_features(simd: Avx512, kernel: &impl Kernel, task: usize) {
            kernel.run(simd, task);
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni,avx512bf16")]
        fn with_bf16(simd: Avx512<true>, kernel: &impl Kernel, task: usize) {
            kernel.run(simd, task);
        }
        if K::USES_BF16 && self.has_bf16() {
            intrinsics!(with_bf16(Avx512(()), kernel, task));
        } else {
            intrinsics!(with_features(self, kernel, task));
        }
    }
}

impl<const HAS_BF16: bool> Simd for Avx512<HAS_BF16> {
    type Lanes = __m512;
    type Integers = __m512i;
    const WIDE: bool = true;

    #[inline(always)]
    fn splat(self, value: f32) -> Self::Lanes {
        intrinsics!(_mm512_set1_ps(value))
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
        intrinsics!(_mm512_fmadd_ps(a, b, sum))
    }

    #[inline(always)]
    fn fma(self, a: f32, b: f32, sum: f32) -> f32 {
        a.mul_add(b, sum)
    }

    #[inline(always)]
    fn widen_bf16(self, line: &Line) -> Self::Lanes {
        intrinsics!(cast(_mm512_shuffle_epi8(_mm512_broadcast_i64x4(cast(*line)), cast(BF16_SOURCES))))
    }

    #[inline(always)]
    fn widen_f16(self, line: &Line) -> Self::Lanes {
        intrinsics!(_mm512_cvtph_ps(cast(*line)))
    }

    #[inline(always)]
    fn narrow_f16(self, values: &[f32; LANES]) -> Line {
        intrinsics!(cast(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.load(values))))
    }

    #[inline(always)]
    fn narrow_bf16(self, values: &[f32; LANES]) -> Line {
        if HAS_BF16 { intrinsics!(cast(_mm512_cvtneps_pbh(self.load(values)))) } else { emulate_narrow_bf16(values) }
    }

    #[inline(always)]
    fn dot_add_bf16(self, a: Self::Lanes, b: Self::Lanes, sum: Self::Lanes) -> Self::Lanes {
        if HAS_BF16 {
            intrinsics!(_mm512_dpbf16_ps(sum, cast(a), cast(b)))
        } else {
            emulate_dot_add_bf16(self, a, b, sum)
        }
    }

    #[inline(always)]
    fn widen_fp8(self, line: &Fp8Line) -> Self::Lanes {
        intrinsics!({
            let shifted = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(cast(*line)));
            _mm512_cvtph_ps(_mm256_and_si256(shifted, _mm256_set1_epi16(FP8_IN_F16)))
        })
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> Self::Integers {
        intrinsics!(_mm512_set1_epi32(value))
    }

    #[inline(always)]
    fn load_bytes(self, line: &Int8Line) -> Self::Integers {
        cast(*line)
    }

    #[inline(always)]
    fn dot_add(self, weights: Self::Integers, inputs: [i8; QUAD], sums: Self::Integers) -> Self::Integers {
        intrinsics!(_mm512_dpbusd_epi32(sums, weights, _mm512_set1_epi32(cast(inputs))))
    }

    #[inline(always)]
    fn bit_fields(self, line: &Int8Line, shift: i32, mask: i16) -> Self::Integers {
        intrinsics!(_mm512_and_si512(_mm512_srl_epi16(cast(*line), _mm_cvtsi32_si128(shift)), _mm512_set1_epi16(mask)))
    }

    #[inline(always)]
    fn look_up(self, indices: Self::Integers, table: [u8; 16]) -> Self::Integers {
        // An index with its top bit set gives zero.
        intrinsics!(_mm512_shuffle_epi8(cast([table; 4]), _mm512_or_si512(indices, _mm512_set1_epi16(i16::MIN))))
    }

    #[inline(always)]
    fn dot_add_pairs(self, pairs: Self::Integers, inputs: [i16; 2], sums: Self::Integers) -> Self::Integers {
        intrinsics!(_mm512_dpwssd_epi32(sums, pairs, _mm512_set1_epi32(cast(inputs))))
    }

    #[inline(always)]
    fn look_up_bytes(self, indices: Self::Integers, table: [u8; 16]) -> Self::Integers {
        intrinsics!(_mm512_shuffle_epi8(cast([table; 4]), indices))
    }

    #[inline(always)]
    fn to_float(self, integers: Self::Integers) -> Self::Lanes {
        intrinsics!(_mm512_cvtepi32_ps(integers))
    }
}
