// Floats of 8 and 4 bits, to and from pairs of bf16. sm_80 has no instruction for either.
//
// To widen one, its sign, exponent and mantissa are moved to their places in a bf16, and a multiplication makes up for
// the exponent's other bias. Subnormals come out right too, since the bf16 is then subnormal as well.
#pragma once
#include "common.cuh"

constexpr u32 PAIR_OF_ONES = 0x3f803f80, PAIR_OF_SIGNS = 0x80008000;

DEVICE u32 fma_pair(u32 a, u32 b, u32 addend) {
    u32 result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(addend));
    return result;
}

// sm_80 has no mul for bf16. Adding -0 changes no number.
DEVICE u32 multiply_pair(u32 a, u32 b) { return fma_pair(a, b, PAIR_OF_SIGNS); }

// The codes are in the top 8 bits of each half.
DEVICE u32 widen_e4m3_pair(u32 codes) {
    constexpr u32 TWO_TO_120 = 0x7b807b80;
    return multiply_pair(codes & PAIR_OF_SIGNS | (codes & 0x7f007f00) >> 4, TWO_TO_120);
}

// The codes are in the top 4 bits of each half.
DEVICE u32 widen_e2m1_pair(u32 codes) {
    constexpr u32 TWO_TO_126 = 0x7e807e80;
    return multiply_pair(codes & PAIR_OF_SIGNS | (codes & 0x70007000) >> 6, TWO_TO_126);
}

// Eight E4M3 codes as a chunk of bf16.
DEVICE uint4 widen_e4m3_chunk(u32 first, u32 second) {
    return make_uint4(widen_e4m3_pair(__byte_perm(first, 0, 0x1404)), widen_e4m3_pair(__byte_perm(first, 0, 0x3424)),
                      widen_e4m3_pair(__byte_perm(second, 0, 0x1404)), widen_e4m3_pair(__byte_perm(second, 0, 0x3424)));
}

// As minifloat.rs's to_e4m3.
DEVICE u8 narrow_to_e4m3(float value) {
    const float magnitude = fminf(fabsf(value), 448.0f);
    const u32 bits = __float_as_uint(magnitude);
    const u32 normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
    const u32 subnormal = __float_as_uint(magnitude + 16384.0f);
    return u8(magnitude < 1.0f / 64 ? subnormal : normal) | __float_as_uint(value) >> 24 & 0x80;
}
