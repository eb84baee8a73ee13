//! How each family of models writes its calls.

use serde_json::Value;

use super::{THINK, THINK_END};

pub const HERMES_END: &str = "</tool_call>";
pub const MISTRAL_ARGUMENTS: &str = "[ARGS]";
pub const MISTRAL_ID: &str = "[CALL_ID]";

/// Text that the parsers must see, even where a model has it as a special token.
pub const MARKERS: [&str; 8] = [
    THINK,
    THINK_END,
    ToolFormat::Hermes.opening(),
    HERMES_END,
    ToolFormat::Llama3.opening(),
    ToolFormat::Mistral.opening(),
    MISTRAL_ARGUMENTS,
    MISTRAL_ID,
];

/// Under the names that vLLM gives their parsers.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ToolFormat {
    /// <tool_call>{"name": ..., "arguments": ...}</tool_call>, as in Qwen
    Hermes,
    /// A reply that is {"name": ..., "parameters": ...}
    #[value(name = "llama3_json", alias = "llama4_json")]
    Llama3,
    /// [TOOL_CALLS], and then a list of calls, or a name and its arguments
    Mistral,
}

impl ToolFormat {
    /// The one that a chat template teaches.
    pub fn taught_by(template: &str) -> Option<Self> {
        let has = |text: &str| template.contains(text);
        if has("<function=") || has("<arg_key>") {
            // XML, though within the same tags as Hermes.
            None
        } else if has(Self::Hermes.opening()) {
            Some(Self::Hermes)
        } else if has(Self::Mistral.opening()) {
            Some(Self::Mistral)
        } else {
            (has("<|start_header_id|>") && has(r#""parameters""#)).then_some(Self::Llama3)
        }
    }

    /// Llama may leave it out.
    pub const fn opening(self) -> &'static str {
        match self {
            Self::Hermes => "<tool_call>",
            Self::Llama3 => "<|python_tag|>",
            Self::Mistral => "[TOOL_CALLS]",
        }
    }

    /// The text before, between and after the calls of one reply.
    pub fn around_calls(self) -> [&'static str; 3] {
        match self {
            Self::Hermes => ["<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"],
            Self::Llama3 => ["", "; ", ""],
            Self::Mistral => ["[TOOL_CALLS] [", ", ", "]"],
        }
    }

    /// A call up to its arguments, which a `}` follows. `name` is JSON.
    pub fn call_head(self, name: &Value) -> String {
        let key = if self == Self::Llama3 { "parameters" } else { "arguments" };
        format!(r#"{{"name": {name}, "{key}": "#)
    }
}
