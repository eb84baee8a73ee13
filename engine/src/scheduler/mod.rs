//! Decides what each step computes.
//!
//! There is no prefill phase and no decode phase: each sequence's computed tokens catch up with its known tokens,
//! most urgent and then oldest first, under one token budget. A sequence that has caught up gets a new token.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use crate::kv::{BlockHash, BlockId, BlockTable, KvBlocks};

/// Must rise with the order of arrival.
pub type SequenceId = u64;

/// Each needs a row of logits as wide as the vocabulary, so a step takes only this many.
pub const MAX_SCORED_PROMPT_TOKENS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct SequenceOptions {
    /// Lower runs first.
    pub priority: i64,
    pub cache_salt: Option<BlockHash>,
    /// Every token of the prompt needs logits, which the prefix cache does not keep.
    pub scores_prompt: bool,
}

struct Sequence {
    priority: i64,
    /// Until the first token is generated.
    scores_prompt: bool,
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
    /// Both hold a priority with each id, which makes their order the order of service.
    waiting: BTreeSet<(i64, SequenceId)>,
    running: Vec<(i64, SequenceId)>,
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

    pub fn add(&mut self, id: SequenceId, prompt: Vec<u32>, options: SequenceOptions) {
        let SequenceOptions { priority, cache_salt, scores_prompt } = options;
        let table = BlockTable::new(cache_salt);
        self.sequences.insert(id, Sequence { priority, scores_prompt, tokens: prompt, num_computed_tokens: 0, table });
        self.waiting.insert((priority, id));
    }

    pub fn remove(&mut self, id: SequenceId) {
        let Some(mut sequence) = self.sequences.remove(&id) else { return };
        self.kv.free(&mut sequence.table);
        if !self.waiting.remove(&(sequence.priority, id)) {
            self.running.retain(|&(_, other)| other != id);
        }
    }

    /// The running sequences that lack only their newest token.
    pub fn num_decoding(&self) -> usize {
        self.running.iter().filter(|(_, id)| self.pending(*id).tokens.len() == 1).count()
    }

    /// `max_tokens` lowers the budget for this step.
    pub fn schedule(&mut self, max_tokens: usize) -> Step {
        let mut step = Step::default();
        let (mut budget, mut scoring_budget) = (self.max_num_batched_tokens.min(max_tokens), MAX_SCORED_PROMPT_TOKENS);
        self.running.sort_unstable();
        // A token is kept back for each stream further on, or a prompt ahead of them could take every step whole.
        let (mut next, mut kept_back) = (0, self.num_decoding());
        while budget > 0 && (next < self.running.len() || self.admit(&mut step)) {
            let (_, id) = self.running[next];
            let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
            if !self.kv.grow(&mut sequence.table, sequence.tokens.len()) {
                self.preempt_last(&mut step);
                continue;
            }
            let lacking = sequence.tokens.len() - sequence.num_computed_tokens;
            kept_back = kept_back.saturating_sub(usize::from(lacking == 1));
            let mut num_tokens = lacking.min(budget.saturating_sub(kept_back).max(1));
            if sequence.scores_prompt {
                num_tokens = num_tokens.min(scoring_budget);
                scoring_budget -= num_tokens;
            }
            step.chunks.extend((num_tokens > 0).then_some((id, num_tokens)));
            budget -= num_tokens;
            next += 1;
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
        sequence.scores_prompt &= new_token.is_none();
    }

    /// Starts the first waiting sequence. It takes blocks for its whole prompt at once: admitting a prompt that
    /// cannot finish would only get it preempted.
    fn admit(&mut self, step: &mut Step) -> bool {
        let has_room = step.preempted.is_empty() && self.running.len() < self.max_num_seqs;
        let Some(&(_, id)) = self.waiting.first().filter(|_| has_room) else { return false };
        let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
        let allocated = self.kv.allocate(&mut sequence.table, &sequence.tokens, !sequence.scores_prompt);
        let Some(num_cached_tokens) = allocated else { return false };
        sequence.num_computed_tokens = num_cached_tokens;
        self.running.extend(self.waiting.pop_first());
        step.admitted.push((id, num_cached_tokens));
        true
    }

    /// The last in the order of service gives way, so the first can always finish.
    fn preempt_last(&mut self, step: &mut Step) {
        let (priority, id) = self.running.pop().expect("the sequence that needs a block is running");
        let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
        self.kv.free(&mut sequence.table);
        sequence.num_computed_tokens = 0;
        self.waiting.insert((priority, id));
        step.preempted.push(id);
    }
}
