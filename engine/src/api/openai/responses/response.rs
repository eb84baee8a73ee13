//! The response object, and its output items.

use std::collections::BTreeMap;

use inflight_protocol::{ErrorDetail, Timings};
use serde::Serialize;
use serde_json::Value;

use crate::api::blocks::{BlockKind, Blocks};
use crate::generate::{ToolChoice, Tools};

#[derive(Serialize)]
pub struct Response {
    id: String,
    object: &'static str,
    created_at: i64,
    model: String,
    pub status: Status,
    error: Option<ResponseError>,
    incomplete_details: Option<IncompleteDetails>,
    output: Vec<OutputItem>,
    usage: Option<Usage>,
    #[serde(flatten)]
    settings: Settings,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Timings>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    InProgress,
    Completed,
    Incomplete,
    Failed,
}

#[derive(Serialize)]
struct ResponseError {
    code: &'static str,
    message: String,
}

#[derive(Serialize)]
struct IncompleteDetails {
    reason: &'static str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum OutputItem {
    Reasoning { id: String, status: Status, summary: [(); 0], content: Vec<Part> },
    Message { id: String, status: Status, role: &'static str, content: Vec<Part> },
    FunctionCall { id: String, status: Status, call_id: String, name: String, arguments: String },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    ReasoningText { text: String },
    OutputText { text: String, annotations: [(); 0], logprobs: [(); 0] },
}

impl Part {
    /// `None` for a call, which has no parts.
    pub fn of(kind: &BlockKind, text: &str) -> Option<Self> {
        match kind {
            BlockKind::Reasoning => Some(Self::ReasoningText { text: text.to_owned() }),
            BlockKind::Text => Some(Self::OutputText { text: text.to_owned(), annotations: [], logprobs: [] }),
            BlockKind::Call { .. } => None,
        }
    }
}

#[derive(Serialize)]
struct Usage {
    input_tokens: usize,
    input_tokens_details: InputTokensDetails,
    output_tokens: usize,
    output_tokens_details: OutputTokensDetails,
    total_tokens: usize,
}

#[derive(Serialize)]
struct InputTokensDetails {
    cached_tokens: usize,
    /// Always 0: it counts what OpenAI bills for.
    cache_write_tokens: usize,
}

#[derive(Serialize)]
struct OutputTokensDetails {
    reasoning_tokens: usize,
}

/// What a response repeats of its request.
#[derive(Clone, Serialize)]
pub struct Settings {
    pub instructions: Option<String>,
    pub max_output_tokens: Option<i64>,
    pub metadata: BTreeMap<String, String>,
    pub parallel_tool_calls: bool,
    /// Always null.
    pub previous_response_id: (),
    pub reasoning: Reasoning,
    pub store: bool,
    pub temperature: Option<f32>,
    pub text: TextSettings,
    pub tool_choice: ChosenTool,
    pub tools: Vec<FunctionTool>,
    pub top_p: Option<f32>,
    pub truncation: &'static str,
}

#[derive(Clone, Serialize)]
pub struct Reasoning {
    pub effort: Option<String>,
    /// Always null: the reply has the thought itself.
    pub summary: (),
}

#[derive(Clone, Serialize)]
pub struct TextSettings {
    pub format: TextFormat,
}

#[derive(Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TextFormat {
    Text,
    JsonObject,
    JsonSchema { name: String, schema: Value, strict: Option<bool> },
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum ChosenTool {
    Mode(&'static str),
    Function { r#type: &'static str, name: String },
}

impl ChosenTool {
    pub fn of(tools: &Tools) -> Self {
        match tools.choice {
            ToolChoice::None if !tools.functions.is_empty() => Self::Mode("none"),
            ToolChoice::None | ToolChoice::Auto => Self::Mode("auto"),
            ToolChoice::Required => Self::Mode("required"),
            ToolChoice::Named(index) => {
                Self::Function { r#type: "function", name: tools.functions[index].name.clone() }
            }
        }
    }
}

#[derive(Clone, Serialize)]
#[serde(tag = "type", rename = "function")]
pub struct FunctionTool {
    name: String,
    description: Option<String>,
    parameters: Value,
    strict: bool,
}

impl FunctionTool {
    pub fn all_of(tools: &Tools) -> Vec<Self> {
        let mut all = Vec::new();
        for (function, described) in tools.functions.iter().zip(&tools.described) {
            let given = &described["function"]["parameters"];
            all.push(Self {
                name: function.name.clone(),
                description: described["function"]["description"].as_str().map(str::to_owned),
                parameters: if given.is_object() { given.clone() } else { function.schema.clone() },
                strict: function.is_strict,
            });
        }
        all
    }
}

pub struct ResponseWriter {
    pub id: String,
    pub created_at: i64,
    pub model: String,
    pub settings: Settings,
    pub blocks: Blocks,
}

impl ResponseWriter {
    pub fn started(&self) -> Response {
        Response {
            id: self.id.clone(),
            object: "response",
            created_at: self.created_at,
            model: self.model.clone(),
            status: Status::InProgress,
            error: None,
            incomplete_details: None,
            output: Vec::new(),
            usage: None,
            settings: self.settings.clone(),
            metrics: None,
        }
    }

    pub fn finished(&self) -> Response {
        let is_cut_short = self.blocks.is_cut_short();
        Response {
            status: if is_cut_short { Status::Incomplete } else { Status::Completed },
            incomplete_details: is_cut_short.then_some(IncompleteDetails { reason: "max_output_tokens" }),
            output: (0..self.blocks.list.len()).map(|index| self.stopped_item(index)).collect(),
            usage: Some(self.usage()),
            metrics: self.blocks.metrics(),
            ..self.started()
        }
    }

    pub fn failed(&self, error: &ErrorDetail) -> Response {
        let error = ResponseError { code: error.responses_code(), message: error.message.clone() };
        Response { status: Status::Failed, error: Some(error), ..self.finished() }
    }

    pub fn item_id(&self, index: usize) -> String {
        let prefix = match self.blocks.list[index].kind {
            BlockKind::Reasoning => "rs",
            BlockKind::Text => "msg",
            BlockKind::Call { .. } => "fc",
        };
        format!("{prefix}_{}_{index}", self.id.strip_prefix("resp_").unwrap_or(&self.id))
    }

    pub fn started_item(&self, index: usize) -> OutputItem {
        self.item(index, Status::InProgress, None)
    }

    pub fn stopped_item(&self, index: usize) -> OutputItem {
        let has_ended_well = self.blocks.end.is_some() && !self.blocks.is_cut_short();
        let is_followed = index + 1 < self.blocks.list.len();
        let is_whole = (has_ended_well || is_followed) && !self.blocks.list[index].is_broken_call();
        let status = if is_whole { Status::Completed } else { Status::Incomplete };
        self.item(index, status, Some(&self.blocks.list[index].text))
    }

    fn item(&self, index: usize, status: Status, text: Option<&str>) -> OutputItem {
        let (id, kind) = (self.item_id(index), &self.blocks.list[index].kind);
        let content = Vec::from_iter(text.and_then(|text| Part::of(kind, text)));
        match kind {
            BlockKind::Reasoning => OutputItem::Reasoning { id, status, summary: [], content },
            BlockKind::Text => OutputItem::Message { id, status, role: "assistant", content },
            BlockKind::Call { id: call_id, name } => OutputItem::FunctionCall {
                id,
                status,
                call_id: call_id.clone(),
                name: name.clone(),
                arguments: text.unwrap_or_default().to_owned(),
            },
        }
    }

    fn usage(&self) -> Usage {
        let usage = self.blocks.usage;
        let cached_tokens = usage.cached_tokens.unwrap_or(0);
        Usage {
            input_tokens: usage.prompt_tokens,
            input_tokens_details: InputTokensDetails { cached_tokens, cache_write_tokens: 0 },
            output_tokens: usage.completion_tokens,
            output_tokens_details: OutputTokensDetails { reasoning_tokens: self.blocks.num_reasoning_tokens },
            total_tokens: usage.prompt_tokens + usage.completion_tokens,
        }
    }
}
