//! `tools` and `tool_choice`: what they hold the reply to, and how its calls are to be read.

use std::collections::HashSet;

use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::structured::{refused, unquoted};
use crate::constraint::{Grammar, Shape, Tool, Whitespace};
use crate::parsers::{AutoCalls, Calls, ForcedCalls, ToolFormat};

const MAX_TOOLS: usize = 512;
const MAX_NAME_BYTES: usize = 256;

#[derive(Deserialize, JsonSchema)]
pub struct ToolParams {
    /// Each is `{"type": "function", "function": {"name", "description", "parameters"}}`.
    tools: Option<Vec<Value>>,
    /// `auto`, `none`, `required`, or `{"type": "function", "function": {"name"}}`.
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
}

enum Choice {
    None,
    Auto,
    Required,
    Named(usize),
}

pub struct Tools {
    /// For the chat template.
    pub described: Vec<Value>,
    tools: Vec<Tool>,
    choice: Choice,
    parallel: bool,
}

impl ToolParams {
    pub fn check(self) -> Result<Tools, ApiError> {
        let mut described = self.tools.unwrap_or_default();
        if described.len() > MAX_TOOLS {
            return Err(ApiError::invalid("tools", format!("tools takes at most {MAX_TOOLS} functions")));
        }
        let tools: Vec<Tool> = described.iter_mut().enumerate().map(tool).collect::<Result<_, _>>()?;
        let mut names = HashSet::new();
        if let Some(Tool { name, .. }) = tools.iter().find(|tool| !names.insert(&tool.name)) {
            return Err(ApiError::invalid("tools", format!("tools has two functions named {name}")));
        }
        let wrong = |message: String| ApiError::invalid("tool_choice", message);
        let given = self.tool_choice.unwrap_or("auto".into());
        let choice = match (given.as_str().map(str::to_lowercase).as_deref(), given["function"]["name"].as_str()) {
            (Some("none"), _) => Choice::None,
            (Some("auto"), _) if tools.is_empty() => Choice::None,
            (Some("auto"), _) => Choice::Auto,
            (Some("required"), _) if tools.is_empty() => {
                return Err(wrong("tool_choice is required, and there are no tools".into()));
            }
            (Some("required"), _) => Choice::Required,
            (_, Some(name)) => Choice::Named(
                (tools.iter().position(|tool| tool.name == name))
                    .ok_or_else(|| wrong(format!("tool_choice names {name:.256}, which is not in tools")))?,
            ),
            _ => {
                let named = r#"{"type": "function", "function": {"name": ...}}"#;
                return Err(wrong(format!("tool_choice must be auto, none, required or {named}")));
            }
        };
        Ok(Tools { described, tools, choice, parallel: self.parallel_tool_calls.unwrap_or(true) })
    }
}

/// Also drops the nulls, which a template would show to the model.
fn tool((index, given): (usize, &mut Value)) -> Result<Tool, ApiError> {
    let wrong = |field: &str, problem: &str| ApiError::schema(&format!("tools[{index}].{field}"), problem);
    if given["type"].as_str().is_some_and(|kind| !kind.eq_ignore_ascii_case("function")) {
        return Err(wrong("type", "only functions are supported"));
    }
    let function = given.get_mut("function").and_then(Value::as_object_mut);
    let function = function.ok_or_else(|| wrong("function", "expected an object with a name"))?;
    function.retain(|_, value| !value.is_null());
    let name = function.get("name").and_then(Value::as_str).filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
    let name = name.ok_or_else(|| wrong("function.name", "expected a string of 1 to 256 bytes"))?.to_owned();

    let param = format!("tools[{index}].function.parameters");
    let schema = unquoted(&param, function.get("parameters").cloned().unwrap_or(json!({})))?;
    let not_object = || wrong("function.parameters", "expected the schema of an object");
    let Value::Object(mut schema) = schema else { return Err(not_object()) };
    schema.retain(|_, value| !value.is_null());
    let is_object = |kind: Value| kind == "object" || kind.as_array().is_some_and(|it| it.contains(&"object".into()));
    if !schema.insert("type".into(), "object".into()).is_none_or(is_object) {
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
    Ok(Tool { name, param, schema: schema.into() })
}

impl Tools {
    pub fn may_be_called(&self) -> bool {
        !matches!(self.choice, Choice::None)
    }

    /// `grammar` comes with the shape of an answer, if there is one, and leaves with that of the whole reply.
    /// `format` is the model's, if it is known.
    pub fn plan(&self, format: Option<ToolFormat>, grammar: &mut Grammar) -> Result<Calls, ApiError> {
        let Self { tools, parallel, .. } = self;
        match self.choice {
            Choice::None => Ok(Calls::None),
            Choice::Auto => {
                let message = "this model writes its calls in a format that is not known here: use tool_choice \
                    required or a named function, or start with --tool-call-parser";
                let format = format.ok_or_else(|| ApiError::invalid("tool_choice", message))?;
                if !grammar.is_empty() {
                    grammar.allow_calls(tools, format, *parallel).map_err(refused)?;
                }
                Ok(Calls::Auto(AutoCalls::new(format, tools.iter().map(|it| it.name.clone()).collect(), *parallel)))
            }
            Choice::Required => {
                *grammar = Grammar::default();
                grammar.allow_calls(tools, format.unwrap_or(ToolFormat::Hermes), *parallel).map_err(refused)?;
                Ok(Calls::Forced(ForcedCalls::default()))
            }
            Choice::Named(index) => {
                let Tool { name, param, schema } = tools[index].clone();
                *grammar = Grammar::default();
                grammar.allow(&param, Shape::Json(schema, Whitespace::Bounded)).map_err(refused)?;
                Ok(Calls::Forced(ForcedCalls::named(name)))
            }
        }
    }
}
