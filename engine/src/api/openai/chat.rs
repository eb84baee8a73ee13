//! `POST /v1/chat/completions`.

use std::collections::{BTreeMap, HashSet};

use inflight_protocol::{ServerEvent, Timings, lenient};
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::logprobs::{ChatLogprobs, PromptLogprobs};
use super::reply::{self, CallBuffer, ChoiceBuffer, Envelope, Finish, ReplyBuffer, Usage};
use super::written::Written;
use crate::api::dialect::Dialect;
use crate::api::params::Params;
use crate::api::params::messages::read_conversation;
use crate::frontend::Origin;
use crate::frontend::checks::count_within;
use crate::generate::{GenerateRequest, Generator, Input, TokenEvents};
use crate::http::JsonBody;

const CHUNK_OBJECT: &str = "chat.completion.chunk";

#[derive(Deserialize, JsonSchema)]
pub struct ChatParams {
    #[serde(default, deserialize_with = "lenient::option")]
    max_completion_tokens: Option<i64>,
    /// The older name of `max_completion_tokens`.
    #[serde(default, deserialize_with = "lenient::option")]
    max_tokens: Option<i64>,
    #[serde(default, deserialize_with = "lenient::option")]
    logprobs: Option<bool>,
    #[serde(default, deserialize_with = "lenient::option")]
    top_logprobs: Option<i64>,
    /// False by default, since the template writes them itself.
    #[serde(default, deserialize_with = "lenient::option")]
    add_special_tokens: Option<bool>,
    /// False leaves a reasoning model's thoughts out of the reply.
    #[serde(default, deserialize_with = "lenient::option")]
    include_reasoning: Option<bool>,
    #[schemars(skip)]
    #[serde(default, deserialize_with = "lenient::option")]
    echo: Option<bool>,
}

#[derive(Serialize)]
struct ChatCompletion {
    #[serde(flatten)]
    envelope: Envelope<Written<ChatChoice>>,
    usage: Usage,
    prompt_logprobs: Option<PromptLogprobs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt_token_ids: Option<Vec<u32>>,
    metrics: Option<Timings>,
}

#[derive(Serialize)]
struct ChatChoice {
    index: usize,
    message: Message,
    logprobs: Option<ChatLogprobs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<Vec<u32>>,
    #[serde(flatten)]
    finish: Finish,
}

#[derive(Serialize)]
struct Message {
    role: &'static str,
    content: Option<String>,
    /// Always null.
    refusal: (),
    reasoning: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
}

/// The first that a stream has of each choice.
#[derive(Serialize)]
struct OpeningChoice {
    index: usize,
    delta: Delta,
    logprobs: (),
    finish_reason: (),
}

#[derive(Serialize)]
struct StreamedChoice {
    index: usize,
    delta: Delta,
    logprobs: Option<ChatLogprobs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<Vec<u32>>,
    #[serde(flatten)]
    finish: Finish,
}

#[derive(Default, Serialize)]
struct Delta {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall>,
}

/// In a stream, only a call's first part has its id, type and name.
#[derive(Serialize)]
struct ToolCall {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    function: FunctionCall,
    /// Only in a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
}

#[derive(Serialize)]
struct FunctionCall {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    arguments: String,
}

pub struct Chat {
    reply: ReplyBuffer,
    /// In a stream, the choices whose [`OpeningChoice`] has been sent.
    opened: HashSet<usize>,
    /// In a whole reply, the choices that have ended.
    ended: BTreeMap<usize, Written<ChatChoice>>,
    prompt_logprobs: Option<PromptLogprobs>,
    prompt_token_ids: Option<Vec<u32>>,
}

impl Dialect for Chat {
    const NAME: &str = "chat";

    fn read(body: &JsonBody, origin: &Origin, generator: &Generator) -> Result<(GenerateRequest, Self), ApiError> {
        let shared = Params::read(body, generator)?;
        let id = shared.reply_id("chatcmpl-", origin)?;
        let params: ChatParams = body.parse()?;
        if params.echo == Some(true) {
            return Err(ApiError::unsupported("echo"));
        }
        let top_logprobs =
            count_within("top_logprobs", params.top_logprobs, 0..=generator.max_logprobs())?.unwrap_or(0);
        let wants_logprobs = params.logprobs == Some(true);
        if !wants_logprobs && top_logprobs > 0 {
            return Err(ApiError::invalid("top_logprobs", "top_logprobs needs logprobs to be true"));
        }
        let lengths = 1..=generator.engine.limits.max_model_len;
        let max_tokens = match params.max_completion_tokens {
            None => count_within("max_tokens", params.max_tokens, lengths)?,
            count => count_within("max_completion_tokens", count, lengths)?,
        };

        let options = shared.reply_options(generator);
        let mut conversation = read_conversation(body)?;
        conversation.tools.are_streamed = options.is_streamed;
        let request = GenerateRequest {
            add_special_tokens: params.add_special_tokens.unwrap_or(false),
            max_tokens,
            num_logprobs: wants_logprobs.then_some(top_logprobs),
            include_reasoning: params.include_reasoning.unwrap_or(true),
            ..shared.into_request(id, Input::Conversation(conversation), None, body, generator)?
        };
        let reply = ReplyBuffer::new(&request, origin, options, generator);
        Ok((
            request,
            Self {
                reply,
                opened: HashSet::new(),
                ended: BTreeMap::new(),
                prompt_logprobs: None,
                prompt_token_ids: None,
            },
        ))
    }

    fn is_streamed(&self) -> bool {
        self.reply.options.is_streamed
    }

    fn push(&mut self, events: TokenEvents) {
        self.reply.push(events);
    }

    fn end_choice(&mut self) {
        let (index, mut buffer) = self.reply.take_latest_choice();
        let tokenizer = &self.reply.tokenizer;
        // Every choice has the same prompt.
        if index == 0 {
            self.prompt_logprobs = buffer.prompt_picks.as_ref().map(|picks| PromptLogprobs::new(picks, tokenizer));
            self.prompt_token_ids = buffer.prompt_token_ids.take();
        }
        let Delta { content, reasoning, tool_calls, .. } = take_delta(&mut buffer, false);
        let message = Message { role: "assistant", content, refusal: (), reasoning, tool_calls };
        let logprobs = ChatLogprobs::new(&buffer.picks, tokenizer);
        let choice = ChatChoice { index, message, logprobs, token_ids: buffer.token_ids, finish: buffer.finish };
        self.ended.insert(index, Written::new(choice));
    }

    fn whole(mut self) -> impl Serialize {
        ChatCompletion {
            envelope: self.reply.envelope("chat.completion", self.ended.into_values().collect()),
            usage: self.reply.usage(),
            prompt_logprobs: self.prompt_logprobs,
            prompt_token_ids: self.prompt_token_ids,
            metrics: self.reply.take_metrics(),
        }
    }

    fn take_chunks(&mut self) -> Vec<ServerEvent> {
        let (index, mut buffer) = self.reply.take_latest_choice();
        let mut chunks = Vec::new();
        // Sent with the first token and not before, since clients time the first chunk.
        if self.opened.insert(index) {
            let delta = Delta { role: Some("assistant"), content: Some(String::new()), ..Delta::default() };
            let choice = OpeningChoice { index, delta, logprobs: (), finish_reason: () };
            chunks.push(self.reply.chunk(CHUNK_OBJECT, choice, buffer.prompt_token_ids.take()));
        }
        let choice = StreamedChoice {
            index,
            delta: take_delta(&mut buffer, true),
            logprobs: ChatLogprobs::new(&buffer.picks, &self.reply.tokenizer),
            token_ids: buffer.token_ids,
            finish: buffer.finish,
        };
        chunks.extend(self.reply.token_chunks(CHUNK_OBJECT, choice));
        chunks
    }

    fn last_chunks(self) -> Vec<ServerEvent> {
        reply::last_chunks()
    }
}

fn take_delta(buffer: &mut ChoiceBuffer, is_streamed: bool) -> Delta {
    let text = std::mem::take(&mut buffer.text);
    let reasoning = std::mem::take(&mut buffer.reasoning);
    let tool_calls: Vec<ToolCall> = buffer.calls.drain(..).map(|call| tool_call(call, is_streamed)).collect();
    // Empty content is left out only where there is something else.
    let has_content = !text.is_empty() || (reasoning.is_empty() && tool_calls.is_empty());
    Delta {
        role: None,
        content: has_content.then_some(text),
        reasoning: if reasoning.is_empty() { None } else { Some(reasoning) },
        tool_calls,
    }
}

fn tool_call(CallBuffer { index, id, name, arguments }: CallBuffer, is_streamed: bool) -> ToolCall {
    let kind = id.is_some().then_some("function");
    ToolCall { id, kind, function: FunctionCall { name, arguments }, index: is_streamed.then_some(index) }
}
