// Linear layers for 17 to 64 rows.
#include "few_rows.cuh"

template <int ROWS>
DEVICE void gemm(GEMM_PARAMETERS) {
    const BlockWork<ROWS, OUTPUTS, DEPTH> work(rows, inputs, outputs, PART_ARGUMENTS);
    float sums[ROWS / 16][OUTPUT_FRAGMENTS][4] = {};
    auto input_row = [&](int row) { return input + row * inputs; };
    multiply_few_rows<ROWS>(sums, input_row, rows, ROWS, weights, inputs, outputs, work.first_output, work.first_iteration,
                            work.num_iterations);
    work.store(OUTPUT_ARGUMENTS, sums, 0, warp_output());
}

KERNEL(THREADS, 2) gemm_32x128(GEMM_PARAMETERS) { gemm<32>(GEMM_ARGUMENTS); }
KERNEL(THREADS, 2) gemm_64x128(GEMM_PARAMETERS) { gemm<64>(GEMM_ARGUMENTS); }
