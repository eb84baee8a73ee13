//! `POST /v1/chat/completions`.

use inflight_kernels::Pick;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Api;
use super::error::ApiError;
use super::json::JsonBody;
use super::params::{Prompts, encode};
use super::reply::Route;
use crate::text::Tokenizer;

const STANDARD_ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

pub struct Chat;

#[derive(Deserialize)]
struct ChatParams {
    messages: Vec<Map<String, Value>>,
    max_tokens: Option<i64>,
    max_completion_tokens: Option<i64>,
    logprobs: Option<bool>,
    top_logprobs: Option<i64>,
    add_generation_prompt: Option<bool>,
    add_special_tokens: Option<bool>,
    chat_template_kwargs: Option<Map<String, Value>>,
}

impl Route for Chat {
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";

    fn prompts(body: &JsonBody, api: &Api) -> Result<Prompts, ApiError> {
        let params: ChatParams = body.parse()?;
        let num_logprobs = match (params.logprobs.unwrap_or(false), params.top_logprobs.unwrap_or(0)) {
            (true, count) => Some(count),
            (false, 0) => None,
            (false, _) => return Err(ApiError::invalid("top_logprobs", "top_logprobs needs logprobs to be true")),
        };
        if params.messages.is_empty() {
            return Err(ApiError::invalid("messages", "messages is empty"));
        }
        let messages = params.messages.into_iter().enumerate().map(|(index, message)| for_template(index, message));
        let mut variables = params.chat_template_kwargs.unwrap_or_default();
        variables.insert("messages".into(), messages.collect::<Result<_, _>>()?);
        variables.insert("add_generation_prompt".into(), params.add_generation_prompt.unwrap_or(true).into());
        // transformers passes these as None, and templates test them with `is not none`.
        variables.extend(["tools", "documents"].map(|name| (name.into(), Value::Null)));

        let template = api.model.chat_template.as_ref().map_err(|cause| ApiError::invalid("messages", cause))?;
        let text = template.render(&variables).map_err(|error| ApiError::invalid("messages", error.to_string()))?;
        Ok(Prompts {
            param: "messages",
            // The template writes the special tokens itself.
            tokens: vec![encode("messages", &text, params.add_special_tokens.unwrap_or(false), api)?],
            max_tokens: match params.max_completion_tokens {
                Some(count) => ("max_completion_tokens", Some(count)),
                None => ("max_tokens", params.max_tokens),
            },
            num_logprobs: ("top_logprobs", num_logprobs),
        })
    }

    fn opening(index: usize) -> Option<Value> {
        let delta = json!({"role": "assistant", "content": ""});
        Some(json!({"index": index, "delta": delta, "logprobs": null, "finish_reason": null}))
    }

    fn content(text: &str, streamed: bool) -> (&'static str, Value) {
        if streamed {
            ("delta", json!({"content": text}))
        } else {
            ("message", json!({"role": "assistant", "content": text, "refusal": null}))
        }
    }

    fn logprobs(picks: &[Pick], _offset: &mut usize, tokenizer: &Tokenizer) -> Value {
        let entry = |token: u32, logprob: f32| {
            let text = tokenizer.token_text(token);
            json!({"token": text, "logprob": logprob, "bytes": text.as_bytes()})
        };
        let content = picks.iter().filter_map(|pick| {
            let logprobs = pick.logprobs.as_ref()?;
            let mut picked = entry(pick.token, logprobs.picked);
            picked["top_logprobs"] = logprobs.top.iter().map(|&(token, logprob)| entry(token, logprob)).collect();
            Some(picked)
        });
        json!({"content": content.collect::<Value>()})
    }
}

/// A message as templates expect it: a lower-case role, the content as one string, and no null fields.
fn for_template(index: usize, mut message: Map<String, Value>) -> Result<Value, ApiError> {
    let wrong = |field: &str, problem: &str| ApiError::schema(&format!("messages[{index}].{field}"), problem);
    // Templates ask whether a field is there, and clients send the ones that they do not use as null.
    message.retain(|_, value| !value.is_null());
    let role = message.get("role").and_then(Value::as_str).ok_or_else(|| wrong("role", "expected a string"))?;
    let role = STANDARD_ROLES.into_iter().find(|known| known.eq_ignore_ascii_case(role)).unwrap_or(role).to_owned();
    let text_of = |part: &Value| match (part.as_str().or(part["text"].as_str()), part["type"].as_str()) {
        (Some(text), _) => Ok(text.to_owned()),
        (None, Some(kind)) if kind != "text" => Err(wrong("content", &format!("only text is supported, not {kind}"))),
        (None, _) => Err(wrong("content", "a part has no text")),
    };
    let content = match message.remove("content") {
        Some(Value::String(text)) => text,
        Some(Value::Array(parts)) => parts.iter().map(text_of).collect::<Result<Vec<_>, _>>()?.join("\n"),
        None if role == "assistant" => String::new(),
        _ => return Err(wrong("content", "expected a string or a list of parts")),
    };
    message.extend([("role".into(), role.into()), ("content".into(), content.into())]);
    Ok(message.into())
}
