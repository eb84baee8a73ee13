//! The shape of a reply: what chat and completions share, and the [`Route`] that holds what they do not.

use inflight_kernels::Pick;
use serde_json::{Value, json};

use super::Api;
use super::error::ApiError;
use super::json::JsonBody;
use super::params::Prompts;
use super::timings::timings;
use crate::runner::{Ending, Output};
use crate::text::Tokenizer;

pub trait Route: 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;

    fn prompts(body: &JsonBody, api: &Api) -> Result<Prompts, ApiError>;
    /// The choice that opens a stream, if this route has one.
    fn opening(index: usize) -> Option<Value>;
    /// The field of a choice that carries its text.
    fn content(text: &str, streamed: bool) -> (&'static str, Value);
    /// `offset` counts the characters of the choice's earlier tokens, and is moved past these.
    fn logprobs(picks: &[Pick], offset: &mut usize, tokenizer: &Tokenizer) -> Value;
}

/// The same for every chunk of a reply.
pub struct Envelope {
    pub id: String,
    pub created: i64,
    pub model: String,
    pub num_choices: usize,
    /// Each prompt counts once, whatever `n` is.
    pub prompt_tokens: usize,
    pub return_metrics: bool,
}

impl Envelope {
    pub fn wrap(&self, object: &str, choices: Vec<Value>) -> Value {
        json!({"id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices})
    }

    pub fn usage(&self, drafts: &[Draft]) -> Value {
        let completion_tokens: usize = drafts.iter().map(|draft| draft.num_tokens).sum();
        json!({
            "prompt_tokens": self.prompt_tokens,
            "total_tokens": self.prompt_tokens + completion_tokens,
            "completion_tokens": completion_tokens,
        })
    }

    /// The reply's own `metrics`. With several choices each carries its own instead.
    pub fn metrics(&self, drafts: &[Draft]) -> Option<Value> {
        match drafts {
            [Draft { ending: Some(ending), .. }] if self.return_metrics => Some(timings(&ending.stats)),
            _ => None,
        }
    }
}

/// One choice, as far as it has been generated and not yet sent.
#[derive(Default)]
pub struct Draft {
    text: String,
    /// Kept only when they carry log-probabilities.
    picks: Vec<Pick>,
    text_offset: usize,
    num_tokens: usize,
    ending: Option<Box<Ending>>,
}

impl Draft {
    pub fn push(&mut self, output: Output) {
        self.text += &output.text;
        self.picks.extend(output.pick.logprobs.is_some().then_some(output.pick));
        self.num_tokens += 1;
        self.ending = output.ending;
    }

    pub fn is_finished(&self) -> bool {
        self.ending.is_some()
    }

    /// Takes what is unsent, as a choice.
    pub fn take<R: Route>(
        &mut self,
        index: usize,
        streamed: bool,
        envelope: &Envelope,
        tokenizer: &Tokenizer,
    ) -> Value {
        let (content_field, content) = R::content(&std::mem::take(&mut self.text), streamed);
        let picks = std::mem::take(&mut self.picks);
        let logprobs = (!picks.is_empty()).then(|| R::logprobs(&picks, &mut self.text_offset, tokenizer));
        let ending = self.ending.as_deref();
        let mut choice = json!({
            "index": index,
            content_field: content,
            "logprobs": logprobs,
            "finish_reason": ending.map(|ending| ending.stats.finish_reason.as_str()),
            "stop_reason": ending.map(|ending| &ending.stop_cause),
        });
        if let Some(ending) = ending.filter(|_| envelope.return_metrics && envelope.num_choices > 1) {
            choice["metrics"] = timings(&ending.stats);
        }
        choice
    }
}
