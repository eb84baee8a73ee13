//! What every API's reply is written from.

use std::sync::Arc;

use inflight_kernels::Pick;

use crate::runner::StopCause;
use crate::stats::FinishedRequestStats;

/// What one token adds to a reply. Every token gives one of these, even if it adds no text.
pub struct TokenEvents {
    /// The index of the choice that it belongs to.
    pub choice: usize,
    pub events: Vec<ReplyEvent>,
    /// Of the whole reply, this token included.
    pub usage: Usage,
    /// Every choice has now ended.
    pub is_last: bool,
}

pub enum ReplyEvent {
    Reasoning(String),
    Text(String),
    /// `index` counts the choice's calls.
    CallStart {
        index: usize,
        id: String,
        name: String,
    },
    /// More of the JSON text of a call's arguments.
    CallArguments {
        index: usize,
        text: String,
    },
    /// If they were asked for: this token's, after those of the prompt if that is echoed.
    Logprobs(Vec<Pick>),
    /// With the first token, if they were asked for: those of the prompt's tokens from its second on.
    PromptLogprobs(Vec<Pick>),
    /// If they were asked for. The prompt's come with the first token.
    TokenIds {
        prompt: Option<Arc<[u32]>>,
        token: Option<u32>,
    },
    /// The last event of its choice.
    End(Box<ChoiceEnd>),
}

pub struct ChoiceEnd {
    pub reason: EndReason,
    /// Which of the request's own stop conditions was met.
    pub stop_cause: Option<StopCause>,
    pub stats: FinishedRequestStats,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndReason {
    Stop,
    /// It stopped, after calls that the model chose to make.
    ToolCalls,
    Length,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Each prompt counts once, however many choices it has.
    pub prompt_tokens: usize,
    pub completion_tokens: usize,
    /// Known once each prompt's first choice has ended.
    pub cached_tokens: Option<usize>,
}

impl TokenEvents {
    pub fn ends_choice(&self) -> bool {
        matches!(self.events.last(), Some(ReplyEvent::End(_)))
    }

    pub fn num_scored_tokens(&self) -> usize {
        let num_scored = |event: &ReplyEvent| match event {
            ReplyEvent::Logprobs(picks) | ReplyEvent::PromptLogprobs(picks) => picks.len(),
            _ => 0,
        };
        self.events.iter().map(num_scored).sum()
    }
}
