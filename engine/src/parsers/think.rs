//! A reply that opens with `<think>` is reasoning until `</think>`.

pub const THINK: &str = "<think>";
pub const THINK_END: &str = "</think>";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Thinking {
    #[default]
    Off,
    /// The reply may open with the tag.
    Possible,
    Begun,
}

impl Thinking {
    /// For a reasoning model. Its template may have opened the thought, or closed an empty one to switch it off.
    pub fn after(prompt: &str) -> Self {
        match prompt.trim_end() {
            text if text.ends_with(THINK) => Self::Begun,
            text if text.ends_with(THINK_END) => Self::Off,
            _ => Self::Possible,
        }
    }
}

#[derive(Clone, Default)]
pub struct Thoughts {
    thinking: Thinking,
    /// What could be the start of a tag.
    held: String,
    /// The line ends that part a thought from its answer belong to neither.
    has_just_ended: bool,
}

impl Thoughts {
    pub fn new(thinking: Thinking) -> Self {
        Self { thinking, ..Self::default() }
    }

    /// Returns the text that is not reasoning.
    pub fn push(&mut self, text: &str, is_last: bool, reasoning: &mut String) -> String {
        let mut answer = String::new();
        for letter in text.chars() {
            match self.thinking {
                Thinking::Off if self.has_just_ended && letter == '\n' => {}
                Thinking::Off => {
                    self.has_just_ended = false;
                    answer.push(letter);
                }
                Thinking::Possible => {
                    self.held.push(letter);
                    if self.held.trim_start() == THINK {
                        (self.thinking, self.held) = (Thinking::Begun, String::new());
                    } else if !THINK.starts_with(self.held.trim_start()) {
                        (self.thinking, answer) = (Thinking::Off, std::mem::take(&mut self.held));
                    }
                }
                Thinking::Begun => {
                    if !THINK_END[self.held.len()..].starts_with(letter) {
                        reasoning.extend(self.held.drain(..));
                    }
                    let is_tag = THINK_END[self.held.len()..].starts_with(letter);
                    if is_tag { &mut self.held } else { &mut *reasoning }.push(letter);
                    if self.held == THINK_END {
                        *self = Self { has_just_ended: true, ..Self::default() };
                    }
                }
            }
        }
        if is_last {
            if self.thinking == Thinking::Begun { reasoning } else { &mut answer }.extend(self.held.drain(..));
        }
        answer
    }
}
