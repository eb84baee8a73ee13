//! Takes a chat reply apart as it arrives: first the reasoning, and then the content and the tool calls.
//!
//! Every parser reads a character at a time, so where the tokens were cut cannot change its result.

mod auto;
mod forced;
mod format;
mod scanner;
mod think;

pub use auto::AutoCalls;
pub use forced::ForcedCalls;
pub use format::{MARKERS, ToolFormat};
use think::Thoughts;
pub use think::{THINK, THINK_END, Thinking};

/// A reply, or what one has gained since it was last sent.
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

#[derive(Clone, Default)]
pub enum Calls {
    #[default]
    None,
    Auto(AutoCalls),
    Forced(ForcedCalls),
}

/// The default leaves all text as content.
#[derive(Clone, Default)]
pub struct ReplyParser {
    thoughts: Thoughts,
    calls: Calls,
}

impl ReplyParser {
    pub fn new(thinking: Thinking, calls: Calls) -> Self {
        Self { thoughts: Thoughts::new(thinking), calls }
    }

    /// `is_last` gives up what was held back because it might have become a tag or a call.
    pub fn push(&mut self, text: &str, is_last: bool, parts: &mut Parts) {
        let answer = self.thoughts.push(text, is_last, &mut parts.reasoning);
        match &mut self.calls {
            Calls::None => parts.content += &answer,
            Calls::Forced(forced) => answer.chars().for_each(|letter| forced.push(letter, parts)),
            Calls::Auto(auto) => {
                answer.chars().for_each(|letter| auto.push(letter, parts));
                if is_last {
                    auto.finish(parts);
                }
            }
        }
    }

    /// Whether the model has chosen to call. A call that the request named is no choice, to OpenAI and vLLM.
    pub fn has_chosen_calls(&self) -> bool {
        match &self.calls {
            Calls::None => false,
            Calls::Auto(auto) => auto.count > 0,
            Calls::Forced(forced) => forced.has_chosen(),
        }
    }
}

#[cfg(test)]
mod tests;
