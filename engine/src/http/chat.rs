//! `POST /v1/chat/completions`.

use inflight_kernels::Pick;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Api;
use super::checks::{count_within, encode_prompt};
use super::json::{JsonBody, Object, write};
use super::params::{MAX_LOGPROBS, Prompts};
use super::reply::Route;
use crate::text::Tokenizer;

const STANDARD_ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

pub struct Chat;

#[derive(Deserialize, JsonSchema)]
pub struct Conversation {
    /// Each has a `role`, and a `content` that is a string or a list of text parts.
    messages: Vec<Map<String, Value>>,
    add_generation_prompt: Option<bool>,
    /// Further variables for the chat template.
    chat_template_kwargs: Option<Map<String, Value>>,
}

impl Conversation {
    pub fn render(self, api: &Api) -> Result<String, ApiError> {
        if self.messages.is_empty() {
            return Err(ApiError::invalid("messages", "messages is empty"));
        }
        let messages = self.messages.into_iter().enumerate().map(|(index, message)| for_template(index, message));
        let mut variables = api.model.template_variables.clone();
        variables.extend(self.chat_template_kwargs.unwrap_or_default());
        variables.insert("messages".into(), messages.collect::<Result<_, _>>()?);
        variables.insert("add_generation_prompt".into(), self.add_generation_prompt.unwrap_or(true).into());
        // transformers passes these as None, and templates test them with `is not none`.
        variables.extend(["tools", "documents"].map(|name| (name.into(), Value::Null)));

        let template = api.model.chat_template.as_ref().map_err(|cause| ApiError::invalid("messages", cause))?;
        template.render(&variables).map_err(|error| ApiError::invalid("messages", error.to_string()))
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct ChatParams {
    max_completion_tokens: Option<i64>,
    /// The older name of `max_completion_tokens`.
    max_tokens: Option<i64>,
    logprobs: Option<bool>,
    top_logprobs: Option<i64>,
    /// False by default, since the template writes them itself.
    add_special_tokens: Option<bool>,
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
        let text = body.parse::<Conversation>()?.render(api)?;
        let tokens = vec![encode_prompt("messages", &text, params.add_special_tokens.unwrap_or(false), api)?];
        Ok(Prompts { param: "messages", tokens, max_tokens, num_logprobs, echo: None })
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

/// A message as templates expect it: a lower-case role, the content as one string, and no null fields.
fn for_template(index: usize, mut message: Map<String, Value>) -> Result<Value, ApiError> {
    let wrong = |field: &str, problem: &str| ApiError::schema(&format!("messages[{index}].{field}"), problem);
    // Templates ask whether a field is there, and clients send the ones that they do not use as null.
    message.retain(|field, value| !(value.is_null() || (field == "tool_calls" && *value == json!([]))));
    // The API carries a call's arguments as text, and templates expect the object.
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    for arguments in calls.filter_map(|call| call.pointer_mut("/function/arguments")) {
        if let Some(text) = arguments.as_str() {
            let parsed = if text.trim().is_empty() { Ok(json!({})) } else { text.parse() };
            *arguments =
                parsed.map_err(|error| wrong("tool_calls", &format!("the arguments are not JSON: {error}")))?;
        }
    }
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
