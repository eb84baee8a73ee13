// Copies each row's token from the table into the f32 residual stream. A thread takes a chunk.
#include "common.cuh"

KERNEL(128) embed(const Row* __restrict__ rows, const bf16* __restrict__ table, float* __restrict__ out, int width) {
    const int column = (blockIdx.y * blockDim.x + threadIdx.x) * CHUNK;
    if (column >= width) return;
    store_chunk(out + size_t(blockIdx.x) * width + column, load_chunk(table + size_t(rows[blockIdx.x].token) * width + column));
}
