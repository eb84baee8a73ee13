//! A chat's messages.

use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::conversation::{TemplateParams, effort_variables};
use super::tools::ToolParams;
use crate::generate::Conversation;
use crate::http::JsonBody;

const STANDARD_ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];
/// The kinds of part in which clients send pictures, each in a field of the same name.
const IMAGE_FIELDS: [&str; 4] = ["image_url", "image", "input_image", "image_embeds"];
const NO_IMAGES: &str = "images are not supported: only text is, even where the model can also see";

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Conversation")]
pub struct ConversationParams {
    /// Each has a `role`, and a `content` that is a string or a list of text parts.
    messages: Vec<Map<String, Value>>,
    /// For the chat template: `none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`.
    reasoning_effort: Option<String>,
}

pub fn read_conversation(body: &JsonBody) -> Result<Conversation, ApiError> {
    let tools = body.parse::<ToolParams>()?.check(body)?;
    let params: ConversationParams = body.parse()?;
    let mut messages = Vec::new();
    for (index, message) in params.messages.into_iter().enumerate() {
        let at_fault = |(field, problem)| ApiError::schema(&format!("messages[{index}].{field}"), problem);
        let mut message = for_template(message).map_err(at_fault)?;
        if let Some(Value::Array(calls)) = message.get_mut("tool_calls") {
            for call in calls {
                parse_arguments(call, body)?;
            }
        }
        messages.push(message);
    }
    let variables = effort_variables("reasoning_effort", params.reasoning_effort.as_deref())?;
    body.parse::<TemplateParams>()?.conversation(messages, tools, variables)
}

/// A message's field, and what is wrong with it.
type Problem = (&'static str, String);

/// A message as templates expect it: a lower-case role, the content as one string, and no null fields.
fn for_template(mut message: Map<String, Value>) -> Result<Value, Problem> {
    // Templates ask whether a field is there, and clients send the ones that they do not use as null.
    message.retain(|field, value| !(value.is_null() || (field == "tool_calls" && *value == json!([]))));
    if message.get("images").is_some_and(|images| *images != json!([])) {
        return Err(("images", NO_IMAGES.into()));
    }
    // Replies carry it under this name, and templates look for the older one.
    if let Some(reasoning) = message.get("reasoning").cloned() {
        message.entry("reasoning_content").or_insert(reasoning);
    }
    let Some(Value::String(role)) = message.get("role") else { return Err(("role", "expected a string".into())) };
    let role = STANDARD_ROLES.into_iter().find(|known| known.eq_ignore_ascii_case(role)).unwrap_or(role).to_owned();
    let content = match message.remove("content") {
        Some(Value::String(text)) => text,
        Some(Value::Array(parts)) => text_of_parts(&parts).map_err(|problem| ("content", problem))?,
        // OpenAI puts a model's refusal in place of its content.
        None if role == "assistant" => message.get("refusal").and_then(Value::as_str).unwrap_or_default().to_owned(),
        None if role == "tool" => String::new(),
        _ => return Err(("content", "expected a string or a list of parts".into())),
    };
    message.insert("role".into(), role.into());
    message.insert("content".into(), content.into());
    Ok(message.into())
}

fn parse_arguments(call: &mut Value, body: &JsonBody) -> Result<(), ApiError> {
    // OpenAI's custom tools take free text.
    if let Some(custom) = call.get("custom").filter(|_| call["function"].is_null()) {
        call["function"] = json!({"name": custom["name"], "arguments": {"input": custom["input"]}});
    }
    let Some(Value::Object(function)) = call.get_mut("function") else { return Ok(()) };
    let arguments = function.entry("arguments").or_insert(Value::Null);
    *arguments = arguments_for_template(arguments.take(), body)?;
    Ok(())
}

/// OpenAI carries a call's arguments as text, and templates expect the object. Arguments that `max_tokens` cut short
/// are not JSON, and become an empty one: refusing them would refuse every later turn of the conversation.
pub fn arguments_for_template(given: Value, body: &JsonBody) -> Result<Value, ApiError> {
    let arguments = match given {
        Value::String(text) => body.parse_quoted(&text)?.unwrap_or_default(),
        other => other,
    };
    Ok(if arguments.is_null() { json!({}) } else { arguments })
}

pub fn text_of_parts(parts: &[Value]) -> Result<String, String> {
    Ok(parts.iter().map(text_of_part).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

pub fn text_of_part(part: &Value) -> Result<&str, String> {
    if IMAGE_FIELDS.iter().any(|&field| part["type"] == field || !part[field].is_null()) {
        return Err(NO_IMAGES.into());
    }
    if let Some(text) = part.as_str().or(part["text"].as_str()).or(part["refusal"].as_str()) {
        return Ok(text);
    }
    match part["type"].as_str() {
        Some(kind) if !kind.ends_with("text") => Err(format!("only text is supported, not {kind:.64}")),
        _ => Err("a part has no text".into()),
    }
}
