// Copies the rows that are scored. A thread takes a chunk.
#include "common.cuh"

KERNEL(128) gather(const int* __restrict__ scored_rows, const uint4* __restrict__ input, uint4* __restrict__ out, int width) {
    const int chunk = blockIdx.y * blockDim.x + threadIdx.x, row_chunks = width / CHUNK;
    if (chunk >= row_chunks) return;
    out[size_t(blockIdx.x) * row_chunks + chunk] = input[size_t(scored_rows[blockIdx.x]) * row_chunks + chunk];
}
