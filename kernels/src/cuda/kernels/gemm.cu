// Linear layers for more than 64 rows. Tiles of both operands are fetched some iterations ahead into shared memory.
//
// A warp makes 64 x 64 outputs. A smaller square would read more shared bytes for each mma than the banks deliver.
#include "gemm.cuh"

constexpr int ROWS = 128, DEPTH = 32, WARP_SIDE = 64;
constexpr int ROW_FRAGMENTS = WARP_SIDE / 16, OUTPUT_FRAGMENTS = WARP_SIDE / 8;
using Tile = SharedTile<DEPTH>;

// A warp's operands for 16 of the depth.
struct Fragments {
    u32 left[ROW_FRAGMENTS][4];
    u32 right[OUTPUT_FRAGMENTS / 2][4];
};

// Starts copying SIZE rows of `matrix` from `first_row`, each to the row that `place` gives. What lies outside the
// matrix becomes zero.
template <int SIZE, int THREADS, typename Place>
DEVICE void fetch_tile(Tile tile, Place place, const bf16* matrix, int first_row, int num_rows, int iteration, int inputs) {
    constexpr u32 ROW_CHUNKS = DEPTH / CHUNK;
    const int own_row = threadIdx.x / ROW_CHUNKS, chunk = threadIdx.x % ROW_CHUNKS;
    const int column = iteration * DEPTH + chunk * CHUNK;
    const int rows_left = column < inputs ? num_rows - first_row - own_row : 0;
    const bf16* from = matrix + size_t(first_row + own_row) * inputs + column;
    UNROLL for (int row = 0; row < SIZE; row += THREADS / ROW_CHUNKS) {
        tile.copy_in(place(row + own_row), chunk, from + row * inputs, row < rows_left);
    }
}

template <int OUTPUTS, int STAGES>
DEVICE void gemm(GEMM_PARAMETERS) {
    constexpr int THREADS = ROWS / WARP_SIDE * OUTPUTS / WARP_SIDE * WARP, SLICES = DEPTH / 16;
    static_assert(SLICES % 2 == 0, "each iteration must begin with the first set of fragments");
    const BlockWork<ROWS, OUTPUTS, DEPTH> work(rows, inputs, outputs, PART_ARGUMENTS);
    const int warp_row = warp() % 2 * WARP_SIDE, warp_output = warp() / 2 * WARP_SIDE;
    auto input_tile = [](u32 iteration) { return Tile::at_row(iteration % STAGES * (ROWS + OUTPUTS)); };
    auto weight_tile = [](u32 iteration) { return Tile::at_row(iteration % STAGES * (ROWS + OUTPUTS) + ROWS); };

    auto fetch = [&](int iteration) {
        auto in_order = [](int row) { return row; };
        auto by_column = [](int output) { return output_of_column(output); };
        const int at = work.first_iteration + iteration;
        fetch_tile<ROWS, THREADS>(input_tile(iteration), in_order, input, work.first_row, rows, at, inputs);
        fetch_tile<OUTPUTS, THREADS>(weight_tile(iteration), by_column, weights, work.first_output, outputs, at, inputs);
    };
    auto load = [&](Fragments& to, int iteration, int slice) {
        UNROLL for (int i = 0; i < WARP_SIDE / 16; i++) {
            input_tile(iteration).load_left(to.left[i], warp_row + i * 16, slice * 2);
            weight_tile(iteration).load_right(to.right[i], warp_output + i * 16, slice * 2);
        }
    };

    float sums[ROW_FRAGMENTS][OUTPUT_FRAGMENTS][4] = {};
    // One set is loaded while the other is multiplied, also from one iteration to the next.
    Fragments fragments[2];
    auto compute = [&](int iteration, bool fetches) {
        UNROLL for (int slice = 0; slice < SLICES; slice++) {
            if (slice + 1 < SLICES) {
                load(fragments[(slice + 1) % 2], iteration, slice + 1);
            } else if (fetches || iteration + 1 < work.num_iterations) {
                wait_for_copies<STAGES - 2>();  // all have now read this iteration's stage, so it can be filled again
                load(fragments[0], iteration + 1, 0);
                if (fetches) fetch(iteration + STAGES);
                commit_copies();
            }
            const Fragments& ready = fragments[slice % 2];
            UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) {
                const u32* right = ready.right[o / 2] + o % 2 * 2;
                UNROLL for (int r = 0; r < ROW_FRAGMENTS; r++) multiply(sums[r][o], ready.left[r], right[0], right[1]);
            }
        }
    };

    // Every iteration commits a group, even an empty one, so that counting groups tells which iteration has landed.
    UNROLL for (int iteration = 0; iteration < STAGES; iteration++) {
        if (iteration < work.num_iterations) fetch(iteration);
        commit_copies();
    }
    wait_for_copies<STAGES - 1>();
    load(fragments[0], 0, 0);
    // Two loops, so that the first has no branch and the assembler can spread its copies among the products.
    int iteration = 0;
#pragma unroll 1
    for (; iteration + STAGES < work.num_iterations; iteration++) compute(iteration, true);
#pragma unroll 1
    for (; iteration < work.num_iterations; iteration++) compute(iteration, false);
    work.store(OUTPUT_ARGUMENTS, sums, warp_row, warp_output);
}

// Both take 96 KB of shared memory, which every supported GPU has.
KERNEL(128, 2) gemm_128x128(GEMM_PARAMETERS) { gemm<128, 6>(GEMM_ARGUMENTS); }
KERNEL(256, 1) gemm_128x256(GEMM_PARAMETERS) { gemm<256, 4>(GEMM_ARGUMENTS); }
