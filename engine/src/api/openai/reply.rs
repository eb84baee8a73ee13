//! What the replies of chat and completions share: their envelope, their usage, and what is kept until it is sent.

use std::sync::Arc;

use inflight_kernels::Pick;
use inflight_protocol::{ServerEvent, Timings};
use serde::Serialize;

use crate::api::dialect::json_event;
use crate::api::params::{ReplyOptions, StreamUsage};
use crate::frontend::Origin;
use crate::generate::{ChoiceEnd, EndReason, GenerateRequest, Generator, ReplyEvent, TokenEvents};
use crate::runner::StopCause;
use crate::telemetry::timings;
use crate::text::Tokenizer;

/// The fields that open a reply or a chunk.
#[derive(Serialize)]
pub struct Envelope<Choice> {
    id: String,
    object: &'static str,
    created: i64,
    model: String,
    choices: Vec<Choice>,
}

#[derive(Serialize)]
struct Chunk<Choice> {
    #[serde(flatten)]
    envelope: Envelope<Choice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_token_ids: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Timings>,
}

#[derive(Serialize)]
pub struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
    completion_tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_tokens_details: Option<PromptTokensDetails>,
}

#[derive(Serialize)]
struct PromptTokensDetails {
    cached_tokens: usize,
}

/// The fields of a choice that are null until it ends.
#[derive(Default, Serialize)]
pub struct Finish {
    finish_reason: Option<&'static str>,
    stop_reason: Option<StopCause>,
    /// Only among several choices. A lone one's stand in the reply itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Timings>,
}

/// What a choice has gained since it was last sent.
#[derive(Default)]
pub struct ChoiceBuffer {
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<CallBuffer>,
    /// Empty unless log-probabilities were asked for.
    pub picks: Vec<Pick>,
    pub prompt_picks: Option<Vec<Pick>>,
    /// These two are `None` unless token ids were asked for.
    pub token_ids: Option<Vec<u32>>,
    pub prompt_token_ids: Option<Vec<u32>>,
    pub finish: Finish,
}

pub struct CallBuffer {
    pub index: usize,
    /// These two are `None` once the call's start has been sent.
    pub id: Option<String>,
    pub name: Option<String>,
    pub arguments: String,
}

pub struct ReplyBuffer {
    pub options: ReplyOptions,
    pub tokenizer: Arc<Tokenizer>,
    id: String,
    created: i64,
    model: String,
    has_several_choices: bool,
    /// It grows as choices begin, since the request's number of them has not been checked when this is made.
    choices: Vec<ChoiceBuffer>,
    latest_choice: usize,
    usage: crate::generate::Usage,
    is_complete: bool,
    /// Those of a lone choice, once it has ended.
    metrics: Option<Timings>,
}

impl ReplyBuffer {
    pub fn new(request: &GenerateRequest, origin: &Origin, options: ReplyOptions, generator: &Generator) -> Self {
        Self {
            options,
            tokenizer: Arc::clone(&generator.engine.tokenizer),
            id: request.id.clone(),
            created: origin.time.as_second(),
            model: generator.frontend.name_in_reply(request.lora.as_deref()),
            has_several_choices: request.num_choices() > 1,
            choices: Vec::new(),
            latest_choice: 0,
            usage: Default::default(),
            is_complete: false,
            metrics: None,
        }
    }

    pub fn push(&mut self, TokenEvents { choice: index, events, usage, is_last }: TokenEvents) {
        self.latest_choice = index;
        self.usage = usage;
        self.is_complete = is_last;
        if index >= self.choices.len() {
            self.choices.resize_with(index + 1, ChoiceBuffer::default);
        }
        for event in events {
            let choice = &mut self.choices[index];
            match event {
                ReplyEvent::Reasoning(text) => choice.reasoning += &text,
                ReplyEvent::Text(text) => choice.text += &text,
                ReplyEvent::CallStart { index, id, name } => {
                    choice.calls.push(CallBuffer { index, id: Some(id), name: Some(name), arguments: String::new() });
                }
                ReplyEvent::CallArguments { index, text } => match choice.calls.last_mut() {
                    Some(call) if call.index == index => call.arguments += &text,
                    _ => choice.calls.push(CallBuffer { index, id: None, name: None, arguments: text }),
                },
                ReplyEvent::Logprobs(picks) => choice.picks.extend(picks),
                ReplyEvent::PromptLogprobs(picks) => choice.prompt_picks = Some(picks),
                ReplyEvent::TokenIds { prompt, token } => {
                    choice.token_ids.get_or_insert_default().extend(token);
                    if let Some(prompt) = prompt {
                        choice.prompt_token_ids = Some(prompt.to_vec());
                    }
                }
                ReplyEvent::End(end) => self.end_choice(index, *end),
            }
        }
    }

    fn end_choice(&mut self, index: usize, ChoiceEnd { reason, stop_cause, stats }: ChoiceEnd) {
        let finish = &mut self.choices[index].finish;
        finish.finish_reason = Some(match reason {
            EndReason::Stop => "stop",
            EndReason::ToolCalls => "tool_calls",
            EndReason::Length => "length",
        });
        finish.stop_reason = stop_cause;
        let metrics = self.options.return_metrics.then(|| timings(&stats));
        if self.has_several_choices {
            finish.metrics = metrics;
        } else {
            self.metrics = metrics;
        }
    }

    /// The choice that the last token went to, with its index.
    pub fn take_latest_choice(&mut self) -> (usize, ChoiceBuffer) {
        (self.latest_choice, std::mem::take(&mut self.choices[self.latest_choice]))
    }

    pub fn take_metrics(&mut self) -> Option<Timings> {
        self.metrics.take()
    }

    pub fn envelope<Choice>(&self, object: &'static str, choices: Vec<Choice>) -> Envelope<Choice> {
        Envelope { id: self.id.clone(), object, created: self.created, model: self.model.clone(), choices }
    }

    pub fn usage(&self) -> Usage {
        let crate::generate::Usage { prompt_tokens, completion_tokens, cached_tokens } = self.usage;
        let cached_tokens = if self.options.return_cached_tokens { cached_tokens } else { None };
        Usage {
            prompt_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            completion_tokens,
            prompt_tokens_details: cached_tokens.map(|cached_tokens| PromptTokensDetails { cached_tokens }),
        }
    }

    /// A chunk that is not the reply's last.
    pub fn chunk(
        &self,
        object: &'static str,
        choice: impl Serialize,
        prompt_token_ids: Option<Vec<u32>>,
    ) -> ServerEvent {
        let usage = (self.options.stream_usage == StreamUsage::InEveryChunk).then(|| self.usage());
        json_event(Chunk { envelope: self.envelope(object, vec![choice]), prompt_token_ids, usage, metrics: None })
    }

    /// A token's chunk. After the last token the usage may follow, and whichever chunk is last has the metrics.
    pub fn token_chunks(&mut self, object: &'static str, choice: impl Serialize) -> Vec<ServerEvent> {
        if !self.is_complete {
            return vec![self.chunk(object, choice, None)];
        }
        let metrics = self.take_metrics();
        if self.options.stream_usage == StreamUsage::Never {
            return vec![json_event(Chunk {
                envelope: self.envelope(object, vec![choice]),
                prompt_token_ids: None,
                usage: None,
                metrics,
            })];
        }
        let usage = Chunk::<()> {
            envelope: self.envelope(object, Vec::new()),
            prompt_token_ids: None,
            usage: Some(self.usage()),
            metrics,
        };
        vec![self.chunk(object, choice, None), json_event(usage)]
    }
}

pub fn last_chunks() -> Vec<ServerEvent> {
    vec![ServerEvent { name: None, data: "[DONE]".into() }]
}
