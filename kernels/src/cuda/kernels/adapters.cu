// Low-rank adapters. The host groups a step's rows by adapter into tiles, and the slots never move, so a recorded step
// suits any adapters. A grid is (tile, piece of the work, part of the layer).
#include "linear.cuh"

constexpr int TILE_ROWS = 16, RANK_STEP = 16;

// As step.rs writes it. One that only pads the list has no rows.
struct AdapterTile {
    int slot, num_rows;
    int rows[TILE_ROWS];
};

// One part of one slot, as adapters.rs writes it.
struct AdapterPart {
    int rank;  // padded, and 0 if it is empty
    float scale;
    int first_output, outputs;
    int a_start, b_start;  // in chunks. A is [rank][input], and B [output][rank]
};

// A row of `shrunk` has `max_rank` numbers for each part.
#define ADAPTER_PARAMETERS                                                                                            \
    const AdapterTile *__restrict__ tiles, const AdapterPart *__restrict__ parts, const bf16 *__restrict__ weights, \
        float *__restrict__ shrunk, int max_rank

DEVICE float* shrunk_part(float* shrunk, int row, int max_rank) { return shrunk + (size_t(row) * gridDim.z + blockIdx.z) * max_rank; }

constexpr int SHRINK_WARPS = 8;

// A block makes 16 ranks, and its warps share out the depth as in gemv.cu.
KERNEL(SHRINK_WARPS * WARP) adapter_shrink(ADAPTER_PARAMETERS, const bf16* __restrict__ input, int inputs) {
    const AdapterTile& tile = tiles[blockIdx.x];
    const int num_rows = tile.num_rows, first_rank = blockIdx.y * RANK_STEP;
    if (num_rows == 0) return;
    const AdapterPart part = parts[tile.slot * gridDim.z + blockIdx.z];
    if (first_rank >= part.rank) return;

    const bf16* upper = weights + size_t(part.a_start) * CHUNK + (first_rank + fragment_row()) * inputs;
    const bf16* own_rows[2];
    UNROLL for (int half = 0; half < 2; half++) {
        const int row = half * 8 + fragment_row();
        own_rows[half] = row < num_rows ? input + size_t(tile.rows[row]) * inputs : nullptr;
    }
    const uint4 zeros = make_uint4(0, 0, 0, 0);
    float sums[2][4] = {};
#pragma unroll 4
    for (int start = warp() * 4 * CHUNK; start < inputs; start += SHRINK_WARPS * 4 * CHUNK) {
        const int column = start + lane() % 4 * CHUNK;
        const uint4 high = column < inputs ? load_once(upper + column) : zeros;
        const uint4 low = column < inputs ? load_once(upper + 8 * inputs + column) : zeros;
        UNROLL for (int half = 0; half < 2; half++) {
            const uint4 x = own_rows[half] && column < inputs ? *reinterpret_cast<const uint4*>(own_rows[half] + column) : zeros;
            multiply(sums[half], {high.x, low.x, high.y, low.y}, x.x, x.y);
            multiply(sums[half], {high.z, low.z, high.w, low.w}, x.z, x.w);
        }
    }

    __shared__ float partial[SHRINK_WARPS][TILE_ROWS][RANK_STEP + 4];  // padded against bank conflicts
    UNROLL for (int i = 0; i < 8; i++) {
        partial[warp()][i / 4 * 8 + fragment_column() + i % 2][fragment_row() + i % 4 / 2 * 8] = sums[i / 4][i % 4];
    }
    __syncthreads();
    const int row = threadIdx.x / RANK_STEP, rank = threadIdx.x % RANK_STEP;
    if (row >= num_rows) return;
    float total = 0.0f;
    UNROLL for (int w = 0; w < SHRINK_WARPS; w++) total += partial[w][row][rank];
    shrunk_part(shrunk, tile.rows[row], max_rank)[first_rank + rank] = total * part.scale;
}

// A thread adds to one output of every row of the tile.
KERNEL(TILE_ROWS * RANK_STEP) adapter_expand(ADAPTER_PARAMETERS, void* out, int out_is_f32, int out_stride) {
    const AdapterTile& tile = tiles[blockIdx.x];
    const int num_rows = tile.num_rows, first_output = blockIdx.y * blockDim.x;
    if (num_rows == 0) return;
    const AdapterPart part = parts[tile.slot * gridDim.z + blockIdx.z];
    if (part.rank == 0 || first_output >= part.outputs) return;

    const int output = first_output + threadIdx.x;
    const bf16* own = weights + size_t(part.b_start) * CHUNK + min(output, part.outputs - 1) * part.rank;
    __shared__ __align__(16) float staged[TILE_ROWS][RANK_STEP];
    __shared__ int rows[TILE_ROWS];
    if (threadIdx.x < num_rows) rows[threadIdx.x] = tile.rows[threadIdx.x];
    float sums[TILE_ROWS] = {};
#pragma unroll 1
    for (int first_rank = 0; first_rank < part.rank; first_rank += RANK_STEP) {
        const Chunk b[] = {load_chunk(own + first_rank), load_chunk(own + first_rank + CHUNK)};
        const int own_row = threadIdx.x / RANK_STEP, rank = threadIdx.x % RANK_STEP;
        __syncthreads();  // all have read the last step's
        if (own_row < num_rows) staged[own_row][rank] = shrunk_part(shrunk, rows[own_row], max_rank)[first_rank + rank];
        __syncthreads();
        UNROLL for (int row = 0; row < TILE_ROWS; row++) {
            if (row >= num_rows) break;
            const Chunk x[] = {load_chunk(staged[row]), load_chunk(staged[row] + CHUNK)};
            UNROLL for (int i = 0; i < RANK_STEP; i++) sums[row] = fmaf(x[i / CHUNK].at[i % CHUNK], b[i / CHUNK].at[i % CHUNK], sums[row]);
        }
    }
    if (output >= part.outputs) return;
    UNROLL for (int row = 0; row < TILE_ROWS; row++) {
        if (row >= num_rows) break;
        const size_t at = size_t(rows[row]) * out_stride + part.first_output + output;
        if (out_is_f32) {
            static_cast<float*>(out)[at] += sums[row];
        } else {
            static_cast<bf16*>(out)[at] = narrow(widen(static_cast<bf16*>(out)[at]) + sums[row]);
        }
    }
}
