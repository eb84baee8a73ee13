// Flash attention over the paged cache, shared by prefill and decode.
//
// A query is one head of one row. Queries on one key head are numbered row by row, and each warp holds 16 of them
// in registers while keys and values stream past in shared tiles. A lane has a part of two queries.
#pragma once
#include "kv_cache.cuh"
#include "tensor_core.cuh"

#define ATTENTION_PARAMETERS                                                                                       \
    const Row *__restrict__ rows, const int *__restrict__ tables, const bf16 *__restrict__ qkv,                    \
        const bf16 *__restrict__ cache, bf16 *__restrict__ out, int query_heads, int kv_heads, int window
#define ATTENTION_ARGUMENTS rows, tables, qkv, cache, out, query_heads, kv_heads, window

struct Query {
    int row;
    int head;
    int position;  // -1 if there is no such query; it then sees nothing
};

// The first position that a token sees. No window is passed as the largest int.
DEVICE int first_seen(int position, int window) { return max(position - (window - 1), 0); }

// POSITIONS keys at a time, STAGES tiles of them in shared memory.
template <int DIM, int THREADS, int POSITIONS, int STAGES>
struct Attention {
    using Tile = SharedTile<DIM>;
    Query queries[2];
    float highest[2];  // score, in base 2
    float total[2];    // of the weights, relative to the highest
    float sums[DIM / 8][4];

    // Attends to the positions from `begin`, which starts a block, up to `end`.
    DEVICE void run(ATTENTION_PARAMETERS, int table, int kv_head, int begin, int end) {
        u32 left[DIM / 16][4];
        UNROLL for (int q = 0; q < 2; q++) {
            const size_t head = size_t(queries[q].row) * (query_heads + 2 * kv_heads) + queries[q].head;
            const u32* pairs = reinterpret_cast<const u32*>(qkv + head * DIM + fragment_column());
            UNROLL for (int chunk = 0; chunk < DIM / 8; chunk++) {
                left[chunk / 2][chunk % 2 * 2 + q] = queries[q].position >= 0 ? pairs[chunk * 4] : 0;
                sums[chunk][2 * q] = sums[chunk][2 * q + 1] = 0.0f;
            }
            highest[q] = NEGATIVE_INFINITY;
            total[q] = 0.0f;
        }

        auto keys = [](int stage) { return Tile::at_row(2 * stage * POSITIONS); };
        auto values = [](int stage) { return Tile::at_row((2 * stage + 1) * POSITIONS); };
        auto fetch = [&](int step, int stage) {
            UNROLL for (int page = 0; page < POSITIONS; page += BLOCK_TOKENS) {
                const int first = begin + step * POSITIONS + page;
                const int block = tables[table + min(first, end - 1) / BLOCK_TOKENS];
                const bf16* from = cache + key_offset<DIM>(block, 0, kv_head, kv_heads);
                UNROLL for (int pass = 0; pass < BLOCK_TOKENS * Tile::ROW_CHUNKS; pass += THREADS) {
                    const int index = pass + threadIdx.x, token = index / Tile::ROW_CHUNKS, chunk = index % Tile::ROW_CHUNKS;
                    // Beyond the end lies another request's data, and a NaN there would survive a weight of zero.
                    const bool present = first + token < end;
                    keys(stage).copy_in(page + token, chunk, from + index * CHUNK, present);
                    values(stage).copy_in(page + token, chunk, from + index * CHUNK + KEY_TO_VALUE<DIM>, present);
                }
            }
        };
        auto compute = [&](int step, int stage) {
            float scores[POSITIONS / 8][4] = {};
            u32 right[4];
            UNROLL for (int depth = 0; depth < DIM / 16; depth++) {
                UNROLL for (int tile = 0; tile < POSITIONS / 8; tile += 2) {
                    keys(stage).load_right(right, tile * 8, depth * 2);
                    multiply(scores[tile], left[depth], right[0], right[1]);
                    multiply(scores[tile + 1], left[depth], right[2], right[3]);
                }
            }
            UNROLL for (int q = 0; q < 2; q++) weigh(scores, q, begin + step * POSITIONS, end, window);
            UNROLL for (int tile = 0; tile < POSITIONS / 8; tile += 2) {
                const float *near = scores[tile], *far = scores[tile + 1];
                const u32 weights[4] = {narrow_pair(near[0], near[1]), narrow_pair(near[2], near[3]),
                                        narrow_pair(far[0], far[1]), narrow_pair(far[2], far[3])};
                UNROLL for (int chunk = 0; chunk < DIM / 8; chunk += 2) {
                    values(stage).load_right_transposed(right, tile * 8, chunk);
                    multiply(sums[chunk], weights, right[0], right[1]);
                    multiply(sums[chunk + 1], weights, right[2], right[3]);
                }
            }
        };
        pipeline<STAGES>((end - begin + POSITIONS - 1) / POSITIONS, fetch, compute);
        UNROLL for (int q = 0; q < 2; q++) total[q] = warp_reduce<4>(total[q], Add());
    }

    // Turns one query's scores into weights, and rescales what it has summed if its highest score rose.
    DEVICE void weigh(float (&scores)[POSITIONS / 8][4], int q, int first_position, int end, int window) {
        constexpr float SCALE = LOG2_E * (DIM == 64 ? 0.125f : 0.0883883476f);  // 1 / sqrt(DIM)
        static_assert(DIM == 64 || DIM == 128);
        const int first = first_seen(queries[q].position, window), last = min(queries[q].position, end - 1);
        float most = highest[q];
        UNROLL for (int i = 0; i < POSITIONS / 4; i++) {
            const int position = first_position + i / 2 * 8 + fragment_column() + i % 2;
            float& score = scores[i / 2][2 * q + i % 2];
            score = position >= first && position <= last ? score * SCALE : NEGATIVE_INFINITY;
            most = max(most, score);
        }
        most = warp_reduce<4>(most, Max());
        const float origin = most == NEGATIVE_INFINITY ? 0.0f : most;  // it has seen nothing yet
        const float shrink = exp2_fast(highest[q] - origin);
        highest[q] = most;
        total[q] *= shrink;
        UNROLL for (int i = 0; i < DIM / 4; i++) sums[i / 2][2 * q + i % 2] *= shrink;
        UNROLL for (int i = 0; i < POSITIONS / 4; i++) {
            float& score = scores[i / 2][2 * q + i % 2];
            score = exp2_fast(score - origin);
            total[q] += score;
        }
    }

    // Writes one query's output. One that saw nothing gets zeros.
    DEVICE void store(bf16* out, int query_heads, int q) const {
        const float scale = total[q] > 0.0f ? __fdividef(1.0f, total[q]) : 0.0f;
        const size_t head = size_t(queries[q].row) * query_heads + queries[q].head;
        u32* pairs = reinterpret_cast<u32*>(out + head * DIM + fragment_column());
        UNROLL for (int chunk = 0; chunk < DIM / 8; chunk++) {
            pairs[chunk * 4] = narrow_pair(sums[chunk][2 * q] * scale, sums[chunk][2 * q + 1] * scale);
        }
    }
};
