//! How each family of models writes its calls.

use serde_json::Value;

use super::harmony;
use super::readers::{gemma, mistral, xml};

const HERMES_START: &str = "<tool_call>";
const HERMES_END: &str = "</tool_call>";
const LLAMA_START: &str = "<|python_tag|>";
const LIST_START: &str = "<|tool_call|>";
const LIST_END: &str = "<|/tool_call|>";
const PHI_START: &str = "functools";
pub const PYTHON_START: &str = "<|python_start|>";
const PYTHON_END: &str = "<|python_end|>";

/// The help of `--tool-call-parser` shows a call in each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToolFormat {
    Hermes,
    Llama3,
    Mistral,
    Granite,
    Phi4,
    QwenXml,
    Gemma4,
    Pythonic,
    Harmony,
}

/// Text with which calls may begin.
#[derive(Clone, Copy)]
pub enum Opening {
    /// The calls follow it.
    Tag(&'static str),
    /// It is the start of the calls themselves.
    Bare(&'static str),
    /// The same, but only at the start of the answer.
    BareAtStart(&'static str),
}

impl Opening {
    pub fn text(self) -> &'static str {
        let (Self::Tag(text) | Self::Bare(text) | Self::BareAtStart(text)) = self;
        text
    }
}

impl ToolFormat {
    pub const ALL: &[Self] = &[
        Self::Hermes,
        Self::Llama3,
        Self::Mistral,
        Self::Granite,
        Self::Phi4,
        Self::QwenXml,
        Self::Gemma4,
        Self::Pythonic,
        Self::Harmony,
    ];

    /// The one that a chat template teaches.
    pub fn taught_by(template: &str) -> Option<Self> {
        let has = |text: &str| template.contains(text);
        if harmony::is_taught_by(template) {
            Some(Self::Harmony)
        } else if has(gemma::START) {
            Some(Self::Gemma4)
        } else if has(HERMES_START) && has(xml::FUNCTION) && has(xml::PARAMETER) {
            Some(Self::QwenXml)
        } else if has(xml::FUNCTION) || has("<arg_key>") {
            // Other XML, though it may be within the same tags as Hermes.
            None
        } else if has(LIST_START) && has("<|start_of_role|>") {
            Some(Self::Granite)
        } else if has(HERMES_START) {
            Some(Self::Hermes)
        } else if has(mistral::START) {
            Some(Self::Mistral)
        } else if has(PHI_START) || has("<|/tool|>") {
            Some(Self::Phi4)
        } else if has("[func_name1(") || has(PYTHON_START) && !has(r#""parameters""#) {
            Some(Self::Pythonic)
        } else {
            (has("<|start_header_id|>") && has(r#""parameters""#)).then_some(Self::Llama3)
        }
    }

    /// Harmony has none, since its calls are found by their headers.
    pub fn openings(self) -> &'static [Opening] {
        use Opening::{Bare, BareAtStart, Tag};
        match self {
            Self::Hermes => &[Tag(HERMES_START)],
            Self::Llama3 => &[Tag(LLAMA_START), Bare("{")],
            Self::Mistral => &[Tag(mistral::START)],
            Self::Granite => &[Tag(LIST_START), Tag(HERMES_START), BareAtStart("[")],
            Self::Phi4 => &[Tag(PHI_START), Tag(LIST_START), BareAtStart("[")],
            Self::QwenXml => &[Tag(HERMES_START), Bare(xml::FUNCTION)],
            Self::Gemma4 => &[Tag(gemma::START)],
            Self::Pythonic => &[Tag(PYTHON_START), BareAtStart("[")],
            Self::Harmony => &[],
        }
    }

    /// Whether its calls may stand in a JSON list.
    pub fn has_lists(self) -> bool {
        matches!(self, Self::Mistral | Self::Granite | Self::Phi4)
    }

    /// One of these may follow a call, and is then no content.
    pub fn closings(self) -> &'static [&'static str] {
        match self {
            Self::Hermes | Self::Granite | Self::QwenXml => &[HERMES_END],
            Self::Llama3 => &[";", ","],
            Self::Phi4 => &[LIST_END],
            Self::Gemma4 => &[gemma::END],
            Self::Pythonic => &[PYTHON_END],
            Self::Mistral | Self::Harmony => &[],
        }
    }

    /// Text that the parser must see, even where a model has it as a special token.
    pub fn markers(self) -> &'static [&'static str] {
        match self {
            Self::Hermes | Self::QwenXml => &[HERMES_START, HERMES_END],
            Self::Llama3 => &[LLAMA_START],
            Self::Mistral => &[mistral::START, mistral::ARGUMENTS, mistral::ID],
            Self::Granite => &[LIST_START, HERMES_START, HERMES_END],
            Self::Phi4 => &[LIST_START, LIST_END],
            Self::Gemma4 => &[gemma::START, gemma::END, gemma::QUOTE],
            Self::Pythonic => &[PYTHON_START, PYTHON_END],
            Self::Harmony => &harmony::MARKERS,
        }
    }

    /// Tokens at which a turn is over, which not every checkpoint lists.
    pub fn end_tokens(self) -> &'static [&'static str] {
        match self {
            Self::Harmony => &["<|call|>", "<|return|>"],
            Self::Gemma4 => &["<|tool_response>"],
            _ => &[],
        }
    }

    /// The text before, between and after the calls of one reply.
    pub fn around_calls(self) -> [&'static str; 3] {
        match self {
            Self::Hermes | Self::QwenXml => ["<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"],
            Self::Llama3 => ["", "; ", ""],
            Self::Mistral => ["[TOOL_CALLS] [", ", ", "]"],
            Self::Granite => ["<|tool_call|>[", ", ", "]"],
            Self::Phi4 => ["functools[", ", ", "]"],
            Self::Gemma4 => [gemma::START, "<tool_call|><|tool_call>", gemma::END],
            Self::Pythonic => ["[", ", ", "]"],
            Self::Harmony => ["", "<|call|><|start|>assistant", ""],
        }
    }

    /// The text before and after the arguments of one call.
    pub fn around_arguments(self, name: &str) -> [String; 2] {
        let in_json = |key: &str| [format!(r#"{{"name": {}, "{key}": "#, Value::from(name)), "}".into()];
        match self {
            Self::Hermes | Self::Mistral | Self::Granite | Self::Phi4 => in_json("arguments"),
            Self::Llama3 => in_json("parameters"),
            Self::QwenXml => [format!("{}{name}>\n", xml::FUNCTION), xml::FUNCTION_END.into()],
            Self::Gemma4 => [format!("{}{name}", gemma::CALL), String::new()],
            Self::Pythonic => [format!("{name}("), ")".into()],
            Self::Harmony => [
                format!("<|channel|>commentary {}{name} <|constrain|>json<|message|>", harmony::TO_FUNCTION),
                String::new(),
            ],
        }
    }

    /// Whether a function can have this name. Only JSON has a way to quote one.
    pub fn can_write_name(self, name: &str) -> bool {
        self.is_json() || name.chars().all(is_in_name)
    }

    /// Whether a whole call is a JSON object.
    pub fn is_json(self) -> bool {
        matches!(self, Self::Hermes | Self::Llama3 | Self::Mistral | Self::Granite | Self::Phi4)
    }
}

/// Of a function whose name is not quoted.
pub fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || "_-.:/".contains(character)
}
