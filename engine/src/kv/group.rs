//! Which blocks a sequence holds in one group of the cache: all of them, or those that its window still reaches.

use std::ops::Range;

use inflight_kernels::{BlockTable, CacheGroup};

use super::pool::{BlockId, BlockPool};

#[derive(Clone, Copy)]
pub struct Group {
    window: Option<usize>,
    pub pages_per_block: usize,
    block_tokens: usize,
    /// Enough for the window of a step's first token, and for the longest chunk after it.
    max_blocks: usize,
}

impl Group {
    pub fn new(CacheGroup { window, pages_per_block }: CacheGroup, block_tokens: usize, max_chunk: usize) -> Self {
        // One more, since these positions may begin anywhere in a block.
        let blocks_for =
            |window: usize| (window - 1).saturating_add(max_chunk).div_ceil(block_tokens).saturating_add(1);
        Self { window, pages_per_block, block_tokens, max_blocks: window.map_or(usize::MAX, blocks_for) }
    }

    pub fn has_window(self) -> bool {
        self.window.is_some()
    }

    /// The first block that the token after `num_computed` others sees.
    pub fn first_needed(self, num_computed: usize) -> usize {
        self.window.map_or(0, |window| (num_computed + 1).saturating_sub(window) / self.block_tokens)
    }

    /// The blocks to hold from `first` on, on the way to `num_tokens`.
    pub fn wanted(self, first: usize, num_tokens: usize) -> Range<usize> {
        first..num_tokens.div_ceil(self.block_tokens).min(first.saturating_add(self.max_blocks))
    }

    pub fn held(self, table: &BlockTable) -> Range<usize> {
        table.num_freed_pages / self.pages_per_block..(table.num_freed_pages + table.pages.len()) / self.pages_per_block
    }

    /// `block` is counted from position 0, and must be held.
    pub fn id(self, table: &BlockTable, block: usize) -> BlockId {
        table.pages[block * self.pages_per_block - table.num_freed_pages]
    }

    pub fn num_missing_blocks(self, table: &BlockTable, num_tokens: usize) -> usize {
        let held = self.held(table);
        self.wanted(held.start, num_tokens).end.saturating_sub(held.end)
    }

    /// Returns false if the pool runs out first.
    pub fn grow(self, table: &mut BlockTable, num_tokens: usize, pool: &mut BlockPool) -> bool {
        for _ in 0..self.num_missing_blocks(table, num_tokens) {
            let Some(id) = pool.take(self.pages_per_block) else { return false };
            table.pages.extend(pool.pages(id));
        }
        true
    }

    /// Releases the blocks beyond the first `num_tokens`.
    pub fn shrink(self, table: &mut BlockTable, num_tokens: usize, pool: &mut BlockPool) {
        let num_pages = num_tokens.div_ceil(self.block_tokens) * self.pages_per_block - table.num_freed_pages;
        for id in table.pages.drain(num_pages.min(table.pages.len())..).step_by(self.pages_per_block) {
            pool.release(id);
        }
    }

    /// Releases the blocks that no token after the first `num_computed` sees.
    pub fn slide(self, table: &mut BlockTable, num_computed: usize, pool: &mut BlockPool) {
        let num_pages = self.first_needed(num_computed) * self.pages_per_block - table.num_freed_pages;
        for id in table.pages.drain(..num_pages).step_by(self.pages_per_block) {
            pool.release(id);
        }
        table.num_freed_pages += num_pages;
    }

    pub fn free(self, table: BlockTable, pool: &mut BlockPool) {
        // The tail is freed first and so reused first: a block is of no use without the ones before it.
        for &id in table.pages.iter().step_by(self.pages_per_block).rev() {
            pool.release(id);
        }
    }
}
