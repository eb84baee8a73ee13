// Multiplies up to 64 rows, where time is the reading of the weights.
//
// A warp makes 32 outputs of every row. No other warp needs its weights, so as in gemv.cu they go from 16-byte loads
// straight into the tensor cores. All warps need the same inputs, which pass through shared memory.
#pragma once
#include "gemm.cuh"

constexpr int THREADS = 128, OUTPUTS = 128, DEPTH = 128, STAGES = 2;
constexpr int OUTPUT_FRAGMENTS = 4;
constexpr int SLICE_DEPTH = 4 * CHUNK;  // four lanes share a row
constexpr int SLICES = DEPTH / SLICE_DEPTH, ROW_CHUNKS = DEPTH / CHUNK;

// A lane's weights for one iteration: 32 KB a block.
struct Weights {
    uint4 at[SLICES][OUTPUT_FRAGMENTS];
};

DEVICE int warp_output() { return warp() * OUTPUT_FRAGMENTS * 8; }

// `upper` and `lower` are a chunk of the lane's two rows, and `right` the same chunk of each of its outputs.
DEVICE void multiply_slice(float (&sums)[OUTPUT_FRAGMENTS][4], uint4 upper, uint4 lower, const uint4 (&right)[OUTPUT_FRAGMENTS]) {
    UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) {
        multiply(sums[o], {upper.x, lower.x, upper.y, lower.y}, right[o].x, right[o].y);
        multiply(sums[o], {upper.z, lower.z, upper.w, lower.w}, right[o].z, right[o].w);
    }
}

// Adds to `sums` the products of `rows` inputs, of which input_row(r) gives each, with the outputs from `first_output`.
// Only the first `used_rows` of ROWS are computed.
template <int ROWS, typename InputRow>
DEVICE void multiply_few_rows(float (&sums)[ROWS / 16][OUTPUT_FRAGMENTS][4], InputRow input_row, int rows, int used_rows,
                              const bf16* weights, int inputs, int outputs, int first_output, int first_iteration,
                              int num_iterations) {
    // Padded, so that the two rows which a quarter of a warp reads at once fall in different banks.
    __shared__ uint4 staged[STAGES][ROWS][ROW_CHUNKS + 4];

    Weights next;
    auto fetch = [&](int iteration) {
        const int first_column = (first_iteration + iteration) * DEPTH;
        UNROLL for (int slice = 0; slice < SLICES; slice++) {
            // Past the end of a row any weights will do, since the inputs there are zeros.
            const int column = min(first_column + slice * SLICE_DEPTH + lane() % 4 * CHUNK, inputs - CHUNK);
            UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) {
                const int output = first_output + warp_output() + output_of_column(o * 8 + fragment_row());
                next.at[slice][o] = load_once(weights + size_t(min(output, outputs - 1)) * inputs + column);
            }
        }
        const int chunk = threadIdx.x % ROW_CHUNKS, column = first_column + chunk * CHUNK;
        UNROLL for (int pass = 0; pass < ROWS; pass += THREADS / ROW_CHUNKS) {
            if (pass >= used_rows) break;
            const int row = pass + threadIdx.x / ROW_CHUNKS;
            const u32 to = __cvta_generic_to_shared(&staged[iteration % STAGES][row][chunk]);
            copy_async(to, input_row(row) + column, row < rows && column < inputs);
        }
        commit_copies();
    };

    fetch(0);
#pragma unroll 1
    for (int iteration = 0; iteration < num_iterations; iteration++) {
        const Weights current = next;
        wait_for_copies<0>();
        // The branch also keeps the assembler from moving the loads down among the products, where they start too late.
        if (iteration + 1 < num_iterations) fetch(iteration + 1);
        UNROLL for (int slice = 0; slice < SLICES; slice++) {
            UNROLL for (int r = 0; r < ROWS / 16; r++) {
                if (r * 16 >= used_rows) break;
                const int row = r * 16 + fragment_row(), chunk = slice * 4 + lane() % 4;
                const auto& stage = staged[iteration % STAGES];
                multiply_slice(sums[r], stage[row][chunk], stage[row + 8][chunk], current.at[slice]);
            }
        }
    }
}
