// Attention for sequences with one new row, where time is the reading of the cache.
//
// A block is one warp, and takes one row's queries on one key head over one split of the sequence. The grid is
// (decoding row, key head, split). Splits are cut here, from the row's own length, so a recorded launch suits any.
#include "attention.cuh"

// A split's result for one query: its weighted sums, then its highest score and its total weight.
template <int DIM>
constexpr int PARTIAL_WIDTH = DIM + 2;

#define DECODE_PARAMETERS ATTENTION_PARAMETERS, const int *__restrict__ decoding_rows, float *__restrict__ partials

template <int DIM>
DEVICE void decode(DECODE_PARAMETERS) {
    const int row_index = decoding_rows[blockIdx.x], group = query_heads / kv_heads, kv_head = blockIdx.y;
    const int split = blockIdx.z, num_splits = gridDim.z;
    const Row row = rows[row_index];

    Attention<DIM, WARP, BLOCK_TOKENS, 3> attention;
    auto exists = [&](int q) { return q * 8 + fragment_row() < group; };
    UNROLL for (int q = 0; q < 2; q++) {
        attention.queries[q] = {row_index, kv_head * group + q * 8 + fragment_row(), exists(q) ? row.position : -1};
    }
    const int first = first_seen(row.position, window) & -BLOCK_TOKENS, length = row.position + 1;
    const int each = ((length - first + num_splits - 1) / num_splits + BLOCK_TOKENS - 1) & -BLOCK_TOKENS;
    const int begin = first + split * each;
    attention.run(ATTENTION_ARGUMENTS, row.table, kv_head, begin, max(begin, min(begin + each, length)));

    UNROLL for (int q = 0; q < 2; q++) {
        if (!exists(q)) continue;
        if (num_splits == 1) {
            attention.store(out, query_heads, q);
            continue;
        }
        const int query = blockIdx.x * query_heads + attention.queries[q].head;
        float2* pairs = reinterpret_cast<float2*>(partials + (query * num_splits + split) * PARTIAL_WIDTH<DIM>);
        UNROLL for (int chunk = 0; chunk < DIM / 8; chunk++) {
            pairs[chunk * 4 + lane() % 4] = make_float2(attention.sums[chunk][2 * q], attention.sums[chunk][2 * q + 1]);
        }
        if (lane() % 4 == 0) pairs[DIM / 2] = make_float2(attention.highest[q], attention.total[q]);
    }
}

// Joins a query's splits, of which there are at most 32. The grid is (decoding row, head), a thread to a dimension.
template <int DIM>
DEVICE void merge(const int* decoding_rows, const float* partials, bf16* out, int num_splits) {
    const float* splits = partials + (blockIdx.x * gridDim.y + blockIdx.y) * num_splits * PARTIAL_WIDTH<DIM>;
    float2 own = make_float2(NEGATIVE_INFINITY, 0.0f);
    if (lane() < num_splits) own = *reinterpret_cast<const float2*>(splits + lane() * PARTIAL_WIDTH<DIM> + DIM);
    const float highest = warp_reduce(own.x, Max());
    const float scale = own.y > 0.0f ? exp2_fast(own.x - highest) : 0.0f;
    const float total = warp_reduce(own.y * scale, Add());

    float sum = 0.0f;
#pragma unroll 8
    for (int split = 0; split < num_splits; split++) {
        sum += __shfl_sync(ALL_LANES, scale, split) * splits[split * PARTIAL_WIDTH<DIM> + threadIdx.x];
    }
    const size_t head = size_t(decoding_rows[blockIdx.x]) * gridDim.y + blockIdx.y;
    out[head * DIM + threadIdx.x] = narrow(total > 0.0f ? __fdividef(sum, total) : 0.0f);
}

#define MERGE_PARAMETERS \
    const int *__restrict__ decoding_rows, const float *__restrict__ partials, bf16 *__restrict__ out, int num_splits

KERNEL(WARP) decode_64(DECODE_PARAMETERS) { decode<64>(ATTENTION_ARGUMENTS, decoding_rows, partials); }
KERNEL(WARP) decode_128(DECODE_PARAMETERS) { decode<128>(ATTENTION_ARGUMENTS, decoding_rows, partials); }
KERNEL(64) merge_64(MERGE_PARAMETERS) { merge<64>(decoding_rows, partials, out, num_splits); }
KERNEL(128) merge_128(MERGE_PARAMETERS) { merge<128>(decoding_rows, partials, out, num_splits); }
