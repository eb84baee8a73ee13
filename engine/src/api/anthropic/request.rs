//! The parameters that make a message's prompt.

use inflight_protocol::{BILLING_BLOCK_PREFIX, lenient};
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::api::params::conversation::{TemplateParams, effort_variables};
use crate::api::params::messages::{arguments_for_template, text_of_part};
use crate::api::params::structured::json_constraint;
use crate::api::params::tools::{FunctionFields, WantedChoice, as_chat_tool, read_tools};
use crate::api::params::turns::{Item, Turns, text_of};
use crate::api::params::unsupported::{Unsupported, refuse_other_names, refuse_unsupported};
use crate::generate::{Constraint, Conversation, Tools};
use crate::http::JsonBody;

const UNSUPPORTED: &Unsupported = &[("container", &[]), ("mcp_servers", &["[]"])];
const FUNCTION_FIELDS: FunctionFields = FunctionFields { prefix: "", schema: "input_schema" };

#[derive(Deserialize, JsonSchema)]
pub struct PromptParams {
    /// Each has a `role`, and a `content` that is a string or a list of blocks: `text`, `thinking`, `tool_use` and
    /// `tool_result`. The reply continues the assistant's text, if that comes last.
    messages: Vec<Map<String, Value>>,
    /// A string or a list of text blocks.
    system: Option<Value>,
    /// Each has a `name`, a `description` and an `input_schema`.
    tools: Option<Vec<Map<String, Value>>>,
    tool_choice: Option<ToolChoiceParam>,
    thinking: Option<ThinkingParam>,
    output_config: Option<OutputConfig>,
    /// The older name of `output_config.format`.
    output_format: Option<OutputFormat>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a type")]
struct ToolChoiceParam {
    /// `auto`, `none`, `any`, or `tool` with a `name`.
    r#type: String,
    name: Option<String>,
    #[serde(default, deserialize_with = "lenient::option")]
    disable_parallel_tool_use: Option<bool>,
}

/// A thought is not held to its `budget_tokens`.
#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a type")]
struct ThinkingParam {
    /// `enabled`, `adaptive`, `between_tools` or `disabled`.
    r#type: String,
    /// `omitted` leaves the thought out of the reply.
    display: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
struct OutputConfig {
    effort: Option<String>,
    format: Option<OutputFormat>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with a schema")]
struct OutputFormat {
    schema: Option<Value>,
}

impl PromptParams {
    pub fn read(body: &JsonBody) -> Result<Self, ApiError> {
        refuse_unsupported(body, UNSUPPORTED)?;
        refuse_other_names(body, &[("instructions", "system")])?;
        body.parse()
    }

    pub fn constraint(&self, body: &JsonBody) -> Result<Option<Constraint>, ApiError> {
        let (param, format) =
            match (self.output_config.as_ref().and_then(|config| config.format.as_ref()), &self.output_format) {
                (Some(format), _) => ("output_config.format.schema", format),
                (None, Some(format)) => ("output_format.schema", format),
                (None, None) => return Ok(None),
            };
        json_constraint(param, format.schema.clone(), false, body).map(Some)
    }

    /// Only if it is asked for: programs that do not ask take the first block for the text.
    pub fn shows_thinking(&self) -> bool {
        let Some(thinking) = &self.thinking else { return false };
        let is_omitted = thinking.display.as_ref().is_some_and(|display| display.eq_ignore_ascii_case("omitted"));
        !is_omitted && !thinking.r#type.eq_ignore_ascii_case("disabled")
    }

    pub fn into_conversation(self, body: &JsonBody) -> Result<Conversation, ApiError> {
        if self.messages.is_empty() {
            return Err(ApiError::invalid("messages", "messages is empty"));
        }
        let variables = self.template_variables()?;
        let tools = tools(self.tools.unwrap_or_default(), self.tool_choice, body)?;
        let mut turns = Turns::default();
        let system = system_text(self.system.unwrap_or_default())?;
        if !system.is_empty() {
            turns.start("system").texts.push(system);
        }
        for (index, message) in self.messages.into_iter().enumerate() {
            add_message(Item { path: format!("messages[{index}]"), fields: message.into() }, &mut turns, body)?;
        }
        let mut template: TemplateParams = body.parse()?;
        if turns.ends_in_assistants_text() && template.add_generation_prompt.is_none() {
            template.continue_final_message.get_or_insert(true);
        }
        template.conversation(turns.into_messages(), tools, variables)
    }

    fn template_variables(&self) -> Result<Map<String, Value>, ApiError> {
        let effort = self.output_config.as_ref().and_then(|config| config.effort.as_deref());
        let mut variables = effort_variables("output_config.effort", effort)?;
        if let Some(thinking) = &self.thinking {
            let is_enabled = match &*thinking.r#type.to_lowercase() {
                "enabled" | "adaptive" | "between_tools" => true,
                "disabled" => false,
                _ => return Err(ApiError::schema("thinking.type", "expected enabled, adaptive or disabled")),
            };
            variables.insert("enable_thinking".into(), is_enabled.into());
        }
        Ok(variables)
    }
}

fn system_text(mut system: Value) -> Result<String, ApiError> {
    if let Value::Array(blocks) = &mut system {
        blocks.retain(|block| !block["text"].as_str().is_some_and(|text| text.starts_with(BILLING_BLOCK_PREFIX)));
    }
    text_of(&system).map_err(|problem| ApiError::schema("system", problem))
}

fn add_message(mut message: Item, turns: &mut Turns, body: &JsonBody) -> Result<(), ApiError> {
    let role = message.role(&["user", "assistant", "system"])?;
    message.refuse_tool_calls("a tool_use block")?;
    let blocks = match message.fields["content"].take() {
        Value::Array(blocks) => blocks,
        text @ Value::String(_) => vec![text],
        Value::Null if role == "assistant" => Vec::new(),
        _ => return Err(message.error("content", "expected a string or a list of blocks")),
    };
    let blocks = blocks.into_iter().enumerate();
    let blocks = blocks.map(|(index, fields)| Item { path: format!("{}.content[{index}]", message.path), fields });
    // A chat has each result as a message of its own, right after the calls.
    let (results, others): (Vec<_>, Vec<_>) = blocks.partition(|block| block.kind().as_deref() == Some("tool_result"));
    for result in &results {
        let label = if result.fields["is_error"] == true { "Error: " } else { "" };
        turns.add_result(result.string("tool_use_id")?, label.to_owned() + &result.text("content")?);
    }
    if others.is_empty() && !results.is_empty() {
        return Ok(());
    }
    let turn = turns.start(role);
    for mut block in others {
        match block.kind().as_deref() {
            Some("tool_use" | "thinking") if role != "assistant" => {
                return Err(block.error("type", "only the assistant's messages have such blocks"));
            }
            Some("tool_use") => {
                let arguments = arguments_for_template(block.fields["input"].take(), body)?;
                turn.add_call(block.string("id")?, block.string("name")?, arguments);
            }
            Some("thinking") => turn.reasoning.push(block.string("thinking")?),
            // Only Anthropic can read it.
            Some("redacted_thinking") => {}
            _ => turn.texts.push(text_of_part(&block.fields).map_err(|problem| block.error("", problem))?.to_owned()),
        }
    }
    Ok(())
}

fn tools(given: Vec<Map<String, Value>>, choice: Option<ToolChoiceParam>, body: &JsonBody) -> Result<Tools, ApiError> {
    let mut described = Vec::new();
    for (index, tool) in given.into_iter().enumerate() {
        if let Some(kind) = tool.get("type").and_then(Value::as_str).filter(|kind| !kind.eq_ignore_ascii_case("custom"))
        {
            let problem = format!(
                "{kind:.64} is not supported; send a tool with a name, an input_schema and no type, and run it yourself"
            );
            return Err(ApiError::schema(&format!("tools[{index}].type"), problem));
        }
        described.push(as_chat_tool(index, tool, FUNCTION_FIELDS)?);
    }
    let choice =
        choice.unwrap_or(ToolChoiceParam { r#type: "auto".into(), name: None, disable_parallel_tool_use: None });
    let wanted = match (&*choice.r#type.to_lowercase(), choice.name) {
        ("auto", _) => WantedChoice::Auto,
        ("none", _) => WantedChoice::None,
        ("any", _) => WantedChoice::Required,
        ("tool", Some(name)) => WantedChoice::Named(name),
        ("tool", None) => return Err(ApiError::schema("tool_choice.name", "expected a string")),
        _ => return Err(ApiError::schema("tool_choice.type", "expected auto, none, any or tool")),
    };
    let parallel = choice.disable_parallel_tool_use != Some(true);
    read_tools(described, FUNCTION_FIELDS, wanted, parallel, body)
}
