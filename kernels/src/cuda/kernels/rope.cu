// Normalises (if there are weights) and rotates queries and keys, and writes keys and values to the cache.
// A warp takes one head of one row.
#include "kv_cache.cuh"

constexpr int WARPS = 4;

#define ROPE_PARAMETERS                                                                                            \
    const Row *__restrict__ rows, bf16 *__restrict__ qkv, const float *__restrict__ query_norm, float query_epsilon, \
        const float *__restrict__ key_norm, float key_epsilon, const float *__restrict__ frequencies,               \
        float magnitude, bf16 *__restrict__ cache, int query_heads, int kv_heads
#define ROPE_ARGUMENTS \
    rows, qkv, query_norm, query_epsilon, key_norm, key_epsilon, frequencies, magnitude, cache, query_heads, kv_heads

// The hardware's sine is exact enough only near zero, so whole turns come off first, with 2 pi in two parts.
DEVICE void sine_cosine(float angle, float& sine, float& cosine) {
    const float turns = rintf(angle * 0.159154943f);
    __sincosf(fmaf(turns, 1.74845553e-7f, fmaf(turns, -6.28318548f, angle)), &sine, &cosine);
}

template <int DIM>
DEVICE void rope(ROPE_PARAMETERS) {
    constexpr int EACH = DIM / WARP;
    const Row row = rows[blockIdx.x];
    const int head = blockIdx.y * WARPS + warp(), heads = query_heads + 2 * kv_heads;
    if (head >= heads || row.slot < 0) return;
    const bool is_query = head < query_heads, is_value = head >= query_heads + kv_heads;

    bf16* place = qkv + (size_t(blockIdx.x) * heads + head) * DIM;
    float x[EACH];
    UNROLL for (int i = 0; i < EACH; i++) x[i] = widen(place[i * WARP + lane()]);

    if (!is_value) {
        if (const float* weight = is_query ? query_norm : key_norm) {
            float squares = 0.0f;
            UNROLL for (int i = 0; i < EACH; i++) squares += x[i] * x[i];
            const float scale = rsqrtf(warp_reduce(squares, Add()) / DIM + (is_query ? query_epsilon : key_epsilon));
            UNROLL for (int i = 0; i < EACH; i++) x[i] *= scale * weight[i * WARP + lane()];
        }
        UNROLL for (int i = 0; i < EACH / 2; i++) {
            float sine, cosine;
            sine_cosine(__fmul_rn(row.position, frequencies[i * WARP + lane()]), sine, cosine);
            const float first = x[i] * magnitude, second = x[i + EACH / 2] * magnitude;
            x[i] = first * cosine - second * sine;
            x[i + EACH / 2] = second * cosine + first * sine;
        }
    }
    if (!is_query) {
        const int kv_head = head - query_heads - (is_value ? kv_heads : 0);
        place = cache + key_offset<DIM>(row.slot / BLOCK_TOKENS, row.slot % BLOCK_TOKENS, kv_head, kv_heads);
        if (is_value) place += KEY_TO_VALUE<DIM>;
    }
    UNROLL for (int i = 0; i < EACH; i++) place[i * WARP + lane()] = narrow(x[i]);
}

KERNEL(WARPS * WARP) rope_64(ROPE_PARAMETERS) { rope<64>(ROPE_ARGUMENTS); }
KERNEL(WARPS * WARP) rope_128(ROPE_PARAMETERS) { rope<128>(ROPE_ARGUMENTS); }
