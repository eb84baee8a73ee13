//! What the runner is asked for, and what it sends back.

use std::sync::Arc;
use std::time::Instant;

use inflight_kernels::Pick;
use serde::Serialize;

use super::{Lora, StopStrings};
use crate::constraint::Guide;
use crate::parsers::{Parts, ReplyParser};
use crate::sampler::{PromptEdits, SamplingParams};
use crate::stats::{FinishedRequestStats, TokenStamp};
use crate::telemetry::CallInfo;

/// One sequence to generate, already checked against the model's limits.
#[derive(Clone)]
pub struct Request {
    pub id: String,
    pub arrival_time: Instant,
    pub call: Arc<CallInfo>,
    pub prompt: Vec<u32>,
    pub prompt_edits: PromptEdits,
    /// Asks for the score of each token of the prompt, with this many of the likeliest.
    pub prompt_logprobs: Option<usize>,
    pub priority: i64,
    pub cache_salt: Option<blake3::Hash>,
    pub lora: Option<Arc<Lora>>,
    pub sampling: SamplingParams,
    pub stop: StopConditions,
    pub skip_special_tokens: bool,
    /// Special tokens that are written out even so.
    pub markers: Arc<[u32]>,
    pub parser: ReplyParser,
    pub guide: Option<Guide>,
}

#[derive(Clone)]
pub struct StopConditions {
    /// No token or string stops the sequence within this many tokens.
    pub min_tokens: usize,
    /// At least 1, and within the context together with the prompt.
    pub max_tokens: usize,
    /// The model's own, or none under `ignore_eos`.
    pub end_tokens: Arc<[u32]>,
    pub tokens: Arc<[u32]>,
    pub strings: StopStrings,
    /// Whether the text keeps the string or token that stopped it.
    pub include_stop: bool,
}

/// Which of the request's own stop conditions was met.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum StopCause {
    Token(u32),
    Text(String),
}

/// News of the sequence with this index in its call. An error is the last news, and carries the cause.
pub struct Event {
    pub index: usize,
    pub output: Result<Output, Failure>,
}

pub enum Failure {
    Model(String),
    /// The sequence's own tokens made scores that are not finite. No other sequence is touched.
    NotFinite,
    /// The sequence's own grammar proved too costly to follow. No other sequence is touched.
    Constraint(String),
    /// It was asked to stop. All its tokens came before this.
    HandedOver,
}

/// One generated token.
pub struct Output {
    pub pick: Pick,
    pub parts: Parts,
    /// With the first token, if they were asked for: the prompt's tokens from its second on.
    pub prompt_picks: Option<Vec<Pick>>,
    pub stamp: TokenStamp,
    pub ending: Option<Box<Ending>>,
}

pub struct Ending {
    pub stop_cause: Option<StopCause>,
    pub is_grammar_end: bool,
    pub has_chosen_calls: bool,
    pub stats: FinishedRequestStats,
}
