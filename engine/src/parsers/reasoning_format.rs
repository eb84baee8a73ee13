//! How each family of models marks its reasoning.

use serde::{Deserialize, Serialize};

use super::harmony;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum ReasoningFormat {
    Think,
    Gemma4,
    Granite,
    Mistral,
    Harmony,
}

impl ReasoningFormat {
    pub const ALL: [Self; 5] = [Self::Harmony, Self::Gemma4, Self::Think, Self::Granite, Self::Mistral];

    /// The one whose tags a chat template has.
    pub fn taught_by(template: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|format| match format {
            Self::Harmony => harmony::is_taught_by(template),
            Self::Gemma4 => template.contains("<|channel>"),
            Self::Think | Self::Granite | Self::Mistral => format.tags().iter().any(|tag| template.contains(tag)),
        })
    }

    /// What opens a thought, and what closes it. The first character of the latter is nowhere else in it.
    pub fn tags(self) -> [&'static str; 2] {
        match self {
            Self::Think => ["<think>", "</think>"],
            Self::Gemma4 => ["<|channel>thought\n", "<channel|>"],
            Self::Granite => ["Here is my thought process:", "Here is my response:"],
            Self::Mistral => ["[THINK]", "[/THINK]"],
            Self::Harmony => ["<|channel|>analysis<|message|>", "<|end|>"],
        }
    }

    /// Text that the parser must see, even where a model has it as a special token.
    pub fn markers(self) -> Vec<&'static str> {
        match self {
            Self::Think | Self::Granite | Self::Mistral => self.tags().to_vec(),
            Self::Gemma4 => vec!["<|channel>", "<channel|>"],
            Self::Harmony => harmony::MARKERS.to_vec(),
        }
    }
}

/// Where a reply stands towards its thought.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum Thinking {
    #[default]
    Off,
    /// The reply may open one.
    Possible(ReasoningFormat),
    Begun(ReasoningFormat),
}

impl Thinking {
    /// After `content`, with which the reply's own message begins.
    pub fn within(content: &str, format: ReasoningFormat) -> Self {
        let [opening, closing] = format.tags();
        if format == ReasoningFormat::Harmony {
            // The template has already opened the channel of the answer.
            Self::Off
        } else if content.trim().is_empty() {
            Self::Possible(format)
        } else if content.rfind(opening) > content.rfind(closing) {
            Self::Begun(format)
        } else {
            Self::Off
        }
    }

    /// A template may have opened the thought, or closed an empty one to switch it off.
    pub fn after(prompt: &str, format: ReasoningFormat) -> Self {
        let [opening, closing] = format.tags();
        match prompt.trim_end() {
            // Each of harmony's messages says what it is, whatever came before.
            _ if format == ReasoningFormat::Harmony => Self::Possible(format),
            // Its tags are plain words, which begin a thought only where the prompt asks for them.
            text if format == ReasoningFormat::Granite && !text.contains(opening) => Self::Off,
            text if text.ends_with(opening.trim_end()) => Self::Begun(format),
            text if text.ends_with(closing) => Self::Off,
            _ => Self::Possible(format),
        }
    }
}
