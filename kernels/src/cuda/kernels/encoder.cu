// An encoder's operations besides attention.
#include "encoder.cuh"

// A thread takes a chunk.
KERNEL(128) add_positions(const EncoderRow* __restrict__ rows, const float* __restrict__ positions,
                          const float* __restrict__ token_types, float* __restrict__ residual, int width) {
    const int column = own_column();
    if (column >= width) return;
    const EncoderRow row = rows[blockIdx.x];
    float* place = residual + size_t(blockIdx.x) * width + column;
    Chunk sum = load_chunk(place);
    add_chunk(sum, load_chunk(token_types + size_t(row.token_type) * width + column));
    add_chunk(sum, load_chunk(positions + size_t(row.position) * width + column));
    store_chunk(place, sum);
}

constexpr int NORM_THREADS = 128;  // one chunk each for a width of 1,024

// A block takes a row. The variance has a pass of its own, since a large mean would swallow it in a sum of squares.
KERNEL(NORM_THREADS) add_layer_norm(float* __restrict__ residual, const bf16* __restrict__ update,
                                    const float* __restrict__ weight, const float* __restrict__ bias, float epsilon,
                                    bf16* __restrict__ out, int width) {
    const size_t row = size_t(blockIdx.x) * width;
    auto for_each_chunk = [&](auto visit) {
        for (int column = threadIdx.x * CHUNK; column < width; column += NORM_THREADS * CHUNK) {
            Chunk values = load_chunk(residual + row + column);
            if (update) add_chunk(values, load_chunk(update + row + column));
            visit(values, column);
        }
    };
    float sum = 0.0f, squares = 0.0f;
    for_each_chunk([&](Chunk& values, int) {
        UNROLL for (int i = 0; i < CHUNK; i++) sum += values.at[i];
    });
    const float mean = block_reduce<NORM_THREADS>(sum, Add()) / width;
    for_each_chunk([&](Chunk& values, int) {
        UNROLL for (int i = 0; i < CHUNK; i++) squares += (values.at[i] - mean) * (values.at[i] - mean);
    });
    const float scale = rsqrtf(block_reduce<NORM_THREADS>(squares, Add()) / width + epsilon);
    for_each_chunk([&](Chunk& values, int column) {
        const Chunk weights = load_chunk(weight + column), biases = load_chunk(bias + column);
        UNROLL for (int i = 0; i < CHUNK; i++) values.at[i] = (values.at[i] - mean) * scale * weights.at[i] + biases.at[i];
        store_chunk(residual + row + column, values);
        store_chunk(out + row + column, values);
    });
}

// A thread takes a chunk. It is GELU unless `is_tanh`.
KERNEL(128) activate(int is_tanh, bf16* __restrict__ values, int width) {
    const int column = own_column();
    if (column >= width) return;
    bf16* place = values + size_t(blockIdx.x) * width + column;
    Chunk chunk = load_chunk(place);
    UNROLL for (int i = 0; i < CHUNK; i++) {
        const float x = chunk.at[i];
        chunk.at[i] = is_tanh ? times_sigmoid(2.0f, 2.0f * x) - 1.0f : 0.5f * x * (1.0f + erff(0.70710678f * x));
    }
    store_chunk(place, chunk);
}

// As encoder.rs numbers them.
enum Pooling { FIRST, LAST, MAX, MEAN, MEAN_SQRT_LEN, WEIGHTED_MEAN };

// A thread takes a chunk of one sequence's output.
KERNEL(128) pool(const RowRange* __restrict__ sequences, const float* __restrict__ input, int pooling,
                 void* __restrict__ out, int out_is_f32, int width) {
    const int column = own_column();
    if (column >= width) return;
    RowRange rows = sequences[blockIdx.x];
    if (pooling == FIRST) rows.end = rows.start + 1;
    if (pooling == LAST) rows.start = rows.end - 1;

    Chunk pooled = load_chunk(input + size_t(rows.start) * width + column);
    for (int row = rows.start + 1; row < rows.end; row++) {
        const Chunk values = load_chunk(input + size_t(row) * width + column);
        const float weight = pooling == WEIGHTED_MEAN ? row - rows.start + 1 : 1;
        UNROLL for (int i = 0; i < CHUNK; i++) {
            pooled.at[i] = pooling == MAX ? max(pooled.at[i], values.at[i]) : fmaf(values.at[i], weight, pooled.at[i]);
        }
    }
    const float len = rows.end - rows.start;
    if (pooling == MEAN) scale_chunk(pooled, 1.0f / len);
    if (pooling == MEAN_SQRT_LEN) scale_chunk(pooled, rsqrtf(len));
    if (pooling == WEIGHTED_MEAN) scale_chunk(pooled, 2.0f / (len * (len + 1.0f)));

    const size_t at = size_t(blockIdx.x) * width + column;
    if (out_is_f32) {
        store_chunk(static_cast<float*>(out) + at, pooled);
    } else {
        store_chunk(static_cast<bf16*>(out) + at, pooled);
    }
}
