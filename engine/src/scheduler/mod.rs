//! Decides what each step computes.
//!
//! There is no prefill phase and no decode phase: each sequence's computed tokens catch up with its known tokens,
//! most urgent and then oldest first, under one token budget. A sequence that has caught up gets a new token.
//!
//! [`Scheduler::schedule`] reserves room for a step, [`Scheduler::advance`] counts its tokens as computed, and
//! [`Scheduler::commit`] adds a new token. The next step may be scheduled before that token is known: the sequence
//! then has room for it, but it is in no list of tokens, so the prefix cache can never hash a stand-in for it.

mod lora_slots;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

pub use self::lora_slots::LoraId;
use self::lora_slots::SlotAssignments;
use crate::kv::{BlockHash, CacheManager, LastRow, SequenceCache};

/// Must rise with the order of arrival.
pub type SequenceId = u64;

/// For a prompt's scores, or for drafts. Each is a row of logits as wide as the vocabulary, so a step has only this many.
pub const MAX_EXTRA_SCORED_ROWS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct SequenceOptions {
    /// Lower runs first.
    pub priority: i64,
    pub cache_salt: Option<BlockHash>,
    /// Every token of the prompt needs logits, which the prefix cache does not keep.
    pub scores_prompt: bool,
    /// The most that it generates.
    pub max_tokens: usize,
    pub lora: Option<LoraId>,
}

struct Sequence {
    priority: i64,
    /// Until the first token is generated.
    scores_prompt: bool,
    prefix_cache: PrefixCacheUse,
    tokens: Vec<u32>,
    /// While its next token is being picked, which of that pick's choices gives it.
    pick_index: Option<usize>,
    max_len: usize,
    /// Those of a step that is still running count, since every later step runs after it.
    num_computed_tokens: usize,
    cache: SequenceCache,
    lora: Option<LoraId>,
    /// While it runs.
    lora_slot: Option<usize>,
}

/// What becomes of a sequence whose blocks are discarded.
pub enum Discarded {
    /// It took blocks from the prefix cache, so the NaN may be another's. It is queued to be computed in full.
    Requeued,
    /// Its own tokens made the NaN.
    AtFault,
}

#[derive(Clone, Copy, PartialEq)]
enum PrefixCacheUse {
    NotYet,
    /// Some of its blocks came from there.
    Used,
    Forbidden,
}

impl Sequence {
    /// The tokens that need keys and values: the known ones, and the one being picked unless it is the last.
    fn num_wanted_tokens(&self) -> usize {
        let num_known = self.tokens.len();
        if self.pick_index.is_some() && num_known + 1 < self.max_len { num_known + 1 } else { num_known }
    }

    fn num_lacking_tokens(&self) -> usize {
        self.num_wanted_tokens() - self.num_computed_tokens
    }

    fn free(&mut self, kv: &mut CacheManager, lora_slots: &mut SlotAssignments) {
        kv.free(&mut self.cache);
        if let Some(slot) = self.lora_slot.take() {
            lora_slots.release(slot);
        }
    }
}

/// An adapter changes every key and value. No client can choose such a salt, since theirs are not derived keys.
fn salt_with_lora(salt: Option<BlockHash>, lora: Option<LoraId>) -> Option<BlockHash> {
    let Some(lora) = lora else { return salt };
    let mut hasher = blake3::Hasher::new_derive_key("inflight: an adapter's prefixes");
    hasher.update(&lora.to_le_bytes());
    hasher.update(salt.as_ref().map_or(&[], |salt| salt.as_bytes()));
    Some(hasher.finalize())
}

/// What one call of [`Scheduler::schedule`] decided.
#[derive(Debug, Default)]
pub struct Step {
    /// Each sequence that takes part, and how many tokens this step computes for it.
    pub chunks: Vec<(SequenceId, usize)>,
    /// Each sequence that starts running, and how many of its tokens came from the prefix cache.
    pub admitted: Vec<(SequenceId, usize)>,
    pub preempted: Vec<SequenceId>,
    /// Each slot that must be written before the step, and a sequence whose adapter it gets.
    pub lora_writes: Vec<(usize, SequenceId)>,
}

/// The part of a sequence that is not computed yet.
pub struct Pending<'a> {
    pub tokens: &'a [u32],
    /// If it lacks only the token that is being picked, which choice gives that. `tokens` is then empty.
    pub pick_index: Option<usize>,
    pub first_position: usize,
    pub cache: &'a SequenceCache,
    pub lora_slot: Option<usize>,
}

pub struct Scheduler {
    max_num_seqs: usize,
    max_num_batched_tokens: usize,
    kv: CacheManager,
    lora_slots: SlotAssignments,
    newest: SequenceId,
    sequences: HashMap<SequenceId, Sequence>,
    /// Both hold a priority with each id, which makes their order the order of service.
    waiting: BTreeSet<(i64, SequenceId)>,
    running: Vec<(i64, SequenceId)>,
}

impl Scheduler {
    /// `kv` must be large enough for any one sequence at its full length.
    pub fn new(max_num_seqs: usize, max_num_batched_tokens: usize, kv: CacheManager) -> Self {
        Self {
            max_num_seqs,
            max_num_batched_tokens,
            kv,
            lora_slots: SlotAssignments::new(0),
            newest: 0,
            sequences: HashMap::new(),
            waiting: BTreeSet::new(),
            running: Vec::new(),
        }
    }

    pub fn with_lora_slots(self, num_slots: usize) -> Self {
        Self { lora_slots: SlotAssignments::new(num_slots), ..self }
    }

    pub fn loras_in_slots(&self) -> Vec<LoraId> {
        self.lora_slots.loras()
    }

    pub fn kv_cache_usage(&self) -> f64 {
        self.kv.usage()
    }

    pub fn add(&mut self, id: SequenceId, prompt: Vec<u32>, options: SequenceOptions) {
        let SequenceOptions { priority, cache_salt, scores_prompt, max_tokens, lora } = options;
        let sequence = Sequence {
            priority,
            scores_prompt,
            prefix_cache: PrefixCacheUse::NotYet,
            max_len: prompt.len().saturating_add(max_tokens),
            tokens: prompt,
            pick_index: None,
            num_computed_tokens: 0,
            cache: SequenceCache::new(salt_with_lora(cache_salt, lora)),
            lora,
            lora_slot: None,
        };
        self.newest = id;
        self.sequences.insert(id, sequence);
        self.waiting.insert((priority, id));
    }

    pub fn remove(&mut self, id: SequenceId) {
        let Some(mut sequence) = self.sequences.remove(&id) else { return };
        sequence.free(&mut self.kv, &mut self.lora_slots);
        if !self.waiting.remove(&(sequence.priority, id)) {
            self.running.retain(|&(_, other)| other != id);
        }
    }

    /// For a sequence whose scores were not finite. A NaN spoils the positions before it too, so none of its blocks may
    /// be shared again.
    pub fn discard_blocks(&mut self, id: SequenceId) -> Discarded {
        let Some(sequence) = self.sequences.get_mut(&id) else { return Discarded::AtFault };
        self.kv.withdraw(&sequence.cache);
        if sequence.prefix_cache != PrefixCacheUse::Used {
            return Discarded::AtFault;
        }
        sequence.prefix_cache = PrefixCacheUse::Forbidden;
        sequence.pick_index = None;
        self.running.retain(|&(_, other)| other != id);
        self.requeue(id);
        Discarded::Requeued
    }

    pub fn is_running(&self, id: SequenceId) -> bool {
        self.sequences.get(&id).is_some_and(|sequence| !self.waiting.contains(&(sequence.priority, id)))
    }

    /// The running sequences that lack only their newest token.
    pub fn num_decoding(&self) -> usize {
        self.running_sequences().filter(|sequence| sequence.num_lacking_tokens() == 1).count()
    }

    /// `max_tokens` lowers the budget for this step. While tokens are being picked, the step may be empty.
    pub fn schedule(&mut self, max_tokens: usize) -> Step {
        let mut step = Step::default();
        if self.must_wait_for_tokens() {
            return step;
        }
        let mut budget = self.max_num_batched_tokens.min(max_tokens);
        let mut scoring_budget = MAX_EXTRA_SCORED_ROWS;
        self.running.sort_unstable();
        // A token is kept back for each stream further on, or a prompt ahead of them could take every step whole.
        let mut kept_back = self.num_decoding();
        let mut next = 0;
        while budget > 0 && (next < self.running.len() || self.admit(&mut step)) {
            let (_, id) = self.running[next];
            let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
            let num_wanted_tokens = sequence.num_wanted_tokens();
            if !self.kv.grow(&mut sequence.cache, num_wanted_tokens) {
                self.preempt_last(&mut step);
                continue;
            }
            let lacking = sequence.num_lacking_tokens();
            if lacking == 1 {
                kept_back = kept_back.saturating_sub(1);
            }
            let mut num_tokens = lacking.min(budget.saturating_sub(kept_back).max(1));
            num_tokens = num_tokens.min(sequence.cache.max_chunk(sequence.num_computed_tokens));
            if sequence.scores_prompt {
                num_tokens = num_tokens.min(scoring_budget);
                scoring_budget -= num_tokens;
            }
            if num_tokens > 0 {
                step.chunks.push((id, num_tokens));
            }
            budget -= num_tokens;
            next += 1;
        }
        step
    }

    /// A step with a prompt in it is full.
    pub fn rows_for_drafts(&self, step: &Step) -> usize {
        if step.chunks.iter().any(|&(_, num_tokens)| num_tokens > 1) {
            return 0;
        }
        MAX_EXTRA_SCORED_ROWS.min(self.max_num_batched_tokens - step.chunks.len())
    }

    /// For a scheduled sequence: how many of `num_tokens` draft tokens it has room for. Nobody is preempted for them.
    ///
    /// Each one that is accepted is then counted with [`Scheduler::advance`].
    pub fn reserve_draft(&mut self, id: SequenceId, num_tokens: usize) -> usize {
        let sequence = self.sequences.get_mut(&id).expect("scheduled sequences exist");
        if sequence.pick_index.is_some() || sequence.num_lacking_tokens() != 1 {
            return 0;
        }
        // The last token of a sequence needs no row.
        let num_tokens = num_tokens.min(sequence.max_len - sequence.tokens.len() - 1);
        if self.kv.grow(&mut sequence.cache, sequence.tokens.len() + num_tokens) {
            return num_tokens;
        }
        self.kv.shrink(&mut sequence.cache, sequence.tokens.len());
        0
    }

    /// After a step with drafts: gives back the blocks of those that were rejected.
    pub fn release_drafts(&mut self) {
        for (_, id) in &self.running {
            let sequence = self.sequences.get_mut(id).expect("queued sequences exist");
            self.kv.shrink(&mut sequence.cache, sequence.tokens.len());
        }
    }

    /// Its prompt and its reply so far.
    pub fn tokens(&self, id: SequenceId) -> &[u32] {
        &self.sequences[&id].tokens
    }

    pub fn pending(&self, id: SequenceId) -> Pending<'_> {
        let sequence = &self.sequences[&id];
        let first_position = sequence.num_computed_tokens;
        let tokens = &sequence.tokens[first_position..];
        Pending {
            tokens,
            pick_index: sequence.pick_index,
            first_position,
            cache: &sequence.cache,
            lora_slot: sequence.lora_slot,
        }
    }

    /// Counts a started chunk as computed. `pick_index` is the choice that will give its next token, if it gets one.
    ///
    /// The token of the step before must have been committed.
    pub fn advance(&mut self, id: SequenceId, num_tokens: usize, pick_index: Option<usize>) {
        let sequence = self.sequences.get_mut(&id).expect("scheduled sequences exist");
        sequence.num_computed_tokens += num_tokens;
        self.kv.advance(&mut sequence.cache, &sequence.tokens[..sequence.num_computed_tokens], LastRow::Done);
        sequence.pick_index = pick_index;
        if pick_index.is_some() {
            sequence.scores_prompt = false;
        }
    }

    /// [`Scheduler::advance`] for a chunk whose token cannot be picked yet. The next step computes its last row again.
    pub fn advance_all_but_last(&mut self, id: SequenceId, num_tokens: usize) {
        let sequence = self.sequences.get_mut(&id).expect("scheduled sequences exist");
        sequence.num_computed_tokens += num_tokens - 1;
        self.kv.advance(&mut sequence.cache, &sequence.tokens[..sequence.num_computed_tokens], LastRow::ToBeRepeated);
    }

    /// Adds the token that was being picked.
    pub fn commit(&mut self, id: SequenceId, token: u32) {
        let sequence = self.sequences.get_mut(&id).expect("scheduled sequences exist");
        sequence.tokens.push(token);
        sequence.pick_index = None;
    }

    fn running_sequences(&self) -> impl Iterator<Item = &Sequence> {
        self.running.iter().map(|(_, id)| &self.sequences[id])
    }

    /// Nobody is preempted on a guess: a token that is being picked may end its sequence and free the blocks.
    fn must_wait_for_tokens(&self) -> bool {
        let wanted = self.running_sequences().map(|sequence| (&sequence.cache, sequence.num_wanted_tokens()));
        self.running_sequences().any(|sequence| sequence.pick_index.is_some()) && !self.kv.can_grow_all(wanted)
    }

    /// The first waiting sequence that does not wait for its adapter's turn, and the slot for that adapter.
    fn next_to_admit(&self) -> Option<(SequenceId, Option<usize>)> {
        let mut admission = self.lora_slots.admission();
        self.waiting.iter().find_map(|&(_, id)| match self.sequences[&id].lora {
            Some(lora) => admission.slot_for(lora, id).map(|slot| (id, Some(slot))),
            None => Some((id, None)),
        })
    }

    /// Starts a waiting sequence. It takes blocks for its whole prompt at once: admitting a prompt that
    /// cannot finish would only get it preempted.
    fn admit(&mut self, step: &mut Step) -> bool {
        if !step.preempted.is_empty() || self.running.len() >= self.max_num_seqs {
            return false;
        }
        let Some((id, lora_slot)) = self.next_to_admit() else { return false };
        let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
        let may_reuse = !sequence.scores_prompt && sequence.prefix_cache != PrefixCacheUse::Forbidden;
        let allocated = self.kv.allocate(&mut sequence.cache, &sequence.tokens, may_reuse);
        let Some(num_cached_tokens) = allocated else { return false };
        if num_cached_tokens > 0 {
            sequence.prefix_cache = PrefixCacheUse::Used;
        }
        sequence.num_computed_tokens = num_cached_tokens;
        sequence.lora_slot = lora_slot;
        if let (Some(slot), Some(lora)) = (lora_slot, sequence.lora)
            && self.lora_slots.take(slot, lora, self.newest)
        {
            step.lora_writes.push((slot, id));
        }
        self.running.extend(self.waiting.take(&(sequence.priority, id)));
        step.admitted.push((id, num_cached_tokens));
        true
    }

    /// The last in the order of service gives way, so the first can always finish.
    fn preempt_last(&mut self, step: &mut Step) {
        let (_, id) = self.running.pop().expect("the sequence that needs a block is running");
        self.requeue(id);
        step.preempted.push(id);
    }

    fn requeue(&mut self, id: SequenceId) {
        let sequence = self.sequences.get_mut(&id).expect("queued sequences exist");
        sequence.free(&mut self.kv, &mut self.lora_slots);
        sequence.num_computed_tokens = 0;
        self.waiting.insert((sequence.priority, id));
    }
}
