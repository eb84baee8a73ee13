// The linear layers of one encoding. Each has a file of its own, so that the driver compiles only what a model uses.
#pragma once
#include "expert_gemm.cuh"
#include "quantized.cuh"

#define QUANTIZED_WEIGHTS QuantizedWeights{codes, row_scales, group_scales, zeros, input_order, group_size, inputs, outputs}
#define QUANTIZED_GEMM_PARAMETERS const bf16 *__restrict__ input, WEIGHT_PARAMETERS, int inputs, OUTPUT_PARAMETERS, PART_PARAMETERS

template <typename Encoding, int ROWS>
DEVICE void gemm(QUANTIZED_GEMM_PARAMETERS) {
    const BlockWork<ROWS, OUTPUTS, DEPTH> work(rows, inputs, outputs, PART_ARGUMENTS);
    float sums[ROWS / 16][OUTPUT_FRAGMENTS][4] = {};
    auto input_row = [&](int row) { return input + size_t(work.first_row + row) * inputs; };
    multiply_quantized<Encoding, ROWS>(sums, input_row, min(rows - work.first_row, ROWS), QUANTIZED_WEIGHTS,
                                       work.first_output, work.first_iteration, work.num_iterations);
    work.store(OUTPUT_ARGUMENTS, sums, 0, warp_output());
}

template <typename Encoding>
DEVICE void expert_gemm(EXPERT_PARAMETERS, WEIGHT_PARAMETERS) {
    multiply_expert_tile(EXPERT_ARGUMENTS, [&](auto& sums, auto input_row, ExpertTile tile, int first_output) {
        const QuantizedWeights weights = QUANTIZED_WEIGHTS.of_expert<Encoding>(tile.expert);
        multiply_quantized<Encoding, TILE_ROUTES>(sums, input_row, tile.num_routes, weights, first_output, 0,
                                                  divide_up(inputs, DEPTH));
    });
}

#define WEIGHT_ARGUMENTS codes, row_scales, group_scales, zeros, input_order, group_size
#define QUANTIZED_GEMM_ARGUMENTS input, WEIGHT_ARGUMENTS, inputs, OUTPUT_ARGUMENTS, PART_ARGUMENTS
#define QUANTIZED_KERNELS(name, Encoding)                                                                               \
    KERNEL(THREADS, 2) gemm_16x128_##name(QUANTIZED_GEMM_PARAMETERS) { gemm<Encoding, 16>(QUANTIZED_GEMM_ARGUMENTS); } \
    KERNEL(THREADS, 2) gemm_64x128_##name(QUANTIZED_GEMM_PARAMETERS) { gemm<Encoding, 64>(QUANTIZED_GEMM_ARGUMENTS); } \
    KERNEL(THREADS, 2) expert_gemm_##name(EXPERT_PARAMETERS, WEIGHT_PARAMETERS) {                                       \
        expert_gemm<Encoding>(EXPERT_ARGUMENTS, WEIGHT_ARGUMENTS);                                                      \
    }
