//! One step on its way through the executor: first a [`StartedForward`], and then a [`StartedPick`].
//!
//! A sequence can end, or be queued again, while a step that it is in still runs. Its rows are then computed and discarded.

use std::time::{Duration, Instant};

use inflight_kernels::{Batch, Choice};

use super::NextChoice;
use super::sequence::Sequences;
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
}

pub struct StartedPick {
    pub choices: Vec<Choice>,
    /// One for each choice.
    pub purposes: Vec<Purpose>,
    pub num_sequences: usize,
    pub num_tokens: usize,
    /// When it was scheduled, or if that is later, when the device was done with the step before.
    pub began: Instant,
}

/// What becomes of a pick.
pub enum Purpose {
    PromptScore(SequenceId),
    NextToken(SequenceId),
    /// The sequence ends with this cause, since its grammar cannot be followed.
    GrammarFailure(SequenceId, String),
    Discard,
}

impl StartedForward {
    /// `chunks` are the scheduler's: each sequence, and how many tokens this step computes for it.
    pub fn new(
        chunks: &[(SequenceId, usize)],
        first_scheduled: Vec<SequenceId>,
        scheduler: &Scheduler,
        sequences: &mut Sequences,
        began: Instant,
    ) -> Self {
        let mut forward = Self { batch: Batch::default(), first_scheduled, chunks: Vec::new(), began };
        let batch = &mut forward.batch;
        for &(id, num_tokens) in chunks {
            let pending = scheduler.pending(id);
            let mut chunk = Chunk { id, num_tokens, prompt_choices: Vec::new(), wants_next_token: true };
            if let Some(pick_index) = pending.pick_index {
                batch.push_picked(pick_index, pending.first_position, pending.cache.slots());
            } else {
                let rows = batch.push(&pending.tokens[..num_tokens], pending.first_position, pending.cache.slots());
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
                batch.scored_rows.push(batch.tokens.len() - 1);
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
        let mut started_pick = StartedPick {
            choices: Vec::new(),
            purposes: Vec::new(),
            num_sequences: self.chunks.len(),
            num_tokens: self.batch.tokens.len(),
            began: self.began,
        };
        let deadline = Instant::now() + MASK_TIMEOUT;
        for Chunk { id, num_tokens, prompt_choices, wants_next_token } in self.chunks {
            for choice in prompt_choices {
                started_pick.push(choice, Purpose::PromptScore(id));
            }
            let Some(sequence) = sequences.get_mut(&id).filter(|_| scheduler.is_running(id)) else {
                if wants_next_token {
                    started_pick.push(Choice::GREEDY, Purpose::Discard);
                }
                continue;
            };
            if !wants_next_token {
                scheduler.advance(id, num_tokens, None);
                continue;
            }
            let pick_index = started_pick.choices.len();
            match sequence.reply.next_choice(deadline) {
                NextChoice::Ready(choice) => {
                    scheduler.advance(id, num_tokens, Some(pick_index));
                    started_pick.push(choice, Purpose::NextToken(id));
                }
                NextChoice::MaskIsLate => {
                    scheduler.advance_all_but_last(id, num_tokens);
                    started_pick.push(Choice::GREEDY, Purpose::Discard);
                }
                NextChoice::GrammarFailed(cause) => {
                    // It takes no part in the next step.
                    scheduler.remove(id);
                    started_pick.push(Choice::GREEDY, Purpose::GrammarFailure(id, cause));
                }
            }
        }
        started_pick
    }
}

impl StartedPick {
    fn push(&mut self, choice: Choice, purpose: Purpose) {
        self.choices.push(choice);
        self.purposes.push(purpose);
    }
}
