//! `POST /v1/chat/completions`.

use inflight_kernels::Pick;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::checks::{count_within, encode_prompt};
use super::conversation::Conversation;
use super::json::{JsonBody, Object, write};
use super::params::{Form, MAX_LOGPROBS, Prompts};
use super::reply::Route;
use super::structured::Structured;
use super::tools::ToolParams;
use crate::parsers::{CallPart, Parts, Thinking};
use crate::text::Tokenizer;

pub struct Chat;

#[derive(Deserialize, JsonSchema)]
pub struct ChatParams {
    max_completion_tokens: Option<i64>,
    /// The older name of `max_completion_tokens`.
    max_tokens: Option<i64>,
    logprobs: Option<bool>,
    top_logprobs: Option<i64>,
    /// False by default, since the template writes them itself.
    add_special_tokens: Option<bool>,
    /// False leaves a reasoning model's thoughts out of the reply.
    include_reasoning: Option<bool>,
    #[schemars(skip)]
    echo: Option<bool>,
}

impl Route for Chat {
    const NAME: &str = "chat";
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";
    const PROMPT_IN_CHOICE: bool = false;

    fn prompts(body: &JsonBody, api: &Api) -> Result<Prompts, ApiError> {
        let params: ChatParams = body.parse()?;
        if params.echo == Some(true) {
            return Err(ApiError::unsupported("echo"));
        }
        let top_logprobs = count_within("top_logprobs", params.top_logprobs, 0..=MAX_LOGPROBS)?.unwrap_or(0);
        let num_logprobs = params.logprobs.unwrap_or(false).then_some(top_logprobs);
        if num_logprobs.is_none() && top_logprobs > 0 {
            return Err(ApiError::invalid("top_logprobs", "top_logprobs needs logprobs to be true"));
        }
        let length = |param, count| count_within(param, count, 1..=api.engine.limits.max_model_len);
        let max_tokens = match params.max_completion_tokens {
            None => length("max_tokens", params.max_tokens)?,
            count => length("max_completion_tokens", count)?,
        };
        let (tools, mut grammar) = (body.parse::<ToolParams>()?.check()?, body.parse::<Structured>()?.grammar()?);
        let calls = tools.plan(api.dialect.tool_format, &mut grammar)?;
        let text = body.parse::<Conversation>()?.render(&tools, api)?;
        let thinking = if api.dialect.thinks { Thinking::after(&text) } else { Thinking::Off };
        let form = Form { grammar, thinking, calls, hides_reasoning: params.include_reasoning == Some(false) };
        let tokens = vec![encode_prompt("messages", &text, params.add_special_tokens.unwrap_or(false), api)?];
        Ok(Prompts { param: "messages", tokens, max_tokens, num_logprobs, echo: None, form })
    }

    fn opening(index: usize) -> Option<Value> {
        let delta = json!({"role": "assistant", "content": ""});
        Some(json!({"index": index, "delta": delta, "logprobs": null, "finish_reason": null}))
    }

    fn content(Parts { reasoning, content, calls }: Parts, streamed: bool, api: &Api) -> (&'static str, Value) {
        let call = |CallPart { index, name, arguments }| {
            let mut call = match name {
                Some(name) => {
                    let function = json!({"name": name, "arguments": arguments});
                    json!({"id": api.dialect.new_call_id(), "type": "function", "function": function})
                }
                None => json!({"function": {"arguments": arguments}}),
            };
            if streamed {
                call["index"] = index.into();
            }
            call
        };
        let content = Some(content).filter(|text| !text.is_empty() || (reasoning.is_empty() && calls.is_empty()));
        let mut message = match content {
            _ if !streamed => json!({"role": "assistant", "content": content, "refusal": null, "reasoning": null}),
            Some(content) => json!({"content": content}),
            None => json!({}),
        };
        if !reasoning.is_empty() {
            message["reasoning"] = reasoning.into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into_iter().map(call).collect();
        }
        (if streamed { "delta" } else { "message" }, message)
    }

    fn logprobs(picks: &[Pick], _offset: &mut usize, tokenizer: &Tokenizer) -> Object {
        let entry = |token: u32, logprob: f32| {
            let text = tokenizer.token_text(token);
            json!({"token": text, "logprob": logprob, "bytes": text.as_bytes()})
        };
        let content = picks.iter().filter_map(|pick| {
            let logprobs = pick.logprobs.as_ref()?;
            let mut picked = entry(pick.token, logprobs.picked);
            picked["top_logprobs"] = logprobs.top.iter().map(|&(token, logprob)| entry(token, logprob)).collect();
            Some(write(picked))
        });
        Object::default().with("content", content.collect::<Vec<_>>())
    }
}
