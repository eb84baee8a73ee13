#include "quantized_gemm.cuh"

QUANTIZED_KERNELS(fp8, Fp8)
