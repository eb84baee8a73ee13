//! The parameters of a response.

use std::collections::{BTreeMap, HashSet};

use inflight_protocol::lenient;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::input::read_messages;
use super::response::{ChosenTool, FunctionTool, Reasoning, Settings, TextFormat, TextSettings};
use crate::api::params::conversation::{TemplateParams, effort_variables};
use crate::api::params::structured::json_constraint;
use crate::api::params::tools::{FunctionFields, WantedChoice, as_chat_tool, read_tools};
use crate::api::params::unsupported::{Unsupported, refuse_other_names, refuse_unsupported};
use crate::frontend::checks::count_within;
use crate::generate::{Constraint, Conversation, SamplingSpec, Tools};
use crate::http::JsonBody;

const UNSUPPORTED: &Unsupported = &[("background", &["false"]), ("top_logprobs", &["0"])];
const OTHER_NAMES: &[(&str, &str)] = &[
    ("max_completion_tokens", "max_output_tokens"),
    ("max_tokens", "max_output_tokens"),
    ("messages", "input"),
    ("system", "instructions"),
];
const FUNCTION_FIELDS: FunctionFields = FunctionFields { prefix: "", schema: "parameters" };

#[derive(Deserialize, JsonSchema)]
pub struct ResponseParams<'a> {
    /// A string, or a list of messages, `function_call`s, `function_call_output`s and `reasoning`.
    #[serde(borrow)]
    #[schemars(with = "Value")]
    input: &'a RawValue,
    instructions: Option<String>,
    #[serde(default, deserialize_with = "lenient::option")]
    max_output_tokens: Option<i64>,
    /// Each is `{"type": "function", "name", "description", "parameters"}`.
    tools: Option<Vec<Map<String, Value>>>,
    /// `auto`, `none`, `required`, `{"type": "function", "name"}`, or `{"type": "allowed_tools", "mode", "tools"}`.
    tool_choice: Option<Value>,
    #[serde(default, deserialize_with = "lenient::option")]
    parallel_tool_calls: Option<bool>,
    text: Option<TextParam>,
    reasoning: Option<ReasoningParam>,
    /// It only comes back in the reply.
    metadata: Option<BTreeMap<String, String>>,
    #[schemars(skip)]
    include: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a format")]
struct TextParam {
    format: Option<FormatParam>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a type")]
struct FormatParam {
    /// `text`, `json_object` or `json_schema`.
    r#type: String,
    name: Option<String>,
    schema: Option<Value>,
    /// Refuses a schema with a keyword that cannot be enforced.
    #[serde(default, deserialize_with = "lenient::option")]
    strict: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with an effort")]
struct ReasoningParam {
    effort: Option<String>,
}

/// Each names something that OpenAI stores.
#[derive(Deserialize)]
struct StoredParams {
    previous_response_id: Option<IgnoredAny>,
    conversation: Option<IgnoredAny>,
    prompt: Option<IgnoredAny>,
}

impl StoredParams {
    fn refuse(self) -> Result<(), ApiError> {
        let history =
            "send the whole conversation in `input`: the earlier input, that response's `output`, and what is new";
        let (param, instead) = match self {
            Self { previous_response_id: Some(_), .. } => ("previous_response_id", history),
            Self { conversation: Some(_), .. } => ("conversation", history),
            Self { prompt: Some(_), .. } => ("prompt", "send its text in `instructions` and `input`"),
            _ => return Ok(()),
        };
        let message = format!("{param} cannot be used, since this server stores nothing; {instead}");
        Err(ApiError::invalid(param, message).because("the request needs stored state"))
    }
}

impl<'a> ResponseParams<'a> {
    pub fn read(body: &JsonBody<'a>) -> Result<Self, ApiError> {
        body.parse::<StoredParams>()?.refuse()?;
        refuse_unsupported(body, UNSUPPORTED)?;
        refuse_other_names(body, OTHER_NAMES)?;
        let params: Self = body.parse()?;
        if params.include.iter().flatten().any(|part| part == "message.output_text.logprobs") {
            return Err(ApiError::invalid("include", "include cannot ask for logprobs; use /v1/chat/completions"));
        }
        Ok(params)
    }

    pub fn max_tokens(&self, max_model_len: usize) -> Result<Option<usize>, ApiError> {
        count_within("max_output_tokens", self.max_output_tokens, 1..=max_model_len)
    }

    pub fn conversation(&self, body: &JsonBody) -> Result<Conversation, ApiError> {
        let tools = self.tools(body)?;
        let messages = read_messages(self.instructions.as_deref(), self.input, body)?;
        let variables = effort_variables("reasoning.effort", self.effort())?;
        body.parse::<TemplateParams>()?.conversation(messages, tools, variables)
    }

    pub fn constraint(&self, body: &JsonBody) -> Result<Option<Constraint>, ApiError> {
        let Some(format) = self.format() else { return Ok(None) };
        let (param, schema) = match &*format.r#type.to_lowercase() {
            "text" => return Ok(None),
            "json_object" => ("text.format", Some(json!({"type": "object"}))),
            "json_schema" => ("text.format.schema", format.schema.clone()),
            _ => return Err(ApiError::schema("text.format.type", "expected text, json_object or json_schema")),
        };
        json_constraint(param, schema, format.strict == Some(true), body).map(Some)
    }

    /// What a response repeats of its request.
    pub fn settings(&self, tools: &Tools, sampling: SamplingSpec) -> Settings {
        let format = match self.format().map(|format| (format.r#type.to_lowercase(), format)) {
            Some((kind, _)) if kind == "json_object" => TextFormat::JsonObject,
            Some((kind, format)) if kind == "json_schema" => TextFormat::JsonSchema {
                name: format.name.clone().unwrap_or_default(),
                schema: format.schema.clone().filter(Value::is_object).unwrap_or(json!({})),
                strict: format.strict,
            },
            _ => TextFormat::Text,
        };
        Settings {
            instructions: self.instructions.clone(),
            max_output_tokens: self.max_output_tokens,
            metadata: self.metadata.clone().unwrap_or_default(),
            parallel_tool_calls: tools.parallel,
            previous_response_id: (),
            reasoning: Reasoning { effort: self.effort().map(str::to_lowercase), summary: () },
            store: false,
            temperature: sampling.temperature,
            text: TextSettings { format },
            tool_choice: ChosenTool::of(tools),
            tools: FunctionTool::all_of(tools),
            top_p: sampling.top_p,
            truncation: "disabled",
        }
    }

    fn format(&self) -> Option<&FormatParam> {
        self.text.as_ref()?.format.as_ref()
    }

    fn effort(&self) -> Option<&str> {
        self.reasoning.as_ref()?.effort.as_deref()
    }

    fn tools(&self, body: &JsonBody) -> Result<Tools, ApiError> {
        let mut described = Vec::new();
        for (index, tool) in self.tools.iter().flatten().enumerate() {
            let kind = tool.get("type").and_then(Value::as_str).unwrap_or("function");
            if !kind.eq_ignore_ascii_case("function") {
                let problem = format!(
                    "{kind:.64} is not supported; send a tool of the type function, \
                     run it yourself, and send its result as a function_call_output"
                );
                return Err(ApiError::schema(&format!("tools[{index}].type"), problem));
            }
            if tool.contains_key("function") && !tool.contains_key("name") {
                let problem = "a response's tool has its name and parameters at the top, and not under `function`";
                return Err(ApiError::schema(&format!("tools[{index}].name"), problem));
            }
            described.push(as_chat_tool(index, tool.clone(), FUNCTION_FIELDS)?);
        }
        let mut given = self.tool_choice.clone().unwrap_or("auto".into());
        if given["type"] == "allowed_tools" {
            let allowed = given["tools"].as_array().into_iter().flatten();
            let names: HashSet<_> = allowed.map(|tool| &tool["name"]).collect();
            described.retain(|tool| names.contains(&tool["function"]["name"]));
            given = given["mode"].take();
        }
        let Some(choice) = WantedChoice::from_openai(&given, &given["name"]) else {
            let message = r#"tool_choice must be auto, none, required or {"type": "function", "name": ...}"#;
            return Err(ApiError::invalid("tool_choice", message));
        };
        read_tools(described, FUNCTION_FIELDS, choice, self.parallel_tool_calls.unwrap_or(true), body)
    }
}
