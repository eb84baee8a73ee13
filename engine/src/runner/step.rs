//! One step on its way through the executor: first a [`StartedForward`], and then a [`StartedPick`].
//!
//! A sequence can end, or be queued again, while a step that it is in still runs. Its rows are then computed and discarded.

use std::time::{Duration, Instant};

use inflight_kernels::{Batch, Choice};

use super::drafts::{DraftToken, Drafts};
use super::sequence::Sequences;
use super::{NextChoice, ReplyState};
use crate::scheduler::{Scheduler, SequenceId};

/// How long a step waits for its masks, once the model has been set to work.
const MASK_TIMEOUT: Duration = Duration::from_millis(10);

pub struct StartedForward {
    pub batch: Batch,
    /// The sequences for which this is the first step.
    first_scheduled: Vec<SequenceId>,
    chunks: Vec<Chunk>,
    began: Instant,
}

/// One sequence's part in a step, and what it wants of it.
struct Chunk {
    id: SequenceId,
    num_tokens: usize,
    /// One for each of its prompt's tokens that is to be scored.
    prompt_choices: Vec<Choice>,
    wants_next_token: bool,
    /// Its rows follow the chunk's own, and are not among `num_tokens`.
    draft: Vec<u32>,
}

pub struct StartedPick {
    pub choices: Vec<Choice>,
    /// One for each choice.
    pub purposes: Vec<Purpose>,
    pub num_sequences: usize,
    /// Without the drafts.
    pub num_tokens: usize,
    pub num_draft_tokens: usize,
    /// When it was scheduled, or if that is later, when the device was done with the step before.
    pub began: Instant,
}

/// What becomes of a pick.
pub enum Purpose {
    PromptScore(SequenceId),
    NextToken(SequenceId),
    TokenAfter(DraftToken),
    /// The sequence ends with this cause, since its grammar cannot be followed.
    GrammarFailure(SequenceId, String),
    Discard,
}

impl StartedForward {
    /// `chunks` are the scheduler's: each sequence, and how many tokens this step computes for it.
    pub fn new(
        chunks: &[(SequenceId, usize)],
        mut drafts: Drafts,
        first_scheduled: Vec<SequenceId>,
        scheduler: &Scheduler,
        sequences: &mut Sequences,
        began: Instant,
    ) -> Self {
        let mut forward = Self { batch: Batch::default(), first_scheduled, chunks: Vec::new(), began };
        let batch = &mut forward.batch;
        for &(id, num_tokens) in chunks {
            let pending = scheduler.pending(id);
            let draft = drafts.remove(&id).unwrap_or_default();
            let mut chunk = Chunk { id, num_tokens, prompt_choices: Vec::new(), wants_next_token: true, draft };
            if let Some(pick_index) = pending.pick_index {
                batch.push_picked(pick_index, pending.first_position, pending.cache.slots());
            } else {
                let tokens = [&pending.tokens[..num_tokens], &chunk.draft].concat();
                let rows = batch.push(&tokens, pending.first_position, pending.cache.slots());
                chunk.wants_next_token = num_tokens == pending.tokens.len();
                if let Some(scores) = sequences.get_mut(&id).and_then(|sequence| sequence.prompt_scores.as_mut()) {
                    for (offset, choice) in scores.claim_choices(&pending, num_tokens) {
                        batch.scored_rows.push(rows.start + offset);
                        chunk.prompt_choices.push(choice);
                    }
                }
            }
            batch.set_adapter_slot(pending.lora_slot);
            if chunk.wants_next_token {
                batch.scored_rows.extend(batch.tokens.len() - 1 - chunk.draft.len()..batch.tokens.len());
            }
            forward.chunks.push(chunk);
        }
        forward
    }

    /// Notes that the device was busy until `time`. Sequences that start with this step were still queueing till then.
    pub fn delay_until(&mut self, time: Instant, sequences: &mut Sequences) {
        self.began = self.began.max(time);
        for id in &self.first_scheduled {
            if let Some(sequence) = sequences.get_mut(id) {
                sequence.stats.delay_scheduled(time);
            }
        }
    }

    /// Makes the choices, and advances each sequence in the scheduler. Penalties and masks depend on a sequence's
    /// latest token, so the step before must have been finished.
    pub fn prepare_pick(self, scheduler: &mut Scheduler, sequences: &mut Sequences) -> StartedPick {
        let num_draft_tokens = self.chunks.iter().map(|chunk| chunk.draft.len()).sum();
        let mut started_pick = StartedPick {
            choices: Vec::new(),
            purposes: Vec::new(),
            num_sequences: self.chunks.len(),
            num_tokens: self.batch.tokens.len() - num_draft_tokens,
            num_draft_tokens,
            began: self.began,
        };
        let deadline = Instant::now() + MASK_TIMEOUT;
        for Chunk { id, num_tokens, prompt_choices, wants_next_token, draft } in self.chunks {
            for choice in prompt_choices {
                started_pick.push(choice, Purpose::PromptScore(id));
            }
            let num_scored_rows = started_pick.choices.len() + usize::from(wants_next_token) + draft.len();
            match sequences.get_mut(&id).filter(|_| scheduler.is_running(id)) {
                Some(sequence) if wants_next_token => {
                    started_pick.push_next_tokens(id, num_tokens, &draft, &mut sequence.reply, scheduler, deadline);
                }
                Some(_) => scheduler.advance(id, num_tokens, None),
                None => {}
            }
            // Every scored row needs a choice.
            while started_pick.choices.len() < num_scored_rows {
                started_pick.push(Choice::GREEDY, Purpose::Discard);
            }
        }
        started_pick
    }
}

impl StartedPick {
    /// The sequences that get a token from it.
    pub fn ids(&self) -> Vec<SequenceId> {
        let mut ids = Vec::new();
        for purpose in &self.purposes {
            if let Purpose::NextToken(id) = purpose {
                ids.push(*id);
            }
        }
        ids
    }

    fn push(&mut self, choice: Choice, purpose: Purpose) {
        self.choices.push(choice);
        self.purposes.push(purpose);
    }

    /// For the last row of a chunk of `num_tokens`, and the rows of its draft, as far as their choices can be made.
    fn push_next_tokens(
        &mut self,
        id: SequenceId,
        num_tokens: usize,
        draft: &[u32],
        reply: &mut ReplyState,
        scheduler: &mut Scheduler,
        deadline: Instant,
    ) {
        match reply.next_choice(deadline) {
            NextChoice::Ready(choice) => {
                scheduler.advance(id, num_tokens, Some(self.choices.len()));
                self.push(choice, Purpose::NextToken(id));
                let first_position = scheduler.tokens(id).len();
                for (index, choice) in reply.choices_after(draft, deadline).into_iter().enumerate() {
                    let draft_token = DraftToken { id, token: draft[index], index, position: first_position + index };
                    self.push(choice, Purpose::TokenAfter(draft_token));
                }
            }
            NextChoice::MaskIsLate => scheduler.advance_all_but_last(id, num_tokens),
            NextChoice::GrammarFailed(cause) => {
                // It takes no part in the next step.
                scheduler.remove(id);
                self.push(Choice::GREEDY, Purpose::GrammarFailure(id, cause));
            }
        }
    }
}
