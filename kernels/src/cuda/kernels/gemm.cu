// Linear layers for many rows. A block makes a square of outputs, fetching tiles of both operands some steps ahead.
//
// Row tiles vary fastest in the grid, so blocks that run together share their weights in L2.
#include "linear.cuh"

constexpr int DEPTH = 64;
using Tile = SharedTile<DEPTH>;

// Starts copying SIZE rows of `matrix` from `first_row`. What lies outside it becomes zero.
template <int SIZE, int THREADS>
DEVICE void fetch_tile(Tile tile, const bf16* matrix, int first_row, int num_rows, int first_depth, int depth) {
    const int chunk = threadIdx.x % Tile::ROW_CHUNKS, column = first_depth + chunk * CHUNK;
    UNROLL for (int pass = 0; pass < SIZE * Tile::ROW_CHUNKS / THREADS; pass++) {
        const int row = (pass * THREADS + threadIdx.x) / Tile::ROW_CHUNKS;
        const bool present = first_row + row < num_rows && column < depth;
        tile.copy_in(row, chunk, matrix + (present ? size_t(first_row + row) * depth + column : 0), present);
    }
}

// Two rows of warps, each warp with SIZE / 2 rows and 32 outputs.
template <int SIZE, int STAGES>
DEVICE void gemm(LINEAR_PARAMETERS) {
    constexpr int THREADS = 2 * SIZE, ROW_TILES = SIZE / 2 / 16, OUTPUT_TILES = 32 / 8;
    const int first_row = blockIdx.x * SIZE, first_output = blockIdx.y * SIZE;
    const int warp_row = warp() % 2 * (SIZE / 2), warp_output = warp() / 2 * 32;
    auto input_tile = [](int stage) { return Tile::at_row(2 * stage * SIZE); };
    auto weight_tile = [](int stage) { return Tile::at_row((2 * stage + 1) * SIZE); };

    float sums[ROW_TILES][OUTPUT_TILES][4] = {};
    auto fetch = [&](int step, int stage) {
        fetch_tile<SIZE, THREADS>(input_tile(stage), input, first_row, rows, step * DEPTH, inputs);
        fetch_tile<SIZE, THREADS>(weight_tile(stage), weights, first_output, outputs, step * DEPTH, inputs);
    };
    auto compute = [&](int, int stage) {
        UNROLL for (int chunk = 0; chunk < Tile::ROW_CHUNKS; chunk += 2) {
            u32 left[ROW_TILES][4], right[4];
            UNROLL for (int r = 0; r < ROW_TILES; r++) input_tile(stage).load_left(left[r], warp_row + r * 16, chunk);
            UNROLL for (int o = 0; o < OUTPUT_TILES; o += 2) {
                weight_tile(stage).load_right(right, warp_output + o * 8, chunk);
                UNROLL for (int r = 0; r < ROW_TILES; r++) {
                    multiply(sums[r][o], left[r], right[0], right[1]);
                    multiply(sums[r][o + 1], left[r], right[2], right[3]);
                }
            }
        }
    };
    pipeline<STAGES>((inputs + DEPTH - 1) / DEPTH, fetch, compute);

    UNROLL for (int r = 0; r < ROW_TILES; r++) {
        UNROLL for (int o = 0; o < OUTPUT_TILES; o++) {
            const int row = first_row + warp_row + r * 16 + fragment_row();
            const int column = first_output + warp_output + o * 8 + fragment_column();
            store_outputs(LINEAR_ARGUMENTS, row, column, sums[r][o][0], sums[r][o][1]);
            store_outputs(LINEAR_ARGUMENTS, row + 8, column, sums[r][o][2], sums[r][o][3]);
        }
    }
}

KERNEL(128) gemm_64(LINEAR_PARAMETERS) { gemm<64, 4>(LINEAR_ARGUMENTS); }
KERNEL(256) gemm_128(LINEAR_PARAMETERS) { gemm<128, 3>(LINEAR_ARGUMENTS); }
