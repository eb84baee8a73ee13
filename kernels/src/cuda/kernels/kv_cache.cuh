// The cache is [block][key head][keys, values][token][dimension], so a head's page is one stretch of memory.
#pragma once
#include "common.cuh"

template <int DIM>
DEVICE size_t key_offset(int block, int token, int kv_head, int kv_heads) {
    return ((size_t(block) * kv_heads + kv_head) * 2 * BLOCK_TOKENS + token) * DIM;
}

template <int DIM>
constexpr int KEY_TO_VALUE = BLOCK_TOKENS * DIM;
