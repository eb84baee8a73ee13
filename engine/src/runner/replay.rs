//! Brings a call's sequences to where other engines left them.
//!
//! Their tokens pass through the same [`ReplyState`] as new ones, and come out as the same [`Event`]s. So all that reads
//! those events is rebuilt too. The model takes no part, and no metric counts them.

use std::sync::Arc;
use std::time::Instant;

use inflight_kernels::Pick;

use super::{Ending, Event, Output, ReplyState, Request};
use crate::parsers::Parts;
use crate::stats::{RequestStateStats, TokenStamp};
use crate::text::Tokenizer;

/// What other engines have made of a call. The default is that of a new one.
#[derive(Default)]
pub struct Past {
    /// Of all its sequences, in the order in which they were made.
    pub tokens: Vec<PastToken>,
    /// The one to this engine included.
    pub num_hand_overs: usize,
}

pub struct PastToken {
    /// Of its sequence in the call.
    pub index: usize,
    pub pick: Pick,
    pub prompt_picks: Option<Vec<Pick>>,
    pub stamp: TokenStamp,
    pub is_grammar_end: bool,
    /// These two say what the token gave the client, which it must give here too.
    pub num_text_bytes: usize,
    pub is_last: bool,
}

/// The tokens do not give this engine the reply that the client has had, as when a release changes a parser.
pub struct Diverged;

/// How far a sequence has come that has not ended.
pub struct Progress {
    pub stats: RequestStateStats,
    pub reply: ReplyState,
    pub past_tokens: Vec<u32>,
}

/// Gives `emit` an event for each past token. Returns each request's progress, or `None` if its sequence has ended.
pub fn replay(
    requests: &[Request],
    past: Past,
    tokenizer: &Arc<Tokenizer>,
    now: Instant,
    mut emit: impl FnMut(Event),
) -> Result<Vec<Option<Progress>>, Diverged> {
    let mut sequences = Vec::from_iter(requests.iter().map(|request| Some(Progress::new(request, tokenizer, now))));
    for token in past.tokens {
        let index = token.index;
        let sequence = sequences.get_mut(index).ok_or(Diverged)?;
        emit(Event { index, output: Ok(push(sequence, token)?) });
    }
    for sequence in sequences.iter_mut().flatten() {
        sequence.stats.set_num_hand_overs(past.num_hand_overs);
    }
    Ok(sequences)
}

/// What the runner's `send_token` does for a new token. Leaves `None` in `sequence` if the token ends it.
fn push(sequence: &mut Option<Progress>, token: PastToken) -> Result<Output, Diverged> {
    let PastToken { pick, prompt_picks, stamp, is_grammar_end, .. } = token;
    let progress = sequence.as_mut().ok_or(Diverged)?;
    if is_grammar_end {
        progress.reply.set_at_grammar_end();
    }
    let (parts, stopped) = progress.reply.push(pick.token);
    if parts.num_bytes() != token.num_text_bytes || stopped.is_some() != token.is_last {
        return Err(Diverged);
    }
    progress.past_tokens.push(pick.token);
    progress.stats.record_past_token(stamp);
    if parts != Parts::default() {
        progress.stats.record_content();
    }

    let mut ending = None;
    if let Some(stopped) = stopped
        && let Some(Progress { stats, reply, .. }) = sequence.take()
    {
        ending = Some(Box::new(Ending {
            stop_cause: stopped.cause,
            is_grammar_end,
            has_chosen_calls: reply.has_chosen_calls(),
            stats: stats.finish(stopped.reason, stamp.made_at),
        }));
    }
    Ok(Output { pick, parts, prompt_picks, stamp, ending })
}

impl Progress {
    fn new(request: &Request, tokenizer: &Arc<Tokenizer>, now: Instant) -> Self {
        let Request { id, arrival_time, prompt, stop, .. } = request;
        Self {
            stats: RequestStateStats::new(id.clone(), prompt.len(), stop.max_tokens, *arrival_time, now),
            reply: ReplyState::new(request, Arc::clone(tokenizer)),
            past_tokens: Vec::new(),
        }
    }
}
