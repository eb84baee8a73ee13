// The experts' linear layers. The grid is (tile of routes, tile of outputs), so an expert with several tiles has them
// run together and share its weights in L2.
#pragma once
#include "experts.cuh"
#include "few_rows.cuh"

// All experts lie in `bias`, one after the other. `routes_per_input` routes share each row of `input`.
#define EXPERT_PARAMETERS                                                                                  \
    const ExpertTile *__restrict__ tiles, const int *__restrict__ grouped, const bf16 *__restrict__ input, \
        int routes_per_input, const float *__restrict__ bias, int inputs, int outputs, bf16 *__restrict__ out
#define EXPERT_ARGUMENTS tiles, grouped, input, routes_per_input, bias, inputs, outputs, out

// multiply(sums, input_row, tile, first_output) computes the block's sums, from weights in whichever format.
template <typename Multiply>
DEVICE void multiply_expert_tile(EXPERT_PARAMETERS, Multiply multiply) {
    const ExpertTile tile = tiles[blockIdx.x];
    if (tile.num_routes == 0) return;
    __shared__ int routes[TILE_ROUTES], input_rows[TILE_ROUTES];
    if (threadIdx.x < TILE_ROUTES) {
        const int route = grouped[tile.first + min(threadIdx.x, tile.num_routes - 1)];
        routes[threadIdx.x] = route;
        input_rows[threadIdx.x] = route / routes_per_input;
    }
    __syncthreads();

    const int first_output = blockIdx.y * OUTPUTS;
    float sums[TILE_ROUTES / 16][OUTPUT_FRAGMENTS][4] = {};
    multiply(sums, [&](int row) { return input + size_t(input_rows[row]) * inputs; }, tile, first_output);

    for_each_chunk(sums, 0, first_output + warp_output(), [&](int row, int column, Chunk chunk) {
        if (row >= tile.num_routes || column >= outputs) return;
        if (bias) add_chunk(chunk, load_chunk(bias + tile.expert * outputs + column));
        store_chunk(out + size_t(routes[row]) * outputs + column, chunk);
    });
}
