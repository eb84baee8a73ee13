// Number formats, the step's layout, and reductions.
#pragma once

typedef unsigned short bf16;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__
// Takes the threads in a block, then optionally how many blocks must fit a multiprocessor. Without that the compiler
// saves registers by leaving fewer loads in flight.
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void
#define UNROLL _Pragma("unroll")

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;
constexpr int BLOCK_TOKENS = 16;
// The numbers in one 16-byte access. Every width is a multiple of it.
constexpr int CHUNK = 8;
#define NEGATIVE_INFINITY __uint_as_float(0xff800000)
constexpr float LOG2_E = 1.44269504f;

// One token of the step, as step.rs writes it. A row that only pads the batch has position -1.
struct Row {
    int token;  // below zero: the one that the last pick chose at index ~token
    int position;
    int sequence;
};

DEVICE int lane() { return threadIdx.x % WARP; }
DEVICE int warp() { return threadIdx.x / WARP; }

DEVICE int divide_up(int count, int size) { return (count + size - 1) / size; }

DEVICE float widen(bf16 value) { return __uint_as_float(u32(value) << 16); }

DEVICE u32 narrow_pair(float first, float second) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

DEVICE bf16 narrow(float value) { return bf16(narrow_pair(value, 0.0f)); }

DEVICE float exp2_fast(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

// factor * sigmoid(x).
DEVICE float times_sigmoid(float factor, float x) { return __fdividef(factor, 1.0f + exp2_fast(-LOG2_E * x)); }

struct Chunk {
    float at[CHUNK];
};

DEVICE Chunk load_chunk(const bf16* from) {
    uint4 bits = *reinterpret_cast<const uint4*>(from);
    u32 pairs[] = {bits.x, bits.y, bits.z, bits.w};
    Chunk chunk;
    UNROLL for (int i = 0; i < CHUNK / 2; i++) {
        chunk.at[2 * i] = __uint_as_float(pairs[i] << 16);
        chunk.at[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000);
    }
    return chunk;
}

DEVICE Chunk load_chunk(const float* from) {
    float4 a = reinterpret_cast<const float4*>(from)[0], b = reinterpret_cast<const float4*>(from)[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

DEVICE void store_chunk(bf16* to, const Chunk& chunk) {
    const float* v = chunk.at;
    *reinterpret_cast<uint4*>(to) =
        make_uint4(narrow_pair(v[0], v[1]), narrow_pair(v[2], v[3]), narrow_pair(v[4], v[5]), narrow_pair(v[6], v[7]));
}

DEVICE void store_chunk(float* to, const Chunk& chunk) {
    const float* v = chunk.at;
    reinterpret_cast<float4*>(to)[0] = make_float4(v[0], v[1], v[2], v[3]);
    reinterpret_cast<float4*>(to)[1] = make_float4(v[4], v[5], v[6], v[7]);
}

DEVICE void add_chunk(Chunk& sum, const Chunk& addend) {
    UNROLL for (int i = 0; i < CHUNK; i++) sum.at[i] += addend.at[i];
}

DEVICE void scale_chunk(Chunk& values, float scale) {
    UNROLL for (int i = 0; i < CHUNK; i++) values.at[i] *= scale;
}

// In a grid of (row, piece of the row), where the calling thread's chunk starts.
DEVICE int own_column() { return (blockIdx.y * blockDim.x + threadIdx.x) * CHUNK; }

struct Add {
    template <typename T>
    DEVICE T operator()(T a, T b) const { return a + b; }
};

struct Max {
    template <typename T>
    DEVICE T operator()(T a, T b) const { return max(a, b); }
};

struct Min {
    template <typename T>
    DEVICE T operator()(T a, T b) const { return min(a, b); }
};

// Combines each group of LANES neighbouring lanes. All of them get the result.
template <int LANES = WARP, typename T, typename Combine>
DEVICE T warp_reduce(T value, Combine combine) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Every thread of the block must call it, and gets the result.
template <int THREADS, typename T, typename Combine>
DEVICE T block_reduce(T value, Combine combine) {
    constexpr int WARPS = THREADS / WARP;
    __shared__ T of_warp[WARPS];
    value = warp_reduce(value, combine);
    if (lane() == 0) of_warp[warp()] = value;
    __syncthreads();
    value = of_warp[lane() % WARPS];
    __syncthreads();  // the next call writes the same array
    return warp_reduce<WARPS>(value, combine);
}
