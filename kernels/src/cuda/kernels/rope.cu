// Normalises (if there are weights) and rotates queries and keys, and writes keys and values to the cache.
// A warp takes one head of one row. A row may have queries alone.
#include "kv_cache.cuh"

constexpr int WARPS = 4;

// The hardware's sine is exact enough only near zero, so whole turns come off first, with 2 pi in two parts.
DEVICE void sine_cosine(float angle, float& sine, float& cosine) {
    const float turns = rintf(angle * 0.159154943f);
    __sincosf(fmaf(turns, 1.74845553e-7f, fmaf(turns, -6.28318548f, angle)), &sine, &cosine);
}

KERNEL(WARPS * WARP)
rope(const Row* __restrict__ rows, bf16* qkv, int row_heads, int query_heads, int kv_heads, int dim,
     const float* __restrict__ query_norm, float query_epsilon, const float* __restrict__ key_norm, float key_epsilon,
     const float* __restrict__ value_norm, float value_epsilon, const float* __restrict__ frequencies, int num_pairs,
     float magnitude, float key_factor, float value_factor, const int* __restrict__ table_starts, CACHE_PARAMETERS()) {
    const Row row = rows[blockIdx.x];
    const int head = blockIdx.y * WARPS + warp();
    if (head >= row_heads || row.position < 0) return;
    const bool is_query = head < query_heads, is_value = head >= query_heads + kv_heads;

    bf16* from = qkv + (size_t(blockIdx.x) * row_heads + head) * dim;
    size_t in_cache = 0;
    if (!is_query) {
        const int kv_head = head - query_heads - (is_value ? kv_heads : 0);
        in_cache = block_keys(CACHE_ARGUMENTS, table_starts[row.sequence], row.position, kv_head, dim);
        in_cache += row.position % BLOCK_TOKENS * dim + (is_value ? key_to_value(dim) : 0);
    }

    auto store = [&](int i, float number) {
        const float scaled = number * (is_value ? value_factor : key_factor);
        if (is_query) {
            from[i] = narrow(number);
        } else if (cache_is_fp8) {
            static_cast<u8*>(cache)[in_cache + i] = narrow_to_e4m3(scaled);
        } else {
            static_cast<bf16*>(cache)[in_cache + i] = narrow(scaled);
        }
    };

    const float* weight = is_query ? query_norm : is_value ? value_norm : key_norm;
    float scale = 1.0f;
    if (weight) {
        float squares = 0.0f;
        for (int i = lane(); i < dim; i += WARP) squares += widen(from[i]) * widen(from[i]);
        const float epsilon = is_query ? query_epsilon : is_value ? value_epsilon : key_epsilon;
        scale = rsqrtf(warp_reduce(squares, Add()) / dim + epsilon);
    }
    auto normalised = [&](int i) { return weight ? widen(from[i]) * (scale * weight[i]) : widen(from[i]); };

    const int own_pairs = is_value ? 0 : num_pairs;
    for (int i = lane(); i < own_pairs; i += WARP) {
        float sine, cosine;
        sine_cosine(__fmul_rn(row.position, frequencies[i]), sine, cosine);
        const float first = normalised(i) * magnitude, second = normalised(i + own_pairs) * magnitude;
        store(i, first * cosine - second * sine);
        store(i + own_pairs, second * cosine + first * sine);
    }
    for (int i = 2 * own_pairs + lane(); i < dim; i += WARP) store(i, normalised(i));
}
