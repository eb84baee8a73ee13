// Flash attention in both directions. There is no cache: keys and values come straight from the rows of `qkv`.
//
// The grid is (sequence, head, tile of queries), with as many tiles as the longest sequence needs. A head may be
// narrower than DIM, and zeros then fill it up.
#include "attention.cuh"
#include "encoder.cuh"

// These must match encoder.rs.
constexpr int QUERIES = 64, POSITIONS = 64, STAGES = 2;

// `scale` gives scores in base 2.
#define PARAMETERS \
    const RowRange *__restrict__ sequences, const bf16 *__restrict__ qkv, int dim, float scale, bf16 *__restrict__ out

template <int DIM>
DEVICE void attend(PARAMETERS) {
    using Flash = Attention<DIM, QUERIES, POSITIONS, STAGES>;
    const RowRange rows = sequences[blockIdx.x];
    const int first_row = rows.start + blockIdx.z * QUERIES, num_tokens = rows.end - rows.start;
    if (first_row >= rows.end) return;
    const int width = gridDim.y * dim, column = blockIdx.y * dim, num_chunks = dim / CHUNK;
    auto query_of = [&](int row) { return qkv + size_t(row) * 3 * width + column; };

    Flash flash;
    typename Flash::Queries left;
    UNROLL for (int q = 0; q < 2; q++) {
        const int row = first_row + Flash::own_query(q);
        const u32* pairs = reinterpret_cast<const u32*>(query_of(row) + fragment_column());
        UNROLL for (int chunk = 0; chunk < Flash::HEAD_CHUNKS; chunk++) {
            left[chunk / 2][chunk % 2 * 2 + q] = row < rows.end && chunk < num_chunks ? pairs[chunk * 4] : 0;
            flash.sums[chunk][2 * q] = flash.sums[chunk][2 * q + 1] = 0.0f;
        }
        // Every query sees what the last token of a causal model would.
        flash.positions[q] = num_tokens - 1;
        flash.highest[q] = NEGATIVE_INFINITY;
        flash.total[q] = 0.0f;
    }

    auto fetch = [&](int iteration, int stage) {
        UNROLL for (int pass = 0; pass < POSITIONS * Flash::HEAD_CHUNKS; pass += Flash::THREADS) {
            const int index = pass + threadIdx.x, token = index / Flash::HEAD_CHUNKS, chunk = index % Flash::HEAD_CHUNKS;
            const int row = rows.start + iteration * POSITIONS + token;
            const bool present = row < rows.end && chunk < num_chunks;
            const bf16* query = present ? query_of(row) + chunk * CHUNK : qkv;
            Flash::keys(stage).copy_in(token, chunk, query + width, present);
            Flash::values(stage).copy_in(token, chunk, query + 2 * width, present);
        }
    };
    auto compute = [&](int iteration, int stage) {
        typename Flash::Scores scores = {};
        Flash::score(scores, left, {}, stage);
        const int first = iteration * POSITIONS;
        if (first + POSITIONS > num_tokens) {
            UNROLL for (int q = 0; q < 2; q++) flash.mask(scores, q, first, num_tokens, num_tokens);
        }
        flash.add_values(scores, scale, stage);
    };
    pipeline<STAGES>(divide_up(num_tokens, POSITIONS), fetch, compute);

    UNROLL for (int q = 0; q < 2; q++) {
        const float factor = __fdividef(1.0f, warp_reduce<4>(flash.total[q], Add()));
        const int row = first_row + Flash::own_query(q);
        u32* pairs = reinterpret_cast<u32*>(out + size_t(row) * width + column + fragment_column());
        UNROLL for (int chunk = 0; chunk < Flash::HEAD_CHUNKS; chunk++) {
            const float* sums = flash.sums[chunk] + 2 * q;
            if (row < rows.end && chunk < num_chunks) pairs[chunk * 4] = narrow_pair(sums[0] * factor, sums[1] * factor);
        }
    }
}

KERNEL(4 * WARP, 3) bidirectional_32(PARAMETERS) { attend<32>(sequences, qkv, dim, scale, out); }
KERNEL(4 * WARP, 3) bidirectional_64(PARAMETERS) { attend<64>(sequences, qkv, dim, scale, out); }
