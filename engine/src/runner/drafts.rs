//! Which sequences get a draft in a step, and what becomes of the picks after it.

use std::collections::HashMap;

use super::sequence::Sequences;
use crate::scheduler::{Scheduler, SequenceId, Step};
use crate::speculation::Speculation;

pub type Drafts = HashMap<SequenceId, Vec<u32>>;

/// One token of a draft. The pick in its row counts only if the sequence has taken it.
pub struct DraftToken {
    pub id: SequenceId,
    pub token: u32,
    /// In the draft.
    pub index: usize,
    /// In the sequence.
    pub position: usize,
}

impl DraftToken {
    /// After a rejected token the sequence stops growing, and so does not reach the positions of the later ones.
    pub fn is_accepted(&self, scheduler: &Scheduler) -> bool {
        scheduler.is_running(self.id) && scheduler.tokens(self.id).get(self.position) == Some(&self.token)
    }
}

/// Also reserves their room in the cache.
pub fn plan(speculation: &Speculation, step: &Step, scheduler: &mut Scheduler, sequences: &Sequences) -> Drafts {
    let mut drafts = Drafts::new();
    let mut spare_rows = scheduler.rows_for_drafts(step);
    let min_chance = speculation.min_chance(step.chunks.len());
    for &(id, _) in &step.chunks {
        let sequence = &sequences[&id];
        let Some(lookup) = sequence.lookup.as_ref().filter(|_| sequence.reply.can_look_ahead()) else { continue };
        let mut draft = lookup.draft(scheduler.tokens(id), speculation.max_draft_tokens.min(spare_rows), min_chance);
        draft.truncate(scheduler.reserve_draft(id, draft.len()));
        if !draft.is_empty() {
            spare_rows -= draft.len();
            drafts.insert(id, draft);
        }
    }
    drafts
}

/// Whether a step of these sequences would probably get a draft, once their latest tokens are known.
pub fn are_likely(speculation: &Speculation, ids: &[SequenceId], scheduler: &Scheduler, sequences: &Sequences) -> bool {
    let min_chance = speculation.min_chance(ids.len());
    ids.iter().any(|id| {
        let lookup = sequences[id].lookup.as_ref();
        lookup.is_some_and(|lookup| !lookup.draft(scheduler.tokens(*id), 1, min_chance).is_empty())
    })
}
