// One layer's view of the cache. Its part of a page is [key head][keys, values][token][dimension], so a head's block is
// one stretch of memory. kv_layout.rs says how layers share pages.
#pragma once
#include "minifloat.cuh"

// `tables` and `cache` start at this layer's entry of the first block, and at its part of the first page. The cache's
// numbers are bf16, or E4M3.
#define CACHE_PARAMETERS(CONST) \
    const int *__restrict__ tables, int pages_per_block, CONST void *__restrict__ cache, int page_stride, int cache_is_fp8
#define CACHE_ARGUMENTS tables, pages_per_block, cache, page_stride, cache_is_fp8

// In numbers, where the keys start of the block that holds `position`, in the sequence whose table starts at `table`.
DEVICE size_t block_keys(CACHE_PARAMETERS(const), int table, int position, int kv_head, int dim) {
    const int page = tables[table + position / BLOCK_TOKENS * pages_per_block];
    return size_t(page) * page_stride + kv_head * 2 * BLOCK_TOKENS * dim;
}

DEVICE int key_to_value(int dim) { return BLOCK_TOKENS * dim; }
