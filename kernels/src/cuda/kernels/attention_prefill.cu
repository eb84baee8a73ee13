// Attention for sequences with several new rows. A block takes 64 queries on one key head.
//
// The grid is (run of rows, key head, part of the run's queries).
#include "attention.cuh"

constexpr int THREADS = 128, QUERIES = 64;

// Up to 64 neighbouring rows of one sequence, as step.rs writes them.
struct Run {
    int first_row;
    int num_rows;
};

template <int DIM>
DEVICE void prefill(ATTENTION_PARAMETERS, const Run* runs) {
    const Run run = runs[blockIdx.x];
    const int group = query_heads / kv_heads, kv_head = blockIdx.y;
    const int first_query = blockIdx.z * QUERIES, num_queries = run.num_rows * group;
    if (first_query >= num_queries) return;
    const Row first = rows[run.first_row];

    Attention<DIM, THREADS, 64, 2> attention;
    UNROLL for (int q = 0; q < 2; q++) {
        const int query = first_query + warp() * 16 + q * 8 + fragment_row(), row = query / group;
        attention.queries[q] = {run.first_row + row, kv_head * group + query % group,
                                query < num_queries ? first.position + row : -1};
    }
    const int begin = first_seen(first.position + first_query / group, window) & -BLOCK_TOKENS;
    const int end = first.position + (min(first_query + QUERIES, num_queries) - 1) / group + 1;
    attention.run(ATTENTION_ARGUMENTS, first.table, kv_head, begin, end);
    UNROLL for (int q = 0; q < 2; q++) {
        if (attention.queries[q].position >= 0) attention.store(out, query_heads, q);
    }
}

KERNEL(THREADS) prefill_64(ATTENTION_PARAMETERS, const Run* __restrict__ runs) { prefill<64>(ATTENTION_ARGUMENTS, runs); }
KERNEL(THREADS) prefill_128(ATTENTION_PARAMETERS, const Run* __restrict__ runs) { prefill<128>(ATTENTION_ARGUMENTS, runs); }
