// out = silu(gate) * up. A thread takes a chunk.
#include "common.cuh"

KERNEL(128) swiglu(const bf16* __restrict__ gate_up, bf16* __restrict__ out, int width) {
    const int column = (blockIdx.y * blockDim.x + threadIdx.x) * CHUNK;
    if (column >= width) return;
    const bf16* row = gate_up + size_t(blockIdx.x) * 2 * width;
    const Chunk gate = load_chunk(row + column);
    Chunk up = load_chunk(row + width + column);
    UNROLL for (int i = 0; i < CHUNK; i++) up.at[i] *= __fdividef(gate.at[i], 1.0f + exp2_fast(-LOG2_E * gate.at[i]));
    store_chunk(out + size_t(blockIdx.x) * width + column, up);
}
