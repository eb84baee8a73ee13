//! `POST /v1/completions`.

use std::collections::{BTreeMap, HashMap};

use inflight_protocol::{ServerEvent, Timings, lenient};
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::logprobs::{CompletionLogprobs, PromptLogprobs};
use super::reply::{self, ChoiceBuffer, Envelope, Finish, ReplyBuffer, Usage};
use super::written::Written;
use crate::api::dialect::Dialect;
use crate::api::params::Params;
use crate::api::params::prompts::{Prompts, read_prompts};
use crate::api::params::tools::ToolParams;
use crate::frontend::Origin;
use crate::frontend::checks::count_within;
use crate::generate::{GenerateRequest, Generator, Input, TokenEvents};
use crate::http::JsonBody;

const OBJECT: &str = "text_completion";

#[derive(Deserialize, JsonSchema)]
pub struct CompletionParams<'a> {
    /// A string, a list of token ids, or a list of either.
    #[serde(borrow)]
    #[schemars(with = "Value")]
    prompt: &'a RawValue,
    /// As in vLLM, null differs from absent here: it runs to the end of the context.
    #[serde(default = "default_max_tokens", deserialize_with = "lenient::option")]
    max_tokens: Option<i64>,
    /// Returns each token's log-probability, with this many of the likeliest.
    #[serde(default, deserialize_with = "lenient::option")]
    logprobs: Option<i64>,
    /// Begins the reply with the prompt. `max_tokens` may then be 0.
    #[serde(default, deserialize_with = "lenient::option")]
    echo: Option<bool>,
    #[serde(default, deserialize_with = "lenient::option")]
    add_special_tokens: Option<bool>,
}

fn default_max_tokens() -> Option<i64> {
    Some(16)
}

#[derive(Serialize)]
struct Completion {
    #[serde(flatten)]
    envelope: Envelope<Written<WholeChoice>>,
    usage: Usage,
    metrics: Option<Timings>,
}

#[derive(Serialize)]
struct CompletionChoice {
    index: usize,
    text: String,
    logprobs: Option<CompletionLogprobs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_token_ids: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<Vec<u32>>,
    #[serde(flatten)]
    finish: Finish,
}

#[derive(Serialize)]
struct WholeChoice {
    #[serde(flatten)]
    choice: CompletionChoice,
    prompt_logprobs: Option<PromptLogprobs>,
}

pub struct Completions {
    reply: ReplyBuffer,
    /// For each choice, the characters of the tokens whose log-probabilities have been sent.
    text_offsets: HashMap<usize, usize>,
    /// In a whole reply, the choices that have ended.
    ended: BTreeMap<usize, Written<WholeChoice>>,
}

impl Completions {
    fn choice(&mut self, index: usize, buffer: ChoiceBuffer) -> CompletionChoice {
        let offset = self.text_offsets.entry(index).or_default();
        let logprobs = CompletionLogprobs::new(&buffer.picks, offset, &self.reply.tokenizer);
        let ChoiceBuffer { text, prompt_token_ids, token_ids, finish, .. } = buffer;
        CompletionChoice { index, text, logprobs, prompt_token_ids, token_ids, finish }
    }
}

impl Dialect for Completions {
    const NAME: &str = "completion";

    fn read(body: &JsonBody, origin: &Origin, generator: &Generator) -> Result<(GenerateRequest, Self), ApiError> {
        let shared = Params::read(body, generator)?;
        let id = shared.reply_id("cmpl-", origin)?;
        let params: CompletionParams = body.parse()?;
        if body.parse::<ToolParams>()?.check(body)?.may_be_called() {
            return Err(ApiError::invalid("tools", "tools need /v1/chat/completions"));
        }
        let echo = params.echo.unwrap_or(false);
        let fewest_tokens = if echo { 0 } else { 1 };
        let lengths = fewest_tokens..=generator.engine.limits.max_model_len;

        let input = match read_prompts("prompt", params.prompt)? {
            Prompts::Texts(texts) => Input::Texts(texts),
            Prompts::Tokens(prompts) => Input::Tokens(prompts),
        };
        let options = shared.reply_options(generator);
        let request = GenerateRequest {
            add_special_tokens: params.add_special_tokens.unwrap_or(true),
            max_tokens: count_within("max_tokens", params.max_tokens, lengths)?,
            num_logprobs: count_within("logprobs", params.logprobs, 0..=generator.max_logprobs())?,
            echo,
            ..shared.into_request(id, input, None, body, generator)?
        };
        let reply = ReplyBuffer::new(&request, origin, options, generator);
        Ok((request, Self { reply, text_offsets: HashMap::new(), ended: BTreeMap::new() }))
    }

    fn is_streamed(&self) -> bool {
        self.reply.options.is_streamed
    }

    fn push(&mut self, events: TokenEvents) {
        self.reply.push(events);
    }

    fn end_choice(&mut self) {
        let (index, buffer) = self.reply.take_latest_choice();
        let prompt_logprobs =
            buffer.prompt_picks.as_ref().map(|picks| PromptLogprobs::new(picks, &self.reply.tokenizer));
        let choice = WholeChoice { choice: self.choice(index, buffer), prompt_logprobs };
        self.ended.insert(index, Written::new(choice));
    }

    fn whole(mut self) -> impl Serialize {
        Completion {
            envelope: self.reply.envelope(OBJECT, self.ended.into_values().collect()),
            usage: self.reply.usage(),
            metrics: self.reply.take_metrics(),
        }
    }

    fn take_chunks(&mut self) -> Vec<ServerEvent> {
        let (index, buffer) = self.reply.take_latest_choice();
        let choice = self.choice(index, buffer);
        self.reply.token_chunks(OBJECT, choice)
    }

    fn last_chunks(self) -> Vec<ServerEvent> {
        reply::last_chunks()
    }
}
