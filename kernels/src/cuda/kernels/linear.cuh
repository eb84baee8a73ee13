// What both linear kernels take, and how they write: out = input * transpose(weights) + bias.
#pragma once
#include "tensor_core.cuh"

#define LINEAR_PARAMETERS                                                                                        \
    const bf16 *__restrict__ input, const bf16 *__restrict__ weights, const float *__restrict__ bias, void *out, \
        int out_is_f32, int rows, int inputs, int outputs
#define LINEAR_ARGUMENTS input, weights, bias, out, out_is_f32, rows, inputs, outputs

// Writes the outputs `column` and `column + 1`. Rows of `out`, and the bias, are padded to whole chunks.
DEVICE void store_outputs(LINEAR_PARAMETERS, int row, int column, float first, float second) {
    if (row >= rows || column >= outputs) return;
    if (bias) {
        first += bias[column];
        second += bias[column + 1];
    }
    size_t pair = (size_t(row) * ((outputs + CHUNK - 1) & -CHUNK) + column) / 2;
    if (out_is_f32) {
        static_cast<float2*>(out)[pair] = make_float2(first, second);
    } else {
        static_cast<u32*>(out)[pair] = narrow_pair(first, second);
    }
}
