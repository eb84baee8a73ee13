// Multiplies a tile of up to 64 rows by quantized weights, which are widened to bf16 in registers.
//
// As in few_rows.cuh, a warp makes 32 outputs of every row, and a lane's neighbouring weights stand for the depths that a
// fragment gives it. But an iteration has so few bytes of weights that several must be in flight, so they wait in shared
// memory. Each lane reads back just the codes that it copied.
#pragma once
#include "encodings.cuh"
#include "few_rows.cuh"

#define WEIGHT_PARAMETERS                                                                                    \
    const u8 *__restrict__ codes, const float *__restrict__ row_scales, const u8 *__restrict__ group_scales, \
        const u8 *__restrict__ zeros, const u16 *__restrict__ input_order, int group_size

// One expert's, as quantized.rs lays them out. The last three lists may be null.
struct QuantizedWeights {
    const u8* codes;  // [output][input]
    const float* row_scales;
    const u8 *group_scales, *zeros;  // [group][output], with the outputs padded to a multiple of 16
    const u16* input_order;
    int group_size, inputs, outputs;

    DEVICE int num_groups() const { return divide_up(inputs, group_size); }
    DEVICE int padded_outputs() const { return (outputs + 15) & -16; }

    template <typename Encoding>
    DEVICE QuantizedWeights of_expert(size_t expert) const {
        const size_t groups = expert * num_groups() * padded_outputs();
        return {codes + expert * outputs * (inputs * Encoding::BITS / 8),
                row_scales + expert * outputs,
                group_scales ? group_scales + groups * Encoding::SCALE_BYTES : nullptr,
                zeros ? zeros + groups : nullptr,
                input_order ? input_order + expert * inputs : nullptr,
                group_size, inputs, outputs};
    }
};

// An iteration's scales or zeros, of BYTES each. Rows are padded, so that lanes in different groups use different banks.
template <int BYTES, int GROUPS>
struct GroupTile {
    static constexpr int ROW_CHUNKS = OUTPUTS * BYTES / 16;
    uint4 chunks[GROUPS][ROW_CHUNKS + 1];

    DEVICE void fetch(const u8* list, const QuantizedWeights& weights, int first_column, int first_output) {
        const int row = threadIdx.x / ROW_CHUNKS, chunk = threadIdx.x % ROW_CHUNKS;
        const int group = first_column / weights.group_size + row, output = first_output + chunk * 16 / BYTES;
        if (group > (first_column + DEPTH - 1) / weights.group_size) return;
        const u8* from = list + (size_t(group) * weights.padded_outputs() + output) * BYTES;
        copy_async(__cvta_generic_to_shared(&chunks[row][chunk]), from, group < weights.num_groups() && output < weights.outputs);
    }

    // For each of the lane's outputs. Those are the even or the odd ones of eight neighbours.
    DEVICE void load(u32 (&to)[OUTPUT_FRAGMENTS], int row) const {
        const int eight = warp() * 4 + fragment_row() / 2, odd = fragment_row() % 2;
        if constexpr (BYTES == 2) {
            const uint4 pairs = chunks[row][eight];
            const u32 words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
            UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) to[o] = words[o] >> 16 * odd & 0xffff;
        } else {
            const uint2 quads = reinterpret_cast<const uint2*>(chunks[row])[eight];
            UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) to[o] = (o < 2 ? quads.x : quads.y) >> (o % 2 * 16 + 8 * odd) & 0xff;
        }
    }
};

// One iteration's operands. A slice is 32 of its depth: eight weights for each of the four lanes that share an output.
template <typename Encoding, int ROWS>
struct Stage {
    static constexpr int CODE_CHUNKS = Encoding::BITS / 4, SLICES_PER_CHUNK = SLICES / CODE_CHUNKS;
    static constexpr int GROUPS = DEPTH / Encoding::MIN_GROUP;
    uint4 inputs[ROWS][ROW_CHUNKS + 4];  // slice after slice, and padded as in few_rows.cuh
    uint4 codes[CODE_CHUNKS][OUTPUT_FRAGMENTS][THREADS];
    GroupTile<Encoding::SCALE_BYTES, GROUPS> scales;
    GroupTile<1, DEPTH / 32> zeros;

    // Where in the iteration the eight weights start that one of those four lanes has in a slice. A lane's 16
    // bytes of codes are neighbours, and last it for several slices. So lane 1's four slices start at 32, 40, 48 and 56
    // in 4 bits, and at 16, 24, 80 and 88 in 8 bits.
    static DEVICE int column_of(int slice, int quarter) {
        return ((slice / SLICES_PER_CHUNK * 4 + quarter) * SLICES_PER_CHUNK + slice % SLICES_PER_CHUNK) * CHUNK;
    }

    DEVICE void fetch_weights(const QuantizedWeights& weights, int first_column, int first_output) {
        UNROLL for (int chunk = 0; chunk < CODE_CHUNKS; chunk++) {
            const int column = first_column + column_of(chunk * SLICES_PER_CHUNK, lane() % 4);
            UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) {
                const int output = first_output + warp_output() + output_of_column(o * 8 + fragment_row());
                const u8* from = weights.codes + (size_t(output) * weights.inputs + column) * Encoding::BITS / 8;
                const bool present = output < weights.outputs && column < weights.inputs;
                copy_async(__cvta_generic_to_shared(&codes[chunk][o][threadIdx.x]), from, present);
            }
        }
        if (weights.group_scales) scales.fetch(weights.group_scales, weights, first_column, first_output);
        if (Encoding::DEFAULT_ZERO != 0 && weights.zeros) zeros.fetch(weights.zeros, weights, first_column, first_output);
    }

    template <typename InputRow>
    DEVICE void fetch_inputs(const QuantizedWeights& weights, int first_column, InputRow input_row, int rows) {
        const int chunk = threadIdx.x % ROW_CHUNKS, column = first_column + column_of(chunk / 4, chunk % 4);
#pragma unroll 1
        for (int row = threadIdx.x / ROW_CHUNKS; row < divide_up(rows, 16) * 16; row += THREADS / ROW_CHUNKS) {
            const bool present = row < rows && column < weights.inputs;
            if (Encoding::DEFAULT_ZERO != 0 && weights.input_order && present) {
                inputs[row][chunk] = gather(input_row(row), weights.input_order + column);
            } else {
                copy_async(__cvta_generic_to_shared(&inputs[row][chunk]), input_row(row) + column, present);
            }
        }
    }

    static DEVICE uint4 gather(const bf16* input, const u16* order) {
        const uint4 indices = *reinterpret_cast<const uint4*>(order);
        auto pair = [&](u32 two) { return input[two & 0xffff] | u32(input[two >> 16]) << 16; };
        return make_uint4(pair(indices.x), pair(indices.y), pair(indices.z), pair(indices.w));
    }

    DEVICE void multiply_into(float (&sums)[ROWS / 16][OUTPUT_FRAGMENTS][4], const QuantizedWeights& weights,
                              int first_column, int rows) const {
        constexpr int SLICES_PER_GROUP = Encoding::MIN_GROUP == 16 ? 2 : SLICES_PER_CHUNK;
        uint4 own[OUTPUT_FRAGMENTS];
        u32 scale[OUTPUT_FRAGMENTS], zero[OUTPUT_FRAGMENTS];
        UNROLL for (int slice = 0; slice < SLICES; slice++) {
            if (slice % SLICES_PER_CHUNK == 0) {
                UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) own[o] = codes[slice / SLICES_PER_CHUNK][o][threadIdx.x];
            }
            if (slice % SLICES_PER_GROUP == 0) load_group(scale, zero, weights, first_column, slice);

            uint4 right[OUTPUT_FRAGMENTS];
            UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) {
                const u32 words[] = {own[o].x, own[o].y, own[o].z, own[o].w};
                const int first = slice % SLICES_PER_CHUNK * CODE_CHUNKS;
                const uint4 exact = Encoding::widen(words[first], words[first + CODE_CHUNKS - 1], zero[o]);
                right[o] = make_uint4(multiply_pair(exact.x, scale[o]), multiply_pair(exact.y, scale[o]),
                                      multiply_pair(exact.z, scale[o]), multiply_pair(exact.w, scale[o]));
            }
            UNROLL for (int r = 0; r < ROWS / 16; r++) {
                if (r * 16 >= rows) break;
                const int row = r * 16 + fragment_row(), chunk = slice * 4 + lane() % 4;
                multiply_slice(sums[r], inputs[row][chunk], inputs[row + 8][chunk], right);
            }
        }
    }

    DEVICE void load_group(u32 (&scale)[OUTPUT_FRAGMENTS], u32 (&zero)[OUTPUT_FRAGMENTS], const QuantizedWeights& weights,
                           int first_column, int slice) const {
        UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) {
            scale[o] = PAIR_OF_ONES;
            zero[o] = Encoding::DEFAULT_ZERO;
        }
        if (!weights.group_scales) return;
        const int row = (first_column % weights.group_size + column_of(slice, lane() % 4)) / weights.group_size;
        scales.load(scale, row);
        UNROLL for (int o = 0; o < OUTPUT_FRAGMENTS; o++) scale[o] = Encoding::scale(scale[o]);
        if (Encoding::DEFAULT_ZERO != 0 && weights.zeros) zeros.load(zero, row);
    }
};

// As multiply_few_rows. The sums must start as zeros.
template <typename Encoding, int ROWS, typename InputRow>
DEVICE void multiply_quantized(float (&sums)[ROWS / 16][OUTPUT_FRAGMENTS][4], InputRow input_row, int rows,
                               const QuantizedWeights& weights, int first_output, int first_iteration, int num_iterations) {
    // The stages and their bytes must match quantized.rs.
    constexpr int NUM_STAGES = ROWS == 16 ? 4 : 2;
    constexpr int INPUT_BYTES = ROWS * 320, CODE_BYTES = Encoding::BITS * 2048, SCALE_AND_ZERO_BYTES = 2048;
    static_assert(sizeof(Stage<Encoding, ROWS>) <= INPUT_BYTES + CODE_BYTES + SCALE_AND_ZERO_BYTES);
    auto stages = reinterpret_cast<Stage<Encoding, ROWS>*>(dynamic_shared);
    auto fetch = [&](int iteration, int stage) {
        stages[stage].fetch_weights(weights, (first_iteration + iteration) * DEPTH, first_output);
        stages[stage].fetch_inputs(weights, (first_iteration + iteration) * DEPTH, input_row, rows);
    };
    auto compute = [&](int iteration, int stage) {
        stages[stage].multiply_into(sums, weights, (first_iteration + iteration) * DEPTH, rows);
    };
    pipeline<NUM_STAGES>(num_iterations, fetch, compute);

    const int column = first_output + warp_output() + lane() % 4 * CHUNK;
    if (fragment_row() >= rows || column >= weights.outputs) return;
    const Chunk row_scales = load_chunk(weights.row_scales + column);
    UNROLL for (int r = 0; r < ROWS / 16; r++) {
        UNROLL for (int i = 0; i < 4 * OUTPUT_FRAGMENTS; i++) sums[r][i / 4][i % 4] *= row_scales.at[i / 4 * 2 + i % 2];
    }
}
