//! How much the engine takes on, from the flags, the model and the device.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use inflight_flags::{CapacityArgs, ContextLength};
use inflight_kernels::KvLayout;

use crate::kv::{self, STATES_PER_SEQUENCE};
use crate::model::{CacheSize, ModelConfig, NoRoomFor};
use crate::runner::Limits;
use crate::speculation::Speculation;

/// Where there is no room for [`STATES_PER_SEQUENCE`], one state in this many is still kept for snapshots.
const STATES_PER_SNAPSHOT: usize = 4;

pub struct Defaults {
    pub max_num_seqs: usize,
    pub max_num_batched_tokens: usize,
}

pub struct Capacity {
    pub max_model_len: usize,
    pub max_num_seqs: usize,
    pub max_num_batched_tokens: usize,
    /// Whether a small cache shortens the context instead of being refused.
    fit_context: bool,
    kv_layout: KvLayout,
    /// Of one sequence. Zero for a model without recurrent layers.
    state_bytes: usize,
    /// These two size the cache, if flags give them. The bytes include the states.
    chosen_blocks: Option<usize>,
    chosen_bytes: Option<usize>,
    prefix_caching: bool,
    target_step: Duration,
    speculation: Option<Speculation>,
}

impl Capacity {
    pub fn new(
        args: &CapacityArgs,
        config: &ModelConfig,
        defaults: Defaults,
        fixed_cost_in_rows: usize,
    ) -> Result<Self> {
        let max_model_len = args.context_within(config.max_positions)?;
        let max_num_seqs = args.max_num_seqs.map_or(defaults.max_num_seqs, usize::from);
        let token_budget =
            args.max_num_batched_tokens.map_or(defaults.max_num_batched_tokens.max(max_num_seqs), usize::from);
        Ok(Self {
            max_model_len,
            // Every running sequence takes a token of each step.
            max_num_seqs: max_num_seqs.min(token_budget),
            max_num_batched_tokens: token_budget,
            fit_context: matches!(args.max_model_len, Some(ContextLength::WhatFits)),
            kv_layout: config.kv_layout(),
            state_bytes: config.state_bytes(),
            chosen_blocks: args.num_gpu_blocks_override.map(usize::from),
            chosen_bytes: args.kv_cache_memory_bytes.map(|size| size.get()),
            prefix_caching: !args.no_enable_prefix_caching,
            target_step: Duration::from_millis(args.target_step_ms.into()),
            speculation: args.speculative_config.map(|config| Speculation {
                max_draft_tokens: config.num_speculative_tokens,
                min_match: config.prompt_lookup_min,
                max_match: config.prompt_lookup_max,
                fixed_cost_in_rows,
            }),
        })
    }

    /// The keys and values of one sequence of full length.
    fn context_bytes(&self) -> usize {
        self.blocks_for(self.max_model_len) * self.block_bytes()
    }

    /// `usual_kv_bytes` or one context, unless a flag gives the blocks, and as many states as are of use.
    pub fn wanted_bytes(&self, usual_kv_bytes: usize) -> usize {
        let for_blocks = match self.chosen_blocks {
            Some(num_blocks) => num_blocks.saturating_mul(self.block_bytes()),
            None => usual_kv_bytes.max(self.context_bytes()),
        };
        for_blocks.saturating_add(self.wanted_states().saturating_mul(self.state_bytes))
    }

    /// The size that the flags chose, or else `default_bytes`. A cache below one context would admit a request
    /// that it can never finish.
    pub fn cache_size(&self, default_bytes: usize) -> Result<CacheSize> {
        let bytes = self.chosen_bytes.unwrap_or(default_bytes);
        let num_states = self.num_states(bytes);
        let bytes_for_blocks = bytes.saturating_sub(num_states * self.state_bytes);
        let num_blocks = self.chosen_blocks.unwrap_or(bytes_for_blocks / self.block_bytes());
        ensure!(
            u32::try_from(num_blocks.saturating_mul(self.kv_layout.pages_per_block())).is_ok(),
            "a KV cache of {num_blocks} blocks is too large; lower {}",
            self.kv_cache_flag()
        );
        let longest = self.longest_context(num_blocks);
        if longest < self.max_model_len && !(self.fit_context && longest > 0) {
            return Err(self.too_small(longest));
        }
        Ok(CacheSize { num_blocks, num_states })
    }

    pub fn bytes_of(&self, size: CacheSize) -> usize {
        size.num_blocks.saturating_mul(self.block_bytes()).saturating_add(size.num_states * self.state_bytes)
    }

    fn too_small(&self, longest_context: usize) -> anyhow::Error {
        let state_bytes = self.fewest_states() * self.state_bytes;
        let beside = match state_bytes {
            0 => String::new(),
            _ => format!(" beside {} of recurrent states", ByteSize(state_bytes as u64)),
        };
        let or_shorten = if longest_context > 0 { "lower --max-model-len, or " } else { "" };
        anyhow!(
            "the KV cache holds {longest_context} tokens{beside}, less than one context of {}; {or_shorten}give the cache \
             {} MiB (--kv-cache-memory-bytes)",
            self.max_model_len,
            (self.context_bytes() + state_bytes).div_ceil(1 << 20),
        )
    }

    /// The flag with which the user can make the KV cache smaller.
    fn kv_cache_flag(&self) -> &'static str {
        if self.chosen_blocks.is_some() { "--num-gpu-blocks-override" } else { "--kv-cache-memory-bytes" }
    }

    fn block_bytes(&self) -> usize {
        self.kv_layout.pages_per_block() * self.kv_layout.page_bytes()
    }

    /// Fewer than its tokens fill, where layers have a window.
    fn blocks_for(&self, num_tokens: usize) -> usize {
        kv::max_pages(&self.kv_layout.groups, num_tokens, self.max_num_batched_tokens)
            .div_ceil(self.kv_layout.pages_per_block())
    }

    /// Up to `max_model_len`.
    fn longest_context(&self, num_blocks: usize) -> usize {
        let (mut fits, mut too_long) = (0, self.max_model_len + 1);
        while too_long - fits > 1 {
            let middle = fits.midpoint(too_long);
            if self.blocks_for(middle) <= num_blocks {
                fits = middle;
            } else {
                too_long = middle;
            }
        }
        fits
    }

    /// A sequence that starts from a snapshot needs a slot beside it.
    fn fewest_states(&self) -> usize {
        if self.prefix_caching { 2 } else { 1 }
    }

    fn wanted_states(&self) -> usize {
        if self.prefix_caching {
            self.max_num_seqs.saturating_mul(STATES_PER_SEQUENCE).saturating_add(1)
        } else {
            self.max_num_seqs
        }
    }

    /// States get half of the cache, or more if keys and values have no use for the rest. They leave room for one context.
    ///
    /// Of 40 GB, with contexts of 8 GB and 256 sequences, they get 20. With contexts of 32 GB they get 8, and with two
    /// sequences of 1 GB as much of 38 as they can use.
    fn num_states(&self, cache_bytes: usize) -> usize {
        if self.state_bytes == 0 {
            return 0;
        }
        let holds_a_context = self.context_bytes() + self.fewest_states() * self.state_bytes <= cache_bytes;
        let for_blocks = match self.chosen_blocks {
            Some(num_blocks) => num_blocks.saturating_mul(self.block_bytes()),
            None if self.fit_context && !holds_a_context => cache_bytes / 2,
            None => {
                (cache_bytes / 2).clamp(self.context_bytes(), self.context_bytes().saturating_mul(self.max_num_seqs))
            }
        };
        (cache_bytes.saturating_sub(for_blocks) / self.state_bytes).clamp(self.fewest_states(), self.wanted_states())
    }

    /// Says what did not fit in the terms of the flags that size it. `free_bytes` is what was left for the KV cache.
    pub fn explain(&self, no_room: NoRoomFor, free_bytes: usize) -> anyhow::Error {
        match no_room {
            NoRoomFor::Buffers => anyhow!(
                "the buffers for --max-num-batched-tokens {} and --max-num-seqs {} do not fit beside the weights; \
                 lower these flags",
                self.max_num_batched_tokens,
                self.max_num_seqs,
            ),
            NoRoomFor::LoraSlots => no_room.into(),
            NoRoomFor::KvCache(size) => anyhow!(
                "the KV cache takes {}, and the model leaves {} free; lower {}",
                ByteSize(self.bytes_of(size) as u64),
                ByteSize(free_bytes as u64),
                self.kv_cache_flag(),
            ),
        }
    }

    pub fn limits(&self, CacheSize { num_blocks, num_states }: CacheSize) -> Limits {
        let Self { mut max_num_seqs, max_num_batched_tokens, prefix_caching, target_step, speculation, .. } = *self;
        let max_model_len = self.longest_context(num_blocks);
        if num_states > 0 {
            let num_snapshots = if prefix_caching { num_states.div_ceil(STATES_PER_SNAPSHOT) } else { 0 };
            max_num_seqs = max_num_seqs.min(num_states - num_snapshots);
        }
        Limits {
            max_model_len,
            max_num_seqs,
            max_num_batched_tokens,
            num_blocks,
            prefix_caching,
            target_step,
            speculation,
        }
    }
}
