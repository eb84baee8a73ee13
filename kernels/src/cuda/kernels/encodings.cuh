// How each encoding of quantized.rs becomes bf16, eight weights at a time.
//
// BITS:        of a code. quantized.rs has put 4-bit codes in the order 0, 2, 4, 6, 1, 3, 5, 7, so that one mask takes
//              out two neighbours.
// SCALE_BYTES: of a group's scale.
// MIN_GROUP:   every group is a multiple of this many weights.
// scale:       a stored scale, as a pair.
// widen:       the values of the codes, less `zero`. They are exact. In 4 bits there is no `second` word.
#pragma once
#include "minifloat.cuh"

struct Bf16Scales {
    static constexpr int SCALE_BYTES = 2, MIN_GROUP = 32;
    static DEVICE u32 scale(u32 stored) { return stored * 0x10001; }
};

struct Int4 : Bf16Scales {
    static constexpr int BITS = 4, DEFAULT_ZERO = 8;

    // In the mantissa of 128, a code reads as 128 + code.
    static DEVICE uint4 widen(u32 codes, u32, u32 zero) {
        constexpr u32 PAIR_OF_128 = 0x43004300;
        const u32 offset = zero * 0x10001 | PAIR_OF_128 | PAIR_OF_SIGNS;
        auto pair = [&](int index) { return fma_pair(codes >> 4 * index & 0x000f000f | PAIR_OF_128, PAIR_OF_ONES, offset); };
        return make_uint4(pair(0), pair(1), pair(2), pair(3));
    }
};

struct Int8 : Bf16Scales {
    static constexpr int BITS = 8, DEFAULT_ZERO = 128;

    // bf16's mantissa is a bit too short for that, so a code goes into that of the f32 2^23.
    static DEVICE uint4 widen(u32 first, u32 second, u32 zero) {
        constexpr u32 TWO_TO_23 = 0x4b000000;
        auto value = [&](u32 codes, int index) {
            const float shifted = __uint_as_float(__byte_perm(codes, TWO_TO_23, 0x7650 + index));
            return __float_as_uint(shifted - __uint_as_float(TWO_TO_23 | zero));
        };
        auto pair = [&](u32 codes, int index) { return __byte_perm(value(codes, index), value(codes, index + 1), 0x7632); };
        return make_uint4(pair(first, 0), pair(first, 2), pair(second, 0), pair(second, 2));
    }
};

struct Fp8 : Bf16Scales {
    static constexpr int BITS = 8, DEFAULT_ZERO = 0;
    static DEVICE uint4 widen(u32 first, u32 second, u32) { return widen_e4m3_chunk(first, second); }
};

struct Fp4 {
    static constexpr int BITS = 4, DEFAULT_ZERO = 0, SCALE_BYTES = 1;

    static DEVICE uint4 widen(u32 codes, u32, u32) {
        return make_uint4(widen_e2m1_pair(codes << 12), widen_e2m1_pair(codes << 8), widen_e2m1_pair(codes << 4),
                          widen_e2m1_pair(codes));
    }
};

struct Mxfp4 : Fp4 {
    static constexpr int MIN_GROUP = 32;
    // It is a bf16's exponent.
    static DEVICE u32 scale(u32 stored) { return stored * 0x00800080; }
};

struct Nvfp4 : Fp4 {
    static constexpr int MIN_GROUP = 16;
    static DEVICE u32 scale(u32 stored) { return widen_e4m3_pair(stored * 0x01000100); }
};
