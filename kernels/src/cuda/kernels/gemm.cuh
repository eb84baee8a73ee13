// How the GEMM kernels divide a layer among blocks, and write their sums. linear/plan.rs chooses the numbers.
//
// The output is cut into tiles. Row tiles vary fastest, so blocks that run together share their weights in L2. Each
// of the first `whole_tiles` is one block's. The depth of each other tile is split among `num_parts` blocks (split-K),
// which write f32 parts for sum_parts.cu to add.
#pragma once
#include "linear.cuh"

#define PART_PARAMETERS float *__restrict__ parts, int whole_tiles, int num_parts
#define PART_ARGUMENTS parts, whole_tiles, num_parts
#define GEMM_PARAMETERS LINEAR_PARAMETERS, PART_PARAMETERS
#define GEMM_ARGUMENTS LINEAR_ARGUMENTS, PART_ARGUMENTS

// mma gives a lane two neighbouring columns of each eight. Within every 32, this says which output a column stands
// for, so that a lane's four pairs are one chunk and leave in one store. It is its own inverse.
DEVICE int output_of_column(int column) { return column & ~0b11110 | column >> 2 & 0b00110 | column << 2 & 0b11000; }

// Calls visit(row, column, chunk) for each chunk that the lane has of a warp's sums, which start at this row and column.
template <int ROW_FRAGMENTS, int OUTPUT_FRAGMENTS, typename Visit>
DEVICE void for_each_chunk(const float (&sums)[ROW_FRAGMENTS][OUTPUT_FRAGMENTS][4], int row, int column, Visit visit) {
    UNROLL for (int r = 0; r < 2 * ROW_FRAGMENTS; r++) {
        UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o += 4) {
            Chunk chunk;
            UNROLL for (int i = 0; i < CHUNK; i++) chunk.at[i] = sums[r / 2][o + i / 2][r % 2 * 2 + i % 2];
            visit(row + r * 8 + fragment_row(), column + o * 8 + lane() % 4 * CHUNK, chunk);
        }
    }
}

// One block's work on a tile of ROWS x OUTPUTS, in iterations that are DEPTH deep.
template <int ROWS, int OUTPUTS, int DEPTH>
struct BlockWork {
    int first_row, first_output;
    int first_iteration, num_iterations;
    float* part;  // null if the block has the whole depth

    DEVICE BlockWork(int rows, int inputs, int outputs, PART_PARAMETERS) {
        const int row_tiles = divide_up(rows, ROWS), all_iterations = divide_up(inputs, DEPTH);
        int tile = blockIdx.x;
        first_iteration = 0;
        num_iterations = all_iterations;
        part = nullptr;
        if (tile >= whole_tiles) {
            const int slot = tile - whole_tiles, split_tiles = (gridDim.x - whole_tiles) / num_parts;
            const int index = slot / split_tiles;
            tile = whole_tiles + slot % split_tiles;
            first_iteration = index * all_iterations / num_parts;
            num_iterations = (index + 1) * all_iterations / num_parts - first_iteration;
            part = parts + size_t(slot) * ROWS * OUTPUTS;
        }
        first_row = tile % row_tiles * ROWS;
        first_output = tile / row_tiles * OUTPUTS;
    }

    // Writes a warp's sums, which start at `warp_row` and `warp_output` of the tile.
    template <typename Sums>
    DEVICE void store(OUTPUT_PARAMETERS, const Sums& sums, int warp_row, int warp_output) const {
        for_each_chunk(sums, warp_row, warp_output, [&](int row, int column, const Chunk& chunk) {
            if (first_row + row >= rows || first_output + column >= outputs) return;
            if (part) {
                store_chunk(part + row * OUTPUTS + column, chunk);
            } else {
                store_outputs(OUTPUT_ARGUMENTS, first_row + row, first_output + column, chunk);
            }
        });
    }
};
