//! Finds the calls that a model chose to make.
//!
//! What begins like a call is held until it is whole. It is a call only if its JSON is valid and names a function of
//! the request. Otherwise it is let go as the text that it was.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::format::{HERMES_END, MISTRAL_ARGUMENTS, MISTRAL_ID};
use super::scanner::Scanner;
use super::{CallPart, Parts, ToolFormat};

/// Between the opening and the JSON, where Mistral may put a name and an id.
const MAX_HEAD_BYTES: usize = 320;
const KEYS: [&str; 5] = ["name", "arguments", "parameters", "id", "type"];

type Found = Vec<(String, String)>;

/// Each offset is into the held text.
#[derive(Clone)]
enum State {
    /// Whitespace is held, and from `start` on what could be the opening.
    Text {
        start: usize,
    },
    Head {
        start: usize,
    },
    Json {
        head: usize,
        start: usize,
        scanner: Scanner,
    },
    /// The JSON is a call, if the right thing follows it.
    Closing {
        start: usize,
        found: Found,
    },
}

#[derive(Clone)]
pub struct AutoCalls {
    format: ToolFormat,
    names: Arc<HashSet<String>>,
    /// Calls beyond this many are dropped.
    limit: usize,
    pub count: usize,
    state: State,
    held: String,
    has_content: bool,
    follows_call: bool,
}

#[derive(Deserialize)]
struct Written<'a> {
    name: String,
    #[serde(borrow, alias = "parameters")]
    arguments: Option<&'a RawValue>,
}

impl AutoCalls {
    pub fn new(format: ToolFormat, names: HashSet<String>, parallel: bool) -> Self {
        let (names, limit) = (Arc::new(names), if parallel { usize::MAX } else { 1 });
        let (state, held) = (State::Text { start: 0 }, String::new());
        Self { format, names, limit, count: 0, state, held, has_content: false, follows_call: false }
    }

    pub fn push(&mut self, letter: char, parts: &mut Parts) {
        let at = self.held.len();
        self.held.push(letter);
        match std::mem::replace(&mut self.state, State::Text { start: 0 }) {
            State::Text { start } => self.in_text(start, at, letter, parts),
            State::Head { start } => {
                let head = self.held[start..at].trim();
                let is_mistral = self.format == ToolFormat::Mistral;
                let may_be_name =
                    is_mistral && at - start < MAX_HEAD_BYTES && (head.is_empty() || !letter.is_whitespace());
                if letter == '{' || (letter == '[' && is_mistral && head.is_empty()) {
                    self.begin_json(start, at, letter);
                } else if letter.is_whitespace() && head.is_empty() || may_be_name {
                    self.state = State::Head { start };
                } else {
                    self.let_go_before(at, parts);
                }
            }
            State::Json { head, start, mut scanner } => {
                let had_no_key = scanner.num_strings == 0;
                scanner.push(letter);
                let (head_text, json) = (self.held[head..start].trim(), &self.held[start..]);
                // An answer in JSON need not be held to its end.
                let is_foreign = had_no_key && scanner.num_strings == 1 && head_text.is_empty();
                if is_foreign && !json.split('"').nth(1).is_some_and(|key| KEYS.contains(&key)) {
                    self.let_go(parts);
                } else if scanner.depth > 0 {
                    self.state = State::Json { head, start, scanner };
                } else {
                    match self.read(head_text, json) {
                        Some(found) if self.format == ToolFormat::Mistral => self.accept(found, parts),
                        Some(found) => self.state = State::Closing { start: self.held.len(), found },
                        None => self.let_go(parts),
                    }
                }
            }
            State::Closing { start, found } => self.in_closing(start, at, found, parts),
        }
    }

    /// A model may end its turn without closing the tag.
    pub fn finish(&mut self, parts: &mut Parts) {
        match std::mem::replace(&mut self.state, State::Text { start: 0 }) {
            State::Closing { found, .. } => self.accept(found, parts),
            _ if self.follows_call && self.held.trim().is_empty() => {}
            _ => self.let_go(parts),
        }
    }

    fn in_text(&mut self, start: usize, at: usize, letter: char, parts: &mut Parts) {
        let (opening, text) = (self.format.opening(), &self.held[start..]);
        if start == at && letter.is_whitespace() {
            self.state = State::Text { start: self.held.len() };
        } else if text == "{" && self.format == ToolFormat::Llama3 && !self.has_content {
            self.begin_json(at, at, letter);
        } else if text == opening {
            self.state = State::Head { start: self.held.len() };
        } else if opening.starts_with(text) {
            self.state = State::Text { start };
        } else if start < at {
            self.let_go_before(at, parts);
        } else {
            self.let_go(parts);
        }
    }

    fn in_closing(&mut self, start: usize, at: usize, found: Found, parts: &mut Parts) {
        let is_llama = self.format == ToolFormat::Llama3;
        let text =
            self.held[start..].trim_start_matches(|it: char| it.is_whitespace() || (is_llama && ";,".contains(it)));
        let end = if is_llama { self.format.opening() } else { HERMES_END };
        if text == end || (is_llama && text == "{") {
            let next = if is_llama { text.to_owned() } else { String::new() };
            self.accept(found, parts);
            next.chars().for_each(|letter| self.push(letter, parts));
        } else if end.starts_with(text) {
            self.state = State::Closing { start, found };
        } else {
            self.let_go_before(at, parts);
        }
    }

    fn begin_json(&mut self, head: usize, start: usize, letter: char) {
        let mut scanner = Scanner::default();
        scanner.push(letter);
        self.state = State::Json { head, start, scanner };
    }

    fn read(&self, head: &str, json: &str) -> Option<Found> {
        let calls: Vec<Written> = if !head.is_empty() {
            let name = head.split(MISTRAL_ID).next()?.trim_end_matches(MISTRAL_ARGUMENTS).to_owned();
            vec![Written { name, arguments: Some(serde_json::from_str(json).ok()?) }]
        } else if json.starts_with('[') {
            serde_json::from_str(json).ok().filter(|calls: &Vec<_>| !calls.is_empty())?
        } else {
            vec![serde_json::from_str(json).ok()?]
        };
        let checked = |Written { name, arguments }| {
            // With no tag to mark it, an object that only has a name is not a call.
            let arguments = arguments.map(RawValue::get).or((self.format != ToolFormat::Llama3).then_some("{}"))?;
            // Some models quote the arguments, as the API does.
            let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| arguments.to_owned());
            let is_object = serde_json::from_str::<&RawValue>(&arguments).is_ok_and(|it| it.get().starts_with('{'));
            (is_object && self.names.contains(&name)).then_some((name, arguments))
        };
        calls.into_iter().map(checked).collect()
    }

    fn accept(&mut self, found: Found, parts: &mut Parts) {
        for (name, arguments) in found.into_iter().take(self.limit - self.count) {
            parts.calls.push(CallPart { index: self.count, name: Some(name), arguments });
            self.count += 1;
        }
        self.held.clear();
        self.follows_call = true;
    }

    fn let_go(&mut self, parts: &mut Parts) {
        parts.content.extend(self.held.drain(..));
        (self.has_content, self.follows_call) = (true, false);
    }

    /// The letter at `at` ended one hope, and may begin the next.
    fn let_go_before(&mut self, at: usize, parts: &mut Parts) {
        let last = self.held.split_off(at);
        self.let_go(parts);
        last.chars().for_each(|letter| self.push(letter, parts));
    }
}
