//! `tools` and `tool_choice`.

use std::collections::HashSet;

use inflight_protocol::lenient::{self, Lenient};
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::structured::unquoted;
use crate::constraint::Tool;
use crate::generate::{ToolChoice, Tools};
use crate::http::JsonBody;

const MAX_TOOLS: usize = 512;
const MAX_NAME_BYTES: usize = 256;

#[derive(Deserialize, JsonSchema)]
pub struct ToolParams {
    /// Each is `{"type": "function", "function": {"name", "description", "parameters"}}`.
    tools: Option<Vec<Value>>,
    /// `auto`, `none`, `required`, or `{"type": "function", "function": {"name"}}`.
    tool_choice: Option<Value>,
    #[serde(default, deserialize_with = "lenient::option")]
    parallel_tool_calls: Option<bool>,
}

/// A `tool_choice`, before it is known to suit the tools.
pub enum WantedChoice {
    None,
    Auto,
    Required,
    Named(String),
}

/// Where a dialect has a function's fields within a tool. Errors name them so.
#[derive(Clone, Copy)]
pub struct FunctionFields {
    pub prefix: &'static str,
    pub schema: &'static str,
}

impl ToolParams {
    pub fn check(self, body: &JsonBody) -> Result<Tools, ApiError> {
        let given = self.tool_choice.unwrap_or("auto".into());
        let Some(choice) = WantedChoice::from_openai(&given, &given["function"]["name"]) else {
            let message =
                r#"tool_choice must be auto, none, required or {"type": "function", "function": {"name": ...}}"#;
            return Err(ApiError::invalid("tool_choice", message));
        };
        let fields = FunctionFields { prefix: "function.", schema: "parameters" };
        read_tools(self.tools.unwrap_or_default(), fields, choice, self.parallel_tool_calls.unwrap_or(true), body)
    }
}

impl WantedChoice {
    /// `name` is where `given` has a function's name, if it names one.
    pub fn from_openai(given: &Value, name: &Value) -> Option<Self> {
        if let Some(name) = name.as_str() {
            return Some(Self::Named(name.to_owned()));
        }
        match &*given.as_str()?.to_lowercase() {
            "none" => Some(Self::None),
            "auto" => Some(Self::Auto),
            "required" => Some(Self::Required),
            _ => None,
        }
    }

    fn among(self, functions: &[Tool]) -> Result<ToolChoice, String> {
        match self {
            Self::Named(name) => match functions.iter().position(|function| function.name == name) {
                Some(index) => Ok(ToolChoice::Named(index)),
                None => Err(format!("tool_choice names {name:.256}, which is not in tools")),
            },
            Self::None => Ok(ToolChoice::None),
            Self::Auto if functions.is_empty() => Ok(ToolChoice::None),
            Self::Auto => Ok(ToolChoice::Auto),
            Self::Required if functions.is_empty() => Err("tool_choice is required, and there are no tools".into()),
            Self::Required => Ok(ToolChoice::Required),
        }
    }
}

/// A chat's form of a tool that has its function's fields at the top. Those that only its own API knows are left out.
pub fn as_chat_tool(index: usize, mut tool: Map<String, Value>, fields: FunctionFields) -> Result<Value, ApiError> {
    let [name, description, parameters, strict] =
        ["name", "description", fields.schema, "strict"].map(|field| tool.remove(field));
    if parameters.is_none()
        && let Some(other) = ["parameters", "input_schema"].into_iter().find(|field| tool.contains_key(*field))
    {
        let problem = format!("this route takes it as {}", fields.schema);
        return Err(ApiError::schema(&format!("tools[{index}].{other}"), problem));
    }
    // Clients that leave the default out of a chat must send it in a response, and the template would show it.
    let strict = strict.filter(|strict| *strict != false);
    let function = json!({"name": name, "description": description, "parameters": parameters, "strict": strict});
    Ok(json!({"type": "function", "function": function}))
}

/// `described` are in a chat's form.
pub fn read_tools(
    mut described: Vec<Value>,
    fields: FunctionFields,
    choice: WantedChoice,
    parallel: bool,
    body: &JsonBody,
) -> Result<Tools, ApiError> {
    if described.len() > MAX_TOOLS {
        return Err(ApiError::invalid("tools", format!("tools takes at most {MAX_TOOLS} functions")));
    }
    let mut functions = Vec::new();
    for (index, tool) in described.iter_mut().enumerate() {
        functions.push(read_function(index, tool, fields, body)?);
    }
    let mut names = HashSet::new();
    for Tool { name, .. } in &functions {
        if !names.insert(name) {
            return Err(ApiError::invalid("tools", format!("tools has two functions named {name}")));
        }
    }
    let choice = choice.among(&functions).map_err(|problem| ApiError::invalid("tool_choice", problem))?;
    Ok(Tools { described, functions, choice, parallel, are_streamed: false })
}

/// Also drops the nulls, which a template would show to the model.
fn read_function(index: usize, given: &mut Value, fields: FunctionFields, body: &JsonBody) -> Result<Tool, ApiError> {
    if given["type"].as_str().is_some_and(|kind| !kind.eq_ignore_ascii_case("function")) {
        return Err(ApiError::schema(&format!("tools[{index}].type"), "only functions are supported"));
    }
    let Some(function) = given.get_mut("function").and_then(Value::as_object_mut) else {
        return Err(ApiError::schema(&format!("tools[{index}].function"), "expected an object with a name"));
    };
    function.retain(|_, value| !value.is_null());
    let path = |field: &str| format!("tools[{index}].{}{field}", fields.prefix);
    let wrong = |field: &str, problem: &str| ApiError::schema(&path(field), problem);
    let name = function.get("name").and_then(Value::as_str).filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
    let name = name.ok_or_else(|| wrong("name", "expected a string of 1 to 256 bytes"))?.to_owned();

    let param = path(fields.schema);
    let schema = unquoted(&param, function.get("parameters").cloned().unwrap_or(json!({})), body)?;
    let not_object = || wrong(fields.schema, "expected the schema of an object");
    let Value::Object(mut schema) = schema else { return Err(not_object()) };
    schema.retain(|_, value| !value.is_null());
    let is_object =
        |kind: Value| kind == "object" || kind.as_array().is_some_and(|kinds| kinds.contains(&"object".into()));
    let given_type = schema.insert("type".into(), "object".into());
    if given_type.is_some_and(|kind| !is_object(kind)) {
        return Err(not_object());
    }
    // A function that lists no parameters has none.
    let says_nothing = |(keyword, value): (&String, &Value)| {
        ["type", "title", "description", "$schema"].contains(&keyword.as_str())
            || [json!({}), json!([])].contains(value)
    };
    if schema.iter().all(says_nothing) {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    let is_strict = match function.get("strict") {
        Some(strict) => Lenient::deserialize(strict).map_err(|_| wrong("strict", "expected true or false"))?.0,
        None => false,
    };
    Ok(Tool { name, param, schema: schema.into(), is_strict })
}
