//! What the runner keeps for one sequence: its timeline, its reply, and the way back to its client.

use std::collections::HashMap;
use std::sync::Arc;

use inflight_kernels::{Choice, Pick};
use tokio::sync::mpsc::UnboundedSender;

use super::{Event, Failure, HandOverSignal, Lora, Output, ReplyState};
use crate::load::SequenceShare;
use crate::scheduler::{Pending, SequenceId};
use crate::speculation::PromptLookup;
use crate::stats::RequestStateStats;
use crate::telemetry::CallInfo;

/// The sequences that have not ended.
pub type Sequences = HashMap<SequenceId, Sequence>;

pub struct Sequence {
    pub stats: RequestStateStats,
    pub call: Arc<CallInfo>,
    pub share: Arc<SequenceShare>,
    pub client: Client,
    pub lora: Option<Arc<Lora>>,
    /// `Some` from the start until the first token, if the prompt is to be scored.
    pub prompt_scores: Option<PromptScores>,
    pub reply: ReplyState,
    /// With speculation.
    pub lookup: Option<PromptLookup>,
}

pub struct PromptScores {
    pub num_logprobs: usize,
    /// The pick at each position is the token after it.
    pub picks: Vec<Pick>,
    /// How many have been asked for. The last of them may still be on their way.
    num_requested: usize,
}

impl PromptScores {
    pub fn new(num_logprobs: usize) -> Self {
        Self { num_logprobs, picks: Vec::new(), num_requested: 0 }
    }

    /// For each of the next `num_tokens` pending tokens that is followed by a prompt token with no score yet: its offset,
    /// and the choice that scores that token. A preempted prompt is computed again, but not scored again.
    pub fn claim_choices(&mut self, pending: &Pending, num_tokens: usize) -> Vec<(usize, Choice)> {
        let start = self.num_requested - pending.first_position;
        let end = num_tokens.min(pending.tokens.len() - 1);
        let mut choices = Vec::new();
        for offset in start..end {
            let forced = Some(pending.tokens[offset + 1]);
            choices.push((offset, Choice { forced, num_logprobs: Some(self.num_logprobs), ..Choice::GREEDY }));
        }
        self.num_requested += choices.len();
        choices
    }
}

pub struct Client {
    /// Of the sequence in its call.
    pub index: usize,
    pub events: UnboundedSender<Event>,
    /// `None` unless another engine could go on with the call.
    pub hand_over: Option<HandOverSignal>,
}

impl Client {
    pub fn is_gone(&self) -> bool {
        self.events.is_closed()
    }

    pub fn wants_hand_over(&self) -> bool {
        self.hand_over.as_ref().is_some_and(HandOverSignal::is_set)
    }

    pub fn send(&self, output: Result<Output, Failure>) {
        // A client that has gone is noticed before the next step.
        let _ = self.events.send(Event { index: self.index, output });
    }
}
