// Flash attention over the paged cache, for one item of the plan.
//
// A warp has 16 queries, while keys and values stream past in shared tiles. A lane has a part of two queries.
//
// Up to 128 dimensions the queries stay in registers. Wider heads need those for their sums, and keep the queries in
// shared memory. At 512 even the sums are too many, so two warps compute the same scores, and each sums half a head.
//
// With an FP8 cache the stages hold codes, in half the room. Each iteration first widens its own into one bf16 stage.
#pragma once
#include "attention_plan.cuh"
#include "kv_cache.cuh"
#include "tensor_core.cuh"

// A row of `qkv` has `row_heads` heads. `scale` gives scores in base 2.
#define ATTENTION_PARAMETERS \
    CACHE_PARAMETERS(const), const bf16 *__restrict__ qkv, int row_heads, int group, int window, float scale, \
        float value_scale
#define ATTENTION_ARGUMENTS CACHE_ARGUMENTS, qkv, row_heads, group, window, scale, value_scale

// The first position that a token sees. Without a sliding window, `window` is the largest int.
DEVICE int first_seen(int position, int window) { return max(position - (window - 1), 0); }

// QUERIES in a tile, POSITIONS keys at a time, STAGES tiles of them in shared memory.
template <int DIM, int QUERIES, int POSITIONS, int STAGES>
struct Attention {
    static constexpr bool SHARED_QUERIES = DIM > 128;
    static constexpr int WARPS_PER_HEAD = DIM > 256 ? 2 : 1, OWN_CHUNKS = DIM / CHUNK / WARPS_PER_HEAD;
    static constexpr int THREADS = QUERIES / 16 * WARPS_PER_HEAD * WARP, HEAD_CHUNKS = DIM / CHUNK;
    // The swizzle needs rows of 64 numbers, or a multiple.
    using Tile = SharedTile<(DIM + 63) / 64 * 64>;
    using Scores = float[POSITIONS / 8][4];
    using Queries = u32[SHARED_QUERIES ? 1 : DIM / 16][4];
    int positions[2];
    float highest[2];  // score, in base 2
    float total[2];    // of the weights, relative to the highest
    float sums[OWN_CHUNKS][4];

    static DEVICE int first_query() { return warp() / WARPS_PER_HEAD * 16; }
    static DEVICE int first_chunk() { return warp() % WARPS_PER_HEAD * OWN_CHUNKS; }
    // Which of the tile's queries is the lane's first (0) or second (1).
    static DEVICE int own_query(int q) { return first_query() + q * 8 + fragment_row(); }

    DEVICE void run(ATTENTION_PARAMETERS, const Item item) {
        auto start_of = [&](Query query) { return qkv + (size_t(query.row) * row_heads + query.head) * DIM; };
        Queries left;
        UNROLL for (int q = 0; q < 2; q++) {
            const Query query = item.tile.query(own_query(q), group);
            const u32* pairs = reinterpret_cast<const u32*>(start_of(query) + fragment_column());
            UNROLL for (int chunk = 0; chunk < OWN_CHUNKS; chunk++) {
                if constexpr (!SHARED_QUERIES) {
                    left[chunk / 2][chunk % 2 * 2 + q] = query.position >= 0 ? pairs[chunk * 4] : 0;
                }
                sums[chunk][2 * q] = sums[chunk][2 * q + 1] = 0.0f;
            }
            positions[q] = query.position;
            highest[q] = NEGATIVE_INFINITY;
            total[q] = 0.0f;
        }
        // They arrive with the first keys. An item without keys would never wait for them.
        const Tile queries = Tile::at_row(2 * STAGES * POSITIONS);
        if (SHARED_QUERIES && item.begin < item.end) {
#pragma unroll 1
            for (int index = threadIdx.x; index < QUERIES * HEAD_CHUNKS; index += THREADS) {
                const Query query = item.tile.query(index / HEAD_CHUNKS, group);
                const int chunk = index % HEAD_CHUNKS;
                queries.copy_in(index / HEAD_CHUNKS, chunk, start_of(query) + chunk * CHUNK, query.position >= 0);
            }
        }
        const int kv_head = item.tile.head / group;
        // Every query of the tile sees the positions between these two, so they need no mask.
        const int seen_from = first_seen(item.tile.query(item.tile.num_queries - 1, group).position, window);
        const int seen_to = min(item.tile.position + 1, item.end);

        auto fetch = [&](int iteration, int stage) {
            UNROLL for (int page = 0; page < POSITIONS; page += BLOCK_TOKENS) {
                const int first = item.begin + iteration * POSITIONS + page;
                const size_t start = block_keys(CACHE_ARGUMENTS, item.table, min(first, item.end - 1), kv_head, DIM);
                if (cache_is_fp8) {
                    fetch_fp8_block(static_cast<const u8*>(cache) + start, item.end - first, stage, page);
                } else {
                    fetch_block(static_cast<const bf16*>(cache) + start, item.end - first, stage, page);
                }
            }
        };
        auto compute = [&](int iteration, int stage) {
            if (cache_is_fp8) {
                widen_fp8_stage(stage);
                stage = 0;
            }
            Scores scores = {};
            score(scores, left, queries, stage);
            const int first = item.begin + iteration * POSITIONS;
            if (first < seen_from || first + POSITIONS > seen_to) {
                UNROLL for (int q = 0; q < 2; q++) mask(scores, q, first, item.end, window);
            }
            add_values(scores, scale, stage);
        };
        pipeline<STAGES>(divide_up(item.end - item.begin, POSITIONS), fetch, compute);
        UNROLL for (int q = 0; q < 2; q++) total[q] = warp_reduce<4>(total[q], Add());
        UNROLL for (int i = 0; i < 4 * OWN_CHUNKS; i++) sums[i / 4][i % 4] *= value_scale;
    }

    static DEVICE Tile keys(int stage) { return Tile::at_row(2 * stage * POSITIONS); }
    static DEVICE Tile values(int stage) { return Tile::at_row((2 * stage + 1) * POSITIONS); }

    // Multiplies the warp's queries by a stage's keys. Wide heads pass from `shared` through `left`.
    static DEVICE void score(Scores& scores, Queries& left, Tile shared, int stage) {
        u32 right[4];
        UNROLL for (int depth = 0; depth < DIM / 16; depth++) {
            u32 (&query)[4] = left[SHARED_QUERIES ? 0 : depth];
            if (SHARED_QUERIES) shared.load_left(query, first_query(), depth * 2);
            UNROLL for (int tile = 0; tile < POSITIONS / 8; tile += 2) {
                keys(stage).load_right(right, tile * 8, depth * 2);
                multiply(scores[tile], query, right[0], right[1]);
                multiply(scores[tile + 1], query, right[2], right[3]);
            }
        }
    }

    // Turns `scores` into weights, and adds a stage's values by them.
    DEVICE void add_values(Scores& scores, float scale, int stage) {
        UNROLL for (int q = 0; q < 2; q++) weigh(scores, q, scale);
        u32 right[4];
        UNROLL for (int tile = 0; tile < POSITIONS / 8; tile += 2) {
            const float *near = scores[tile], *far = scores[tile + 1];
            const u32 weights[4] = {narrow_pair(near[0], near[1]), narrow_pair(near[2], near[3]),
                                    narrow_pair(far[0], far[1]), narrow_pair(far[2], far[3])};
            UNROLL for (int chunk = 0; chunk < OWN_CHUNKS; chunk += 2) {
                values(stage).load_right_transposed(right, tile * 8, first_chunk() + chunk);
                multiply(sums[chunk], weights, right[0], right[1]);
                multiply(sums[chunk + 1], weights, right[2], right[3]);
            }
        }
    }

    // Beyond `num_tokens` lies another request's data, and a NaN there would survive a weight of zero.
    static DEVICE void fetch_block(const bf16* from, int num_tokens, int stage, int first_row) {
        constexpr int BLOCK_CHUNKS = BLOCK_TOKENS * HEAD_CHUNKS;
        UNROLL for (int pass = 0; pass < BLOCK_CHUNKS; pass += THREADS) {
            const int index = pass + threadIdx.x, token = index / HEAD_CHUNKS, chunk = index % HEAD_CHUNKS;
            if (BLOCK_CHUNKS % THREADS != 0 && index >= BLOCK_CHUNKS) continue;
            keys(stage).copy_in(first_row + token, chunk, from + index * CHUNK, token < num_tokens);
            values(stage).copy_in(first_row + token, chunk, from + index * CHUNK + key_to_value(DIM), token < num_tokens);
        }
    }

    // Whole blocks as the cache has them. They lie after the first bf16 stage.
    static DEVICE uint4* fp8_stage(int stage) {
        return dynamic_shared + 2 * POSITIONS * Tile::ROW_CHUNKS + stage * POSITIONS * HEAD_CHUNKS;
    }

    static DEVICE void fetch_fp8_block(const u8* from, int num_tokens, int stage, int first_row) {
        uint4* to = fp8_stage(stage) + first_row * HEAD_CHUNKS;
#pragma unroll 4
        for (int index = threadIdx.x; index < BLOCK_TOKENS * HEAD_CHUNKS; index += THREADS) {
            copy_async(__cvta_generic_to_shared(to + index), from + index * 16, index * 16 / DIM % BLOCK_TOKENS < num_tokens);
        }
    }

    static DEVICE void widen_fp8_stage(int stage) {
        const uint2* codes = reinterpret_cast<const uint2*>(fp8_stage(stage));
#pragma unroll 4
        for (int index = threadIdx.x; index < 2 * POSITIONS * HEAD_CHUNKS; index += THREADS) {
            const int row = index / HEAD_CHUNKS, half_block = row / BLOCK_TOKENS;
            const Tile tile = half_block % 2 == 0 ? keys(0) : values(0);
            const uint2 eight = codes[index];
            tile.store(half_block / 2 * BLOCK_TOKENS + row % BLOCK_TOKENS, index % HEAD_CHUNKS, widen_e4m3_chunk(eight.x, eight.y));
        }
        __syncthreads();
    }

    // Rules out the positions that one query does not see.
    DEVICE void mask(Scores& scores, int q, int first_position, int end, int window) const {
        const int first = first_seen(positions[q], window), last = min(positions[q], end - 1);
        UNROLL for (int i = 0; i < POSITIONS / 4; i++) {
            const int position = first_position + i / 2 * 8 + fragment_column() + i % 2;
            if (position < first || position > last) scores[i / 2][2 * q + i % 2] = NEGATIVE_INFINITY;
        }
    }

    // Online softmax: turns one query's scores into weights, and rescales its sums if its highest score rose.
    DEVICE void weigh(Scores& scores, int q, float scale) {
        float most = NEGATIVE_INFINITY;
        UNROLL for (int i = 0; i < POSITIONS / 4; i++) most = max(most, scores[i / 2][2 * q + i % 2]);
        most = max(highest[q], warp_reduce<4>(most, Max()) * scale);
        const float origin = most == NEGATIVE_INFINITY ? 0.0f : most;  // it has seen nothing yet
        const float shrink = exp2_fast(highest[q] - origin);
        highest[q] = most;
        total[q] *= shrink;
        UNROLL for (int i = 0; i < 2 * OWN_CHUNKS; i++) sums[i / 2][2 * q + i % 2] *= shrink;
        UNROLL for (int i = 0; i < POSITIONS / 4; i++) {
            float& score = scores[i / 2][2 * q + i % 2];
            score = exp2_fast(fmaf(score, scale, -origin));
            total[q] += score;
        }
    }

    // Writes the warp's part of one query's output. One that saw nothing gets zeros.
    DEVICE void store(bf16* to, int q, const float* sinks, int head) const {
        const float scale = total[q] > 0.0f ? __fdividef(1.0f, total[q] + sink_weight(sinks, head, highest[q])) : 0.0f;
        u32* pairs = reinterpret_cast<u32*>(to + first_chunk() * CHUNK + fragment_column());
        UNROLL for (int chunk = 0; chunk < OWN_CHUNKS; chunk++) {
            pairs[chunk * 4] = narrow_pair(sums[chunk][2 * q] * scale, sums[chunk][2 * q + 1] * scale);
        }
    }

    DEVICE void store_partial(float* to, int q) const {
        float2* pairs = reinterpret_cast<float2*>(to);
        UNROLL for (int chunk = 0; chunk < OWN_CHUNKS; chunk++) {
            pairs[(first_chunk() + chunk) * 4 + lane() % 4] = make_float2(sums[chunk][2 * q], sums[chunk][2 * q + 1]);
        }
        if (first_chunk() == 0 && lane() % 4 == 0) pairs[DIM / 2] = make_float2(highest[q], total[q]);
    }
};
