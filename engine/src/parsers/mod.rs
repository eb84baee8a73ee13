//! Takes a chat reply apart as it arrives: first the reasoning, and then the content and the tool calls.
//!
//! Every parser reads a character at a time, so where the tokens were cut cannot change its result.

mod auto;
pub mod functions;
pub mod harmony;
mod named;
pub mod readers;
mod reasoning_format;
mod scanner;
pub mod string_rules;
mod think;
mod thought_calls;
pub mod tool_format;
mod writing;

pub use auto::{AutoCalls, Delivery};
use harmony::HarmonyParser;
pub use named::NamedCall;
pub use reasoning_format::{ReasoningFormat, Thinking};
use think::ReasoningParser;
use thought_calls::ThoughtCalls;
pub use tool_format::ToolFormat;

/// Those of every format.
pub fn all_markers() -> impl Iterator<Item = &'static str> {
    let of_calls = ToolFormat::ALL.iter().flat_map(|format| format.markers()).copied();
    of_calls.chain(ReasoningFormat::ALL.into_iter().flat_map(ReasoningFormat::markers))
}

/// What a piece of text adds to a reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parts {
    pub reasoning: String,
    pub content: String,
    pub calls: Vec<CallPart>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallPart {
    pub index: usize,
    /// In a call's first part.
    pub name: Option<String>,
    pub arguments: String,
}

impl Parts {
    pub fn num_bytes(&self) -> usize {
        let of_calls: usize = self.calls.iter().map(|call| call.arguments.len()).sum();
        self.reasoning.len() + self.content.len() + of_calls
    }

    pub fn add_to_call(&mut self, part: CallPart) {
        match self.calls.last_mut() {
            Some(last) if part.name.is_none() => last.arguments += &part.arguments,
            _ => self.calls.push(part),
        }
    }
}

/// Reads the answer, which is all but the reasoning.
#[derive(Clone, Default)]
pub enum CallParser {
    #[default]
    None,
    Auto(Box<AutoCalls>),
    Named(NamedCall),
}

impl CallParser {
    fn push(&mut self, text: &str, parts: &mut Parts) {
        match self {
            Self::None => parts.content += text,
            Self::Named(named) => named.push(text, parts),
            Self::Auto(auto) => {
                for character in text.chars() {
                    auto.push(character, parts);
                }
            }
        }
    }

    fn finish(&mut self, parts: &mut Parts) {
        if let Self::Auto(auto) = self {
            auto.finish(parts);
        }
    }

    fn open_call(&mut self, name: &str, parts: &mut Parts) -> bool {
        if let Self::Auto(auto) = self { auto.open_call(name, parts) } else { false }
    }

    fn is_in_string(&self) -> bool {
        matches!(self, Self::Auto(auto) if auto.is_in_string())
    }
}

/// Whether a piece of text is a reply's last. The last releases what was held back as a possible tag or call.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    GoesOn,
    /// The model ended its turn.
    Ended,
    /// A limit or a stop string ended it.
    CutShort,
}

/// The default leaves all text as content.
#[derive(Clone, Default)]
pub struct ReplyParser {
    /// In place of the next two, since harmony's reasoning and calls are messages of one kind.
    harmony: Option<HarmonyParser>,
    reasoning: ReasoningParser,
    /// Until the thought is over, if the model may choose to call.
    thought_calls: Option<ThoughtCalls>,
    ended_thought_with_calls: bool,
    calls: CallParser,
}

impl ReplyParser {
    pub fn new(thinking: Thinking, calls: CallParser) -> Self {
        if thinking == Thinking::Possible(ReasoningFormat::Harmony) {
            return Self { harmony: Some(HarmonyParser::default()), calls, ..Self::default() };
        }
        let thought_calls = match &calls {
            CallParser::Auto(auto) => auto.for_thought().map(ThoughtCalls::new),
            CallParser::None | CallParser::Named(_) => None,
        };
        Self { reasoning: ReasoningParser::new(thinking), thought_calls, calls, ..Self::default() }
    }

    pub fn push(&mut self, text: &str, progress: Progress, parts: &mut Parts) {
        let is_last = progress != Progress::GoesOn;
        if let Some(harmony) = &mut self.harmony {
            return harmony.push(text, is_last, &mut self.calls, parts);
        }
        let mut thought = String::new();
        let answer = self.reasoning.push(text, is_last, &mut thought);
        self.push_thought(&thought, progress, parts);
        self.calls.push(&answer, parts);
        if is_last {
            self.calls.finish(parts);
        }
    }

    fn push_thought(&mut self, thought: &str, progress: Progress, parts: &mut Parts) {
        let Some(mut thought_calls) = self.thought_calls.take() else { return parts.reasoning += thought };
        parts.reasoning += &thought_calls.push(thought);
        if self.reasoning.is_over() || progress == Progress::CutShort {
            parts.reasoning += &thought_calls.close();
        } else if progress == Progress::Ended {
            thought_calls.finish(parts);
            self.ended_thought_with_calls = !parts.calls.is_empty();
        } else {
            self.thought_calls = Some(thought_calls);
        }
    }

    /// Whether the model has chosen to call. To OpenAI and vLLM, a call that the request named does not count.
    pub fn has_chosen_calls(&self) -> bool {
        self.ended_thought_with_calls || matches!(&self.calls, CallParser::Auto(auto) if auto.has_chosen_call())
    }
}

#[cfg(test)]
mod tests;
