#include "quantized_gemm.cuh"

QUANTIZED_KERNELS(int4, Int4)
