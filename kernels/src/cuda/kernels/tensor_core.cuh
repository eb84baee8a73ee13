// Asynchronous copies into shared tiles, and the multiplication of their fragments.
//
// In a fragment, a lane's row is lane / 4 and its columns start at 2 * (lane % 4).
#pragma once
#include "common.cuh"

extern __shared__ uint4 dynamic_shared[];

DEVICE int fragment_row() { return lane() / 4; }
DEVICE int fragment_column() { return lane() % 4 * 2; }

// Starts copying a chunk to a shared address, or zeros if it is not `present`.
DEVICE void copy_async(u32 to, const void* from, bool present) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(to), "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until the whole block sees every committed group of copies but the last GROUPS_LEFT.
template <int GROUPS_LEFT>
DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(GROUPS_LEFT) : "memory");
    __syncthreads();
}

// Rows of WIDTH numbers in shared memory. A row's chunks are swizzled by its index, so that the eight rows which
// ldmatrix reads at once fall in different banks.
template <int WIDTH>
struct SharedTile {
    static constexpr int ROW_CHUNKS = WIDTH / CHUNK;
    // Short rows lie side by side in the 32 banks, which hold eight chunks.
    static constexpr int ROWS_IN_BANKS = ROW_CHUNKS < 8 ? 8 / ROW_CHUNKS : 1;
    u32 start;

    static DEVICE SharedTile at_row(int row) {
        return {u32(__cvta_generic_to_shared(dynamic_shared)) + row * WIDTH * u32(sizeof(bf16))};
    }

    DEVICE u32 address(int row, int chunk) const {
        return start + (row * ROW_CHUNKS + (chunk ^ (row & 7) / ROWS_IN_BANKS)) * 16;
    }

    DEVICE void copy_in(int row, int chunk, const bf16* from, bool present) const {
        copy_async(address(row, chunk), from, present);
    }

    DEVICE void store(int row, int chunk, uint4 bits) const {
        asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};"
                     :: "r"(address(row, chunk)), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w) : "memory");
    }

    // The left operand: 16 rows from `row`, 16 deep from `chunk`.
    DEVICE void load_left(u32 (&to)[4], int row, int chunk) const {
        load(to, address(row + lane() % 16, chunk + lane() / 16));
    }

    // Two right operands whose outputs are rows here: to[0..2] for 8 rows from `row`, to[2..4] for the next 8.
    DEVICE void load_right(u32 (&to)[4], int row, int chunk) const {
        load(to, address(row + lane() % 8 + lane() / 16 * 8, chunk + lane() / 8 % 2));
    }

    // Two right operands whose depth is 16 rows here: to[0..2] for `chunk`, to[2..4] for the next one.
    DEVICE void load_right_transposed(u32 (&to)[4], int row, int chunk) const {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(address(row + lane() % 16, chunk + lane() / 16)) : "memory");
    }

    static DEVICE void load(u32 (&to)[4], u32 from) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
    }
};

// sums (16 x 8) += left (16 x 16) * right (16 x 8). sums[0..2] are in the lane's row, sums[2..4] eight rows below.
DEVICE void multiply(float (&sums)[4], const u32 (&left)[4], u32 right_low, u32 right_high) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
}

// Runs compute(iteration, stage) for each iteration, with the next STAGES - 1 iterations already being fetched by
// fetch(iteration, stage).
template <int STAGES, typename Fetch, typename Compute>
DEVICE void pipeline(int num_iterations, Fetch fetch, Compute compute) {
    // Every iteration commits a group, even an empty one, so that counting groups tells which iteration has landed.
    auto start = [&](int iteration) {
        if (iteration < num_iterations) fetch(iteration, iteration % STAGES);
        commit_copies();
    };
    UNROLL for (int iteration = 0; iteration < STAGES - 1; iteration++) start(iteration);
#pragma unroll 1
    for (int iteration = 0; iteration < num_iterations; iteration++) {
        wait_for_copies<STAGES - 2>();  // all have now left the stage that is filled next
        start(iteration + STAGES - 1);
        compute(iteration, iteration % STAGES);
    }
}
