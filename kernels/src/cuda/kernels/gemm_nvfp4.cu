#include "quantized_gemm.cuh"

QUANTIZED_KERNELS(nvfp4, Nvfp4)
