#include "quantized_gemm.cuh"

QUANTIZED_KERNELS(int8, Int8)
