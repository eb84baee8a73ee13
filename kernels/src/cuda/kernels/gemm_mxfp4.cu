#include "quantized_gemm.cuh"

QUANTIZED_KERNELS(mxfp4, Mxfp4)
