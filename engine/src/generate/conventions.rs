//! How a model's chat template treats tools and reasoning, and what is written into the messages where it does not.

use std::sync::Arc;

use inflight_flags::{ApiArgs, ReasoningParser, ToolCallParser};
use rand::Rng;
use rand::distr::{Alphanumeric, SampleString};
use regex::Regex;
use serde_json::{Map, Value};

use super::history::{self, MISTRAL_ID_LENGTH};
use crate::parsers::{ReasoningFormat, ToolFormat};
use crate::text::{ChatTemplate, Tokenizer};

pub struct ChatConventions {
    pub tool_format: Option<ToolFormat>,
    pub reasoning_format: Option<ReasoningFormat>,
    /// The tokens that the two formats' parsers must see, even if they are special.
    pub markers: Arc<[u32]>,
    /// Of the templates for requests without tools and with them, which for most models are the same.
    without_tools: TemplateFeatures,
    with_tools: TemplateFeatures,
}

struct TemplateFeatures {
    tools: ToolListing,
    writes_calls: bool,
    /// The role under which it shows a call's result, if it writes no calls and yet has one.
    result_role: Option<&'static str>,
    knows_developer: bool,
}

/// Where a template finds the functions.
#[derive(Clone, Copy, PartialEq)]
enum ToolListing {
    InVariable,
    InSystemMessage,
    Nowhere,
}

impl TemplateFeatures {
    fn of(source: &str) -> Self {
        let tools = if source.contains("message['tools']") && source.contains("<|/tool|>") {
            ToolListing::InSystemMessage
        } else if Regex::new(r"\{[%{][^}]*\btools\b").is_ok_and(|pattern| pattern.is_match(source)) {
            ToolListing::InVariable
        } else {
            ToolListing::Nowhere
        };
        Self {
            tools,
            writes_calls: source.contains("tool_calls"),
            result_role: (ToolFormat::taught_by(source) == Some(ToolFormat::Granite)).then_some("tool_response"),
            knows_developer: source.contains("developer"),
        }
    }
}

impl ChatConventions {
    pub fn of(template: Option<&ChatTemplate>, tokenizer: &Tokenizer, options: &ApiArgs) -> Self {
        let source = |has_tools| template.map_or("", |template| &template.select(has_tools).source);
        let with_tools = TemplateFeatures::of(source(true));
        let mut tool_format = options.tool_call_parser.map(tool_format_of).or(ToolFormat::taught_by(source(true)));
        if tool_format.is_none() && with_tools.tools == ToolListing::Nowhere {
            // The tools are then offered by `adapt`, in this format.
            tool_format = Some(ToolFormat::Hermes);
        }
        let mut reasoning_format = match options.reasoning_parser {
            Some(parser) => reasoning_format_of(parser),
            None => own_reasoning_format([source(false), source(true)], tokenizer),
        };
        // In harmony, one parser reads both, whatever the other's flag says.
        if tool_format == Some(ToolFormat::Harmony) || reasoning_format == Some(ReasoningFormat::Harmony) {
            tool_format = Some(ToolFormat::Harmony);
            reasoning_format = Some(ReasoningFormat::Harmony);
        }

        let mut markers = reasoning_format.unwrap_or(ReasoningFormat::Think).markers();
        markers.extend(tool_format.unwrap_or(ToolFormat::Hermes).markers());
        Self {
            tool_format,
            reasoning_format,
            markers: markers.iter().filter_map(|marker| tokenizer.token_id(marker)).collect(),
            without_tools: TemplateFeatures::of(source(false)),
            with_tools,
        }
    }

    /// Those that the format adds to the model's own.
    pub fn end_tokens(&self, tokenizer: &Tokenizer) -> impl Iterator<Item = u32> {
        self.tool_format.into_iter().flat_map(ToolFormat::end_tokens).filter_map(|text| tokenizer.token_id(text))
    }

    pub fn new_call_id(&self, random: &mut impl Rng) -> String {
        match self.tool_format {
            Some(ToolFormat::Mistral) => Alphanumeric.sample_string(random, MISTRAL_ID_LENGTH),
            _ => format!("call_{}", Alphanumeric.sample_string(random, 24)),
        }
    }

    /// gpt-oss's template fails on a function without a description, and on a choice whose default is not text.
    pub fn complete_tools(&self, tools: &mut [Value]) {
        if self.tool_format != Some(ToolFormat::Harmony) {
            return;
        }
        for function in tools.iter_mut().filter_map(|tool| tool.get_mut("function")?.as_object_mut()) {
            function.entry("description").or_insert("".into());
            let properties = function.get_mut("parameters").and_then(|schema| schema.get_mut("properties"));
            for schema in properties.and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
                let is_choice = schema.get("enum").or(schema.get("oneOf")).is_some();
                if let Some(default) = schema.get_mut("default").filter(|default| is_choice && !default.is_string()) {
                    *default = default.to_string().into();
                }
            }
        }
    }

    /// Puts into the messages whatever the template would leave out. Each has a `role` and a `content`.
    pub fn adapt(&self, mut messages: Vec<Value>, has_tools: bool, callable: &[Value]) -> Vec<Value> {
        let template = if has_tools { &self.with_tools } else { &self.without_tools };
        let format = self.tool_format.unwrap_or(ToolFormat::Hermes);
        for message in &mut messages {
            if message["role"] == "developer" && !template.knows_developer {
                message["role"] = "system".into();
            }
            match format {
                ToolFormat::Mistral => history::shorten_ids(message),
                ToolFormat::Harmony if template.writes_calls => {
                    history::move_text_of_calls_to_reasoning(message);
                    history::copy_reasoning_to_thinking(message);
                }
                ToolFormat::Gemma4 if template.writes_calls => history::move_text_of_calls_to_reasoning(message),
                _ => {}
            }
        }
        if format == ToolFormat::Harmony {
            messages = history::join_instructions(messages);
        }
        // A template that writes calls and lists no tools, as DeepSeek's, would write them in another form
        // than the offer shows. So they are written into the text then too.
        let offers_in_text = template.tools == ToolListing::Nowhere && !callable.is_empty();
        if offers_in_text || !template.writes_calls {
            messages = history::move_calls_into_text(messages, format, template.result_role);
        } else if matches!(format, ToolFormat::Llama3 | ToolFormat::Harmony) {
            messages = history::one_call_a_turn(&messages);
        }
        if offers_in_text {
            history::offer_in_text(&mut messages, callable, format);
        } else if template.tools == ToolListing::InSystemMessage && !callable.is_empty() {
            history::offer_in_system_message(&mut messages, callable);
        }
        messages
    }
}

fn own_reasoning_format(templates: [&str; 2], tokenizer: &Tokenizer) -> Option<ReasoningFormat> {
    if let Some(taught) = templates.into_iter().find_map(ReasoningFormat::taught_by) {
        return Some(taught);
    }
    let has_closing_token = |format: &ReasoningFormat| tokenizer.token_id(format.tags()[1]).is_some();
    [ReasoningFormat::Think, ReasoningFormat::Mistral].into_iter().find(has_closing_token)
}

pub(super) fn tool_format_of(parser: ToolCallParser) -> ToolFormat {
    match parser {
        ToolCallParser::Hermes => ToolFormat::Hermes,
        ToolCallParser::Llama3 => ToolFormat::Llama3,
        ToolCallParser::Mistral => ToolFormat::Mistral,
        ToolCallParser::Granite => ToolFormat::Granite,
        ToolCallParser::Phi4 => ToolFormat::Phi4,
        ToolCallParser::QwenXml => ToolFormat::QwenXml,
        ToolCallParser::Gemma4 => ToolFormat::Gemma4,
        ToolCallParser::Pythonic => ToolFormat::Pythonic,
        ToolCallParser::Harmony => ToolFormat::Harmony,
    }
}

fn reasoning_format_of(parser: ReasoningParser) -> Option<ReasoningFormat> {
    match parser {
        ReasoningParser::Qwen3 => Some(ReasoningFormat::Think),
        ReasoningParser::OpenaiGptoss => Some(ReasoningFormat::Harmony),
        ReasoningParser::Gemma4 => Some(ReasoningFormat::Gemma4),
        ReasoningParser::Granite => Some(ReasoningFormat::Granite),
        ReasoningParser::Mistral => Some(ReasoningFormat::Mistral),
        ReasoningParser::None => None,
    }
}
