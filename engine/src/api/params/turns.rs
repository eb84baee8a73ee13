//! Builds a chat's messages from a dialect that sends a turn's reasoning, text and calls as separate pieces.
//!
//! They come out as `messages` gives them for the same conversation, so that every dialect makes the same prompt.

use inflight_serving::ApiError;
use serde_json::{Value, json};

use super::messages::text_of_parts;

#[derive(Default)]
pub struct Turns(Vec<Turn>);

#[derive(Default)]
pub struct Turn {
    role: &'static str,
    pub texts: Vec<String>,
    pub reasoning: Vec<String>,
    calls: Vec<Value>,
    /// Of a call's result.
    call_id: Option<String>,
}

impl Turns {
    pub fn start(&mut self, role: &'static str) -> &mut Turn {
        self.0.push_mut(Turn { role, ..Turn::default() })
    }

    /// The last turn if it has this role, and else a new one.
    pub fn continued(&mut self, role: &'static str) -> &mut Turn {
        if self.0.last().is_none_or(|turn| turn.role != role) {
            self.start(role);
        }
        self.0.last_mut().expect("one was just started")
    }

    pub fn add_result(&mut self, call_id: String, text: String) {
        self.0.push(Turn { role: "tool", texts: vec![text], call_id: Some(call_id), ..Turn::default() });
    }

    pub fn ends_in_assistants_text(&self) -> bool {
        self.0.last().is_some_and(|turn| turn.role == "assistant" && turn.calls.is_empty() && !turn.texts.is_empty())
    }

    pub fn into_messages(self) -> Vec<Value> {
        self.0.into_iter().map(Turn::into_message).collect()
    }
}

impl Turn {
    pub fn add_call(&mut self, id: String, name: String, arguments: Value) {
        self.calls.push(json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}));
    }

    fn into_message(self) -> Value {
        let mut message = json!({"role": self.role, "content": self.texts.join("\n")});
        let reasoning = self.reasoning.join("\n");
        if !reasoning.is_empty() {
            message["reasoning"] = reasoning.as_str().into();
            message["reasoning_content"] = reasoning.into();
        }
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.into();
        }
        if let Some(id) = self.call_id {
            message["tool_call_id"] = id.into();
        }
        message
    }
}

/// An object of a request, with its place there for errors. Its fields are read as its `type` calls for them.
pub struct Item {
    pub path: String,
    pub fields: Value,
}

impl Item {
    pub fn error(&self, field: &str, problem: impl std::fmt::Display) -> ApiError {
        ApiError::schema(&format!("{}.{field}", self.path), problem)
    }

    /// In lower case. `None` if it has none.
    pub fn kind(&self) -> Option<String> {
        self.fields["type"].as_str().map(str::to_lowercase)
    }

    pub fn string(&self, field: &str) -> Result<String, ApiError> {
        self.fields[field].as_str().map(str::to_owned).ok_or_else(|| self.error(field, "expected a string"))
    }

    pub fn role(&self, roles: &[&'static str]) -> Result<&'static str, ApiError> {
        let given = self.fields["role"].as_str().unwrap_or_default();
        let role = roles.iter().copied().find(|role| role.eq_ignore_ascii_case(given));
        role.ok_or_else(|| self.error("role", format!("expected one of {}", roles.join(", "))))
    }

    /// A chat's form of a call would be dropped without a word.
    pub fn refuse_tool_calls(&self, own_form: &str) -> Result<(), ApiError> {
        if self.fields["tool_calls"][0].is_null() {
            return Ok(());
        }
        Err(self.error("tool_calls", format!("this route takes each call as {own_form}")))
    }

    pub fn text(&self, field: &str) -> Result<String, ApiError> {
        text_of(&self.fields[field]).map_err(|problem| self.error(field, problem))
    }
}

/// Null is no text.
pub fn text_of(content: &Value) -> Result<String, String> {
    match content {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Array(parts) => text_of_parts(parts),
        _ => Err("expected a string or a list of text parts".into()),
    }
}
