//! From a chat's messages to its prompt.

use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Api;
use super::tools::Tools;

const STANDARD_ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

#[derive(Deserialize, JsonSchema)]
pub struct Conversation {
    /// Each has a `role`, and a `content` that is a string or a list of text parts.
    messages: Vec<Map<String, Value>>,
    add_generation_prompt: Option<bool>,
    /// Further variables for the chat template.
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Only `none` is taken. It asks a reasoning model's template not to think.
    reasoning_effort: Option<String>,
}

impl Conversation {
    pub fn render(self, tools: &Tools, api: &Api) -> Result<String, ApiError> {
        if self.messages.is_empty() {
            return Err(ApiError::invalid("messages", "messages is empty"));
        }
        let messages = self.messages.into_iter().enumerate().map(|(index, message)| for_template(index, message));
        let callable = if tools.may_be_called() { &tools.described[..] } else { &[] };
        let messages = api.dialect.adapt(messages.collect::<Result<_, _>>()?, callable);
        let mut variables = api.model.template_variables.clone();
        variables.extend(self.reasoning_effort.map(|_| ("enable_thinking".into(), false.into())));
        variables.extend(self.chat_template_kwargs.unwrap_or_default());
        variables.insert("messages".into(), messages.into());
        variables.insert("add_generation_prompt".into(), self.add_generation_prompt.unwrap_or(true).into());
        // transformers passes these as None, and templates test them with `is not none`.
        variables.insert("tools".into(), json!(Some(&tools.described).filter(|tools| !tools.is_empty())));
        variables.insert("documents".into(), Value::Null);

        let template = api.model.chat_template.as_ref().map_err(|cause| ApiError::invalid("messages", cause))?;
        template.render(&variables).map_err(|error| ApiError::invalid("messages", error.to_string()))
    }
}

/// A message as templates expect it: a lower-case role, the content as one string, and no null fields.
fn for_template(index: usize, mut message: Map<String, Value>) -> Result<Value, ApiError> {
    let wrong = |field: &str, problem: &str| ApiError::schema(&format!("messages[{index}].{field}"), problem);
    // Templates ask whether a field is there, and clients send the ones that they do not use as null.
    message.retain(|field, value| !(value.is_null() || (field == "tool_calls" && *value == json!([]))));
    // Replies carry it under this name, and templates look for the older one.
    if let Some(reasoning) = message.get("reasoning").cloned() {
        message.entry("reasoning_content").or_insert(reasoning);
    }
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
