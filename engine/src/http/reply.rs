//! The shape of a reply: what chat and completions share, and the [`Route`] that holds what they do not.

use inflight_kernels::Pick;
use inflight_serving::ApiError;
use serde_json::{Map, Value, json};

use super::Api;
use super::json::{JsonBody, Object, Written, write};
use super::params::Prompts;
use crate::parsers::{Parts, ReplyParser};
use crate::runner::{Ending, Output};
use crate::stats::FinishReason;
use crate::telemetry::timings;
use crate::text::Tokenizer;

const LIGHT_PICKS: usize = 16;

pub trait Route: 'static {
    /// Its `request_type` in the metrics.
    const NAME: &str;
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;
    /// Whether `prompt_logprobs` stands in each choice or once in the reply.
    const PROMPT_IN_CHOICE: bool;

    fn prompts(body: &JsonBody, api: &Api) -> Result<Prompts, ApiError>;
    /// The choice that opens a stream, if this route has one.
    fn opening(index: usize) -> Option<Value>;
    /// The field of a choice that carries its text.
    fn content(parts: Parts, streamed: bool, api: &Api) -> (&'static str, Value);
    /// `offset` counts the characters of the choice's earlier tokens, and is moved past these.
    fn logprobs(picks: &[Pick], offset: &mut usize, tokenizer: &Tokenizer) -> Object;
}

/// The same for every chunk of a reply.
pub struct Envelope {
    pub id: String,
    pub created: i64,
    pub model: String,
    pub num_choices: usize,
    /// Each prompt's choices follow one another.
    pub choices_per_prompt: usize,
    /// Each prompt counts once, however many choices it has.
    pub prompt_tokens: usize,
    pub return_metrics: bool,
    pub return_cached_tokens: bool,
    pub return_reasoning: bool,
}

impl Envelope {
    pub fn wrap(&self, object: &str, choices: &[Written]) -> Object {
        let header = Object::default().with("id", &self.id).with("object", object).with("created", self.created);
        header.with("model", &self.model).with("choices", choices)
    }

    pub fn usage(&self, drafts: &[Draft]) -> Value {
        let completion_tokens: usize = drafts.iter().map(|draft| draft.num_tokens).sum();
        let mut usage = json!({
            "prompt_tokens": self.prompt_tokens,
            "total_tokens": self.prompt_tokens + completion_tokens,
            "completion_tokens": completion_tokens,
        });
        let cached = |draft: &Draft| Some(draft.ending.as_ref()?.stats.num_cached_tokens);
        let cached: Option<usize> = drafts.iter().step_by(self.choices_per_prompt).map(cached).sum();
        if let Some(cached_tokens) = cached.filter(|_| self.return_cached_tokens) {
            usage["prompt_tokens_details"] = json!({"cached_tokens": cached_tokens});
        }
        usage
    }

    /// The reply's own `metrics`. With several choices each carries its own instead.
    pub fn metrics(&self, drafts: &[Draft]) -> Option<Value> {
        match drafts {
            [Draft { ending: Some(ending), .. }] if self.return_metrics => Some(timings(&ending.stats)),
            _ => None,
        }
    }
}

/// A prompt that its reply repeats.
pub struct Echo {
    pub text: String,
    pub first_token: u32,
    /// `max_tokens` was 0, so the one token that the step made is not wanted.
    pub is_all: bool,
}

/// One choice, as far as it has been generated and not yet sent.
#[derive(Default)]
pub struct Draft {
    echo: Option<Echo>,
    parser: ReplyParser,
    parts: Parts,
    /// Kept only when log-probabilities were asked for.
    picks: Vec<Pick>,
    prompt_picks: Option<Vec<Pick>>,
    text_offset: usize,
    pub num_tokens: usize,
    ending: Option<Box<Ending>>,
}

impl Draft {
    pub fn new(echo: Option<Echo>, parser: ReplyParser) -> Self {
        Self { echo, parser, ..Self::default() }
    }

    pub fn push(&mut self, output: Output) {
        let Output { pick, text, prompt_picks, ending } = output;
        (self.prompt_picks, self.ending) = (self.prompt_picks.take().or(prompt_picks), ending);
        if let Some(echo) = self.echo.take() {
            self.parts.content = echo.text;
            if pick.logprobs.is_some() {
                // Nothing comes before the first token, so it has no score.
                self.picks.push(Pick { token: echo.first_token, logprobs: None });
                self.picks.extend(self.prompt_picks.iter().flatten().cloned());
            }
            if echo.is_all {
                return;
            }
        }
        self.parser.push(&text, self.ending.is_some(), &mut self.parts);
        self.picks.extend(pick.logprobs.is_some().then_some(pick));
        self.num_tokens += 1;
    }

    pub fn is_finished(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether writing it would keep a thread from other work for too long.
    pub fn is_heavy(&self) -> bool {
        self.picks.len() + self.prompt_picks.as_ref().map_or(0, Vec::len) > LIGHT_PICKS
    }

    /// Takes what is unsent, as a choice. The second part is its `prompt_logprobs`, if the reply is to carry them.
    pub fn take<R: Route>(
        &mut self,
        index: usize,
        streamed: bool,
        envelope: &Envelope,
        api: &Api,
    ) -> (Written, Option<Written>) {
        let (mut parts, tokenizer) = (std::mem::take(&mut self.parts), &*api.engine.tokenizer);
        if !envelope.return_reasoning {
            parts.reasoning.clear();
        }
        let (content_field, content) = R::content(parts, streamed, api);
        let picks = std::mem::take(&mut self.picks);
        let ending = self.ending.as_deref();
        let reason = |ending: &Ending| match ending.stats.finish_reason {
            _ if self.num_tokens == 0 => "length",
            FinishReason::Stop if self.parser.has_chosen_calls() => "tool_calls",
            reason => reason.as_str(),
        };
        let mut choice = Object::default()
            .with("index", index)
            .with(content_field, content)
            .with("logprobs", (!picks.is_empty()).then(|| R::logprobs(&picks, &mut self.text_offset, tokenizer)))
            .with("finish_reason", ending.map(reason))
            .with("stop_reason", ending.map(|ending| &ending.stop_cause));
        if let Some(ending) = ending.filter(|_| envelope.return_metrics && envelope.num_choices > 1) {
            choice = choice.with("metrics", timings(&ending.stats));
        }
        let wanted = !streamed && (R::PROMPT_IN_CHOICE || index == 0);
        let mut prompt = self.prompt_picks.take().filter(|_| wanted).map(|picks| prompt_logprobs(&picks, tokenizer));
        if R::PROMPT_IN_CHOICE && !streamed {
            choice = choice.with("prompt_logprobs", prompt.take());
        }
        (write(choice), prompt)
    }
}

/// For each token of the prompt but the first, its own score and the likeliest tokens', by token id.
fn prompt_logprobs(picks: &[Pick], tokenizer: &Tokenizer) -> Written {
    let position = |pick: &Pick| {
        let logprobs = pick.logprobs.as_ref()?;
        let ranked = logprobs.top.iter().zip(1..).map(|(&(token, logprob), rank)| (token, logprob, rank));
        let entries = [(pick.token, logprobs.picked, logprobs.rank)].into_iter().chain(ranked);
        let entry = |(token, logprob, rank): (u32, f32, u32)| {
            (token.to_string(), json!({"logprob": logprob, "rank": rank, "decoded_token": tokenizer.token_text(token)}))
        };
        Some(write(entries.map(entry).collect::<Map<_, _>>()))
    };
    write([None].into_iter().chain(picks.iter().map(position)).collect::<Vec<_>>())
}
