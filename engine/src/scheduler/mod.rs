//! Decides what each step computes.
//!
//! There is no prefill phase and no decode phase: each sequence's computed tokens catch up with its known tokens,
//! oldest sequence first, under one token budget. A sequence that has caught up gets a new token.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};

use crate::kv::{BlockId, BlockTable, KvBlocks};

pub type SequenceId = u64;

struct Sequence {
    tokens: Vec<u32>,
    num_computed_tokens: usize,
    table: BlockTable,
}

/// What one call of [`Scheduler::schedule`] decided.
#[derive(Debug, Default)]
pub struct Step {
    /// Each sequence that takes part, and how many of its tokens are computed.
    pub chunks: Vec<(SequenceId, usize)>,
    /// Each sequence that starts running, and how many of its tokens came from the prefix cache.
    pub admitted: Vec<(SequenceId, usize)>,
    pub preempted: Vec<SequenceId>,
}

/// The part of a sequence that is not computed yet.
pub struct Pending<'a> {
    pub tokens: &'a [u32],
    pub first_position: usize,
    pub blocks: &'a [BlockId],
}

pub struct Scheduler {
    max_num_seqs: usize,
    max_num_batched_tokens: usize,
    kv: KvBlocks,
    sequences: HashMap<SequenceId, Sequence>,
    waiting: VecDeque<SequenceId>,
    running: Vec<SequenceId>,
}

impl Scheduler {
    /// `kv` must be large enough for any one sequence at its full length.
    pub fn new(max_num_seqs: usize, max_num_batched_tokens: usize, kv: KvBlocks) -> Self {
        let (sequences, waiting, running) = Default::default();
        Self { max_num_seqs, max_num_batched_tokens, kv, sequences, waiting, running }
    }

    pub fn kv_cache_usage(&self) -> f64 {
        self.kv.usage()
    }

    pub fn add(&mut self, id: SequenceId, prompt: Vec<u32>) {
        self.sequences.insert(id, Sequence { tokens: prompt, num_computed_tokens: 0, table: BlockTable::default() });
        self.waiting.push_back(id);
    }

    pub fn remove(&mut self, id: SequenceId) {
        let Some(mut sequence) = self.sequences.remove(&id) else { return };
        self.kv.free(&mut sequence.table);
        match self.running.iter().position(|&other| other == id) {
            Some(index) => _ = self.running.remove(index),
            None => self.waiting.retain(|&other| other != id),
        }
    }

    pub fn schedule(&mut self) -> Step {
        let mut step = Step::default();
        let mut budget = self.max_num_batched_tokens;
        let mut next = 0;
        while budget > 0 && (next < self.running.len() || self.admit(&mut step)) {
            let id = self.running[next];
            let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
            if self.kv.grow(&mut sequence.table, sequence.tokens.len()) {
                let num_tokens = budget.min(sequence.tokens.len() - sequence.num_computed_tokens);
                step.chunks.push((id, num_tokens));
                budget -= num_tokens;
                next += 1;
            } else {
                self.preempt_newest(&mut step);
            }
        }
        step
    }

    pub fn pending(&self, id: SequenceId) -> Pending<'_> {
        let sequence = &self.sequences[&id];
        let first_position = sequence.num_computed_tokens;
        Pending { tokens: &sequence.tokens[first_position..], first_position, blocks: sequence.table.blocks() }
    }

    /// Records that a chunk was computed, and the token that it gave if it caught up.
    pub fn advance(&mut self, id: SequenceId, num_tokens: usize, new_token: Option<u32>) {
        let sequence = self.sequences.get_mut(&id).expect("scheduled sequences exist");
        sequence.num_computed_tokens += num_tokens;
        self.kv.publish(&mut sequence.table, &sequence.tokens[..sequence.num_computed_tokens]);
        sequence.tokens.extend(new_token);
    }

    /// Starts the first waiting sequence. It takes blocks for its whole prompt at once: admitting a prompt that
    /// cannot finish would only get it preempted.
    fn admit(&mut self, step: &mut Step) -> bool {
        let has_room = step.preempted.is_empty() && self.running.len() < self.max_num_seqs;
        let Some(&id) = self.waiting.front().filter(|_| has_room) else { return false };
        let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
        let Some(num_cached_tokens) = self.kv.allocate(&mut sequence.table, &sequence.tokens) else { return false };
        sequence.num_computed_tokens = num_cached_tokens;
        self.running.extend(self.waiting.pop_front());
        step.admitted.push((id, num_cached_tokens));
        true
    }

    /// The newest has the least to lose, and the oldest can then always finish.
    fn preempt_newest(&mut self, step: &mut Step) {
        let id = self.running.pop().expect("the sequence that needs a block is running");
        let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
        self.kv.free(&mut sequence.table);
        sequence.num_computed_tokens = 0;
        self.waiting.push_front(id);
        step.preempted.push(id);
    }
}
