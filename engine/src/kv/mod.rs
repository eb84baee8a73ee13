//! Who holds which part of the cache. Only ids live here; the tensors are the backend's.
//!
//! A sequence has a table of blocks in each `group` of layers, and all groups draw on one `pool` of pages. If the model has
//! recurrent layers, the sequence also has a slot among the `states`. `prefix` names what can be reused.

mod group;
mod pool;
mod prefix;
mod states;

use inflight_kernels::{BLOCK_TOKENS, BlockTable, CacheGroup, CacheSlots};

use self::group::Group;
use self::pool::{BlockId, BlockPool};
pub use self::prefix::BlockHash;
pub use self::states::{LastRow, STATES_PER_SEQUENCE};
use self::states::{REWRITTEN_TOKENS, SequenceState, StatePool};

/// What a model keeps for each sequence.
#[derive(Clone, Debug)]
pub struct CacheShape {
    pub groups: Vec<CacheGroup>,
    /// The slots for recurrent states. A model without such layers has none.
    pub num_states: usize,
}

impl CacheShape {
    pub fn full_attention() -> Self {
        Self { groups: vec![CacheGroup { window: None, pages_per_block: 1 }], num_states: 0 }
    }
}

/// The most pages that a sequence of `num_tokens` holds at once, if no step computes more than `max_chunk` of them.
pub fn max_pages(groups: &[CacheGroup], num_tokens: usize, max_chunk: usize) -> usize {
    let in_group = |&group: &CacheGroup| {
        Group::new(group, BLOCK_TOKENS, max_chunk).wanted(0, num_tokens).len() * group.pages_per_block
    };
    groups.iter().map(in_group).sum()
}

/// One sequence's part of the cache.
pub struct SequenceCache {
    /// Blocks are shared only between sequences with the same salt.
    salt: Option<BlockHash>,
    /// A hash for each full block of the sequence's tokens. They outlive a preemption.
    hashes: Vec<BlockHash>,
    /// One for each group, while it runs.
    tables: Vec<BlockTable>,
    state: Option<SequenceState>,
    num_published: usize,
}

impl SequenceCache {
    pub fn new(salt: Option<BlockHash>) -> Self {
        Self { salt, hashes: Vec::new(), tables: Vec::new(), state: None, num_published: 0 }
    }

    pub fn slots(&self) -> CacheSlots {
        CacheSlots { tables: self.tables.clone(), state: self.state.as_ref().map(SequenceState::slots) }
    }

    /// The most tokens that its next step may compute.
    pub fn max_chunk(&self, num_computed: usize) -> usize {
        self.state.as_ref().and_then(|state| state.tokens_until_snapshot(num_computed)).unwrap_or(usize::MAX)
    }
}

#[derive(Clone, Copy)]
pub struct CacheOptions {
    /// Each is a block in every group.
    pub num_blocks: usize,
    pub block_tokens: usize,
    /// The most tokens that a step computes for one sequence.
    pub max_chunk: usize,
    pub prefix_caching: bool,
}

pub struct CacheManager {
    block_tokens: usize,
    prefix_caching: bool,
    groups: Vec<Group>,
    pool: BlockPool,
    states: Option<StatePool>,
}

/// What the prefix cache has of a prompt.
#[derive(Default)]
struct Hit {
    /// All that need not be computed.
    usable_blocks: usize,
    /// In the groups without a window. A recurrent state, or a window's blocks, may be missing there.
    blocks_in_full_groups: usize,
    snapshot: Option<BlockId>,
}

impl CacheManager {
    pub fn new(shape: &CacheShape, options: CacheOptions) -> Self {
        let CacheOptions { num_blocks, block_tokens, max_chunk, prefix_caching } = options;
        let pages_per_block: usize = shape.groups.iter().map(|group| group.pages_per_block).sum();
        Self {
            block_tokens,
            prefix_caching,
            groups: shape.groups.iter().map(|&group| Group::new(group, block_tokens, max_chunk)).collect(),
            pool: BlockPool::new(num_blocks * pages_per_block),
            states: (shape.num_states > 0).then(|| StatePool::new(shape.num_states)),
        }
    }

    /// The share that sequences hold, of the pages or of the states, whichever is more. What is kept only for the prefix
    /// cache is free.
    pub fn usage(&self) -> f64 {
        self.pool.usage().max(self.states.as_ref().map_or(0.0, StatePool::usage))
    }

    /// Gives an empty `cache` all that it needs for `tokens`, or nothing. Returns how many tokens are already computed.
    pub fn allocate(&mut self, cache: &mut SequenceCache, tokens: &[u32], reuse: bool) -> Option<usize> {
        let hit = if reuse && self.prefix_caching { self.find_prefix(cache, tokens) } else { Hit::default() };
        let num_computed = hit.usable_blocks * self.block_tokens;
        let mut cached_by_group = Vec::new();
        let mut num_pages = 0;
        for (index, group) in self.groups.iter().enumerate() {
            let wanted = group.wanted(group.first_needed(num_computed), tokens.len());
            let hashes = &cache.hashes[wanted.start..hit.usable_blocks];
            let cached: Vec<BlockId> = hashes.iter().filter_map(|&hash| self.pool.find(&(index, hash))).collect();
            let num_shared = cached.iter().filter(|&&id| self.pool.is_held(id)).count();
            num_pages += (wanted.len() - num_shared) * group.pages_per_block;
            cached_by_group.push(cached);
        }
        if num_pages > self.pool.num_free() {
            return None;
        }
        let planned_snapshots = self.plan_snapshots(&hit, tokens.len());
        if let Some(states) = &mut self.states {
            cache.state = Some(states.start(hit.snapshot, planned_snapshots)?);
        }

        for (group, cached) in self.groups.iter().zip(cached_by_group) {
            let num_freed_pages = group.first_needed(num_computed) * group.pages_per_block;
            let mut table = BlockTable { num_freed_pages, pages: Vec::new() };
            for id in cached {
                self.pool.share(id);
                table.pages.extend(self.pool.pages(id));
            }
            cache.tables.push(table);
        }
        cache.num_published = hit.usable_blocks;
        self.grow(cache, tokens.len()).then_some(num_computed)
    }

    /// The longest prefix after which every group has the blocks that the next token sees, and there is a state.
    fn find_prefix(&self, cache: &mut SequenceCache, tokens: &[u32]) -> Hit {
        // The last token is always recomputed: its logits pick the next one.
        let reusable = &tokens[..tokens.len() - 1];
        prefix::extend_hashes(&mut cache.hashes, cache.salt, reusable, self.block_tokens);
        let mut hit = Hit::default();
        // For each group, the first of the unbroken run of cached blocks that ends at this length.
        let mut run_starts = vec![0; self.groups.len()];
        for (length, &hash) in (1..).zip(&cache.hashes[..reusable.len() / self.block_tokens]) {
            for (index, group) in self.groups.iter().enumerate() {
                match self.pool.find(&(index, hash)) {
                    Some(_) => {}
                    None if group.has_window() => run_starts[index] = length,
                    None => return hit,
                }
            }
            hit.blocks_in_full_groups = length;
            let window_is_cached =
                |(group, &start): (&Group, &usize)| start <= group.first_needed(length * self.block_tokens);
            let snapshot = self.states.as_ref().and_then(|states| states.find(hash));
            if self.groups.iter().zip(&run_starts).all(window_is_cached)
                && (self.states.is_none() || snapshot.is_some())
            {
                hit.usable_blocks = length;
                hit.snapshot = snapshot;
            }
        }
        hit
    }

    /// The lengths at which a prompt of `num_tokens` is to leave snapshots that stay. `states` says why these.
    fn plan_snapshots(&self, hit: &Hit, num_tokens: usize) -> Vec<usize> {
        if !self.prefix_caching {
            return Vec::new();
        }
        let before_the_end = num_tokens.saturating_sub(REWRITTEN_TOKENS) / self.block_tokens;
        [hit.blocks_in_full_groups, before_the_end].map(|blocks| blocks * self.block_tokens).to_vec()
    }

    /// Whether there are pages enough to give each sequence room for its number of tokens.
    pub fn can_grow_all<'a>(&self, wanted: impl Iterator<Item = (&'a SequenceCache, usize)>) -> bool {
        let mut num_pages = 0;
        for (cache, num_tokens) in wanted {
            for (group, table) in self.groups.iter().zip(&cache.tables) {
                num_pages += group.num_missing_blocks(table, num_tokens) * group.pages_per_block;
            }
        }
        num_pages <= self.pool.num_free()
    }

    /// Adds blocks until there is room for `num_tokens`, or in a window for the next chunk of them. Returns false if the
    /// pool runs out first.
    pub fn grow(&mut self, cache: &mut SequenceCache, num_tokens: usize) -> bool {
        self.groups.iter().zip(&mut cache.tables).all(|(group, table)| group.grow(table, num_tokens, &mut self.pool))
    }

    /// Gives back the room beyond `num_tokens`.
    pub fn shrink(&mut self, cache: &mut SequenceCache, num_tokens: usize) {
        for (group, table) in self.groups.iter().zip(&mut cache.tables) {
            group.shrink(table, num_tokens, &mut self.pool);
        }
    }

    /// Notes that a step has started, after which these tokens are `computed`. Offers their full blocks to later
    /// sequences, and releases those that have left a window.
    ///
    /// A row that is to be repeated is not among the `computed`.
    pub fn advance(&mut self, cache: &mut SequenceCache, computed: &[u32], last_row: LastRow) {
        if let (Some(states), Some(state)) = (&mut self.states, &mut cache.state) {
            states.advance(state, last_row);
        }
        if self.prefix_caching {
            self.publish(cache, computed);
        }
        for (group, table) in self.groups.iter().zip(&mut cache.tables) {
            group.slide(table, computed.len(), &mut self.pool);
        }
    }

    fn publish(&mut self, cache: &mut SequenceCache, computed: &[u32]) {
        prefix::extend_hashes(&mut cache.hashes, cache.salt, computed, self.block_tokens);
        let num_full = computed.len() / self.block_tokens;
        for block in cache.num_published..num_full {
            for (index, (group, table)) in self.groups.iter().zip(&cache.tables).enumerate() {
                self.pool.publish((index, cache.hashes[block]), group.id(table, block));
            }
        }
        cache.num_published = num_full;

        let is_at_end_of_block = num_full > 0 && computed.len().is_multiple_of(self.block_tokens);
        if is_at_end_of_block && let (Some(states), Some(state)) = (&mut self.states, &mut cache.state) {
            states.take_snapshot(state, computed.len(), cache.hashes[num_full - 1]);
        }
    }

    /// Takes all that the sequence has used or left out of the prefix cache.
    pub fn withdraw(&mut self, cache: &SequenceCache) {
        for &hash in &cache.hashes {
            for index in 0..self.groups.len() {
                self.pool.forget(&(index, hash));
            }
            if let Some(states) = &mut self.states {
                states.forget(hash);
            }
        }
    }

    pub fn free(&mut self, cache: &mut SequenceCache) {
        for (group, table) in self.groups.iter().zip(cache.tables.drain(..)) {
            group.free(table, &mut self.pool);
        }
        if let (Some(states), Some(state)) = (&mut self.states, cache.state.take()) {
            states.free(state);
        }
    }
}
