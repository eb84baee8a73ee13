// The experts' linear layers in bf16. All experts lie in `weights`, one after the other.
#include "expert_gemm.cuh"

KERNEL(THREADS, 2) expert_gemm(EXPERT_PARAMETERS, const bf16* __restrict__ weights) {
    multiply_expert_tile(EXPERT_ARGUMENTS, [&](auto& sums, auto input_row, ExpertTile tile, int first_output) {
        const bf16* own = weights + size_t(tile.expert) * outputs * inputs;
        multiply_few_rows<TILE_ROUTES>(sums, input_row, tile.num_routes, divide_up(tile.num_routes, 16) * 16, own, inputs,
                                       outputs, first_output, 0, divide_up(inputs, DEPTH));
    });
}
