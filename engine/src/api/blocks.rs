//! A reply of one choice as a list of blocks: reasoning, text and calls. Each block stops before the next one starts.
//!
//! Anthropic's content blocks and the output items of OpenAI's responses are both written from this.

use inflight_protocol::Timings;
use serde::de::IgnoredAny;

use super::params::ReplyOptions;
use crate::generate::{ChoiceEnd, EndReason, ReplyEvent, TokenEvents, Usage};
use crate::telemetry::timings;

#[derive(PartialEq)]
pub enum BlockKind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

pub struct Block {
    pub kind: BlockKind,
    /// For a call, the JSON text of its arguments.
    pub text: String,
}

impl Block {
    /// A stream sends a call as it is written, and the model may end it too soon.
    pub fn is_broken_call(&self) -> bool {
        matches!(self.kind, BlockKind::Call { .. }) && serde_json::from_str::<IgnoredAny>(&self.text).is_err()
    }
}

/// Each has its block's index.
pub enum BlockChange {
    Start(usize),
    Delta(usize, String),
    Stop(usize),
}

pub struct Blocks {
    pub options: ReplyOptions,
    pub list: Vec<Block>,
    pub usage: Usage,
    /// All tokens up to the last one that gave reasoning, so the tag that opens a thought counts.
    pub num_reasoning_tokens: usize,
    pub end: Option<ChoiceEnd>,
    /// Since they were last taken. Only a stream has any.
    changes: Vec<BlockChange>,
    /// For each call, its block's index.
    calls: Vec<usize>,
    /// Qwen3 writes an empty thought as two line ends, which should not make a block.
    blank_reasoning: String,
}

impl Blocks {
    pub fn new(options: ReplyOptions) -> Self {
        Self {
            options,
            list: Vec::new(),
            usage: Usage::default(),
            num_reasoning_tokens: 0,
            end: None,
            changes: Vec::new(),
            calls: Vec::new(),
            blank_reasoning: String::new(),
        }
    }

    pub fn push(&mut self, TokenEvents { events, usage, .. }: TokenEvents) {
        self.usage = usage;
        // One token can end a call and begin the text after it, and its events have the text first.
        let is_of_open_call =
            |event: &ReplyEvent| matches!(event, ReplyEvent::CallArguments { index, .. } if *index < self.calls.len());
        let (of_open_call, others): (Vec<_>, Vec<_>) = events.into_iter().partition(is_of_open_call);
        for event in of_open_call.into_iter().chain(others) {
            match event {
                ReplyEvent::Reasoning(text) => self.add_reasoning(text),
                ReplyEvent::Text(text) => self.add(BlockKind::Text, text),
                ReplyEvent::CallStart { id, name, .. } => {
                    self.calls.push(self.list.len());
                    self.start(BlockKind::Call { id, name });
                }
                ReplyEvent::CallArguments { index, text } => self.append(self.calls[index], text),
                ReplyEvent::End(end) => self.finish(*end),
                ReplyEvent::Logprobs(_) | ReplyEvent::PromptLogprobs(_) | ReplyEvent::TokenIds { .. } => {}
            }
        }
    }

    pub fn take_changes(&mut self) -> Vec<BlockChange> {
        std::mem::take(&mut self.changes)
    }

    pub fn has_only_whole_calls(&self) -> bool {
        !self.calls.is_empty() && !self.list.iter().any(Block::is_broken_call)
    }

    pub fn is_cut_short(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.reason == EndReason::Length)
    }

    /// If they were asked for, once the reply has ended.
    pub fn metrics(&self) -> Option<Timings> {
        self.end.as_ref().filter(|_| self.options.return_metrics).map(|end| timings(&end.stats))
    }

    fn is_in(&self, kind: &BlockKind) -> bool {
        self.list.last().is_some_and(|block| block.kind == *kind)
    }

    fn add_reasoning(&mut self, text: String) {
        if !self.is_in(&BlockKind::Reasoning) && text.trim().is_empty() {
            self.blank_reasoning += &text;
            return;
        }
        self.num_reasoning_tokens = self.usage.completion_tokens;
        let text = std::mem::take(&mut self.blank_reasoning) + &text;
        self.add(BlockKind::Reasoning, text);
    }

    fn add(&mut self, kind: BlockKind, text: String) {
        if !self.is_in(&kind) {
            self.start(kind);
        }
        self.append(self.list.len() - 1, text);
    }

    fn start(&mut self, kind: BlockKind) {
        self.stop_last();
        self.record(BlockChange::Start(self.list.len()));
        self.list.push(Block { kind, text: String::new() });
    }

    fn append(&mut self, index: usize, text: String) {
        self.list[index].text += &text;
        self.record(BlockChange::Delta(index, text));
    }

    fn stop_last(&mut self) {
        if let Some(last) = self.list.len().checked_sub(1) {
            self.record(BlockChange::Stop(last));
        }
    }

    fn finish(&mut self, end: ChoiceEnd) {
        // Agents take a turn that has neither text nor a call for an unfinished one, and ask again.
        let has_only_reasoning = self.list.iter().all(|block| block.kind == BlockKind::Reasoning);
        if self.list.is_empty() || (has_only_reasoning && end.reason != EndReason::Length) {
            self.start(BlockKind::Text);
        }
        self.stop_last();
        self.end = Some(end);
    }

    fn record(&mut self, change: BlockChange) {
        if self.options.is_streamed {
            self.changes.push(change);
        }
    }
}
