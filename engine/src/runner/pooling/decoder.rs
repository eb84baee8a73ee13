//! Embeddings from a decoder: each input's last token's state, after the final norm.
//!
//! The scheduler of generation gives each input its blocks, and cuts a long one into chunks.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use inflight_kernels::{BLOCK_TOKENS, Batch};

use crate::kv::{CacheManager, CacheOptions};
use crate::model::{Executor, PoolingExecutor, PoolingInput};
use crate::runner::Limits;
use crate::scheduler::{Scheduler, SequenceId, SequenceOptions};

const ONLY_THE_PROMPT: SequenceOptions =
    SequenceOptions { priority: 0, cache_salt: None, scores_prompt: false, max_tokens: 0, lora: None };

pub struct LastTokenPooling {
    executor: Box<dyn Executor>,
    /// Empty between calls of `pool`.
    scheduler: Scheduler,
}

impl LastTokenPooling {
    pub fn new(executor: Box<dyn Executor>, limits: Limits) -> Self {
        let options = CacheOptions {
            num_blocks: limits.num_blocks,
            block_tokens: BLOCK_TOKENS,
            max_chunk: limits.max_num_batched_tokens,
            prefix_caching: false,
        };
        let kv = CacheManager::new(&executor.cache_shape(), options);
        Self { scheduler: Scheduler::new(limits.max_num_seqs, limits.max_num_batched_tokens, kv), executor }
    }

    /// Starts a forward pass, and returns the inputs that it completes, in the order of its scored rows.
    fn start_step(&mut self) -> Result<Vec<SequenceId>> {
        let chunks = self.scheduler.schedule(usize::MAX).chunks;
        ensure!(!chunks.is_empty(), "the cache has no room for an input");
        let mut batch = Batch::default();
        let mut completed = Vec::new();
        for &(id, num_tokens) in &chunks {
            let pending = self.scheduler.pending(id);
            let rows = batch.push(&pending.tokens[..num_tokens], pending.first_position, pending.cache.slots());
            if num_tokens == pending.tokens.len() {
                batch.scored_rows.push(rows.end - 1);
                completed.push(id);
            }
        }
        self.executor.start_forward(&batch)?;
        for (id, num_tokens) in chunks {
            self.scheduler.advance(id, num_tokens, None);
        }
        Ok(completed)
    }
}

impl PoolingExecutor for LastTokenPooling {
    fn pool(&mut self, inputs: Vec<PoolingInput>, is_abandoned: &dyn Fn(usize) -> bool) -> Result<Vec<Vec<f32>>> {
        let mut outputs = vec![Vec::new(); inputs.len()];
        let mut unfinished = BTreeSet::new();
        for (id, input) in (0..).zip(inputs) {
            self.scheduler.add(id, input.tokens, ONLY_THE_PROMPT);
            unfinished.insert(id);
        }
        while !unfinished.is_empty() {
            let completed = self.start_step()?;
            if !completed.is_empty() {
                let states = self.executor.read_final_states()?;
                for (&id, state) in completed.iter().zip(states.chunks(states.len() / completed.len())) {
                    outputs[id as usize] = state.to_vec();
                }
            }
            for id in unfinished.extract_if(.., |&id| completed.contains(&id) || is_abandoned(id as usize)) {
                self.scheduler.remove(id);
            }
        }
        Ok(outputs)
    }
}
