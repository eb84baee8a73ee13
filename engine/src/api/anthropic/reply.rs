//! A message, whole or as a stream of these events:
//!
//! ```text
//! message_start  (content_block_start  content_block_delta...  content_block_stop)...  message_delta  message_stop
//! ```

use inflight_protocol::{ServerEvent, Timings};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::api::blocks::{BlockChange, BlockKind, Blocks};
use crate::api::dialect::named_event;
use crate::runner::StopCause;

/// Some clients send a thought back only if it has a signature. It is never checked.
const SIGNATURE: &str = "unsigned";

#[derive(Serialize)]
#[serde(tag = "type", rename = "message")]
pub struct Message {
    id: String,
    role: &'static str,
    model: String,
    content: Vec<ContentBlock>,
    #[serde(flatten)]
    stop: Stop,
    usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    metrics: Option<Timings>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentBlock {
    Thinking { thinking: String, signature: &'static str },
    Text { text: String },
    ToolUse { id: String, name: String, input: Map<String, Value> },
}

#[derive(Default, Serialize)]
struct Stop {
    stop_reason: Option<&'static str>,
    stop_sequence: Option<String>,
}

#[derive(Serialize)]
struct Usage {
    /// Without those that were read from the cache.
    input_tokens: usize,
    output_tokens: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_read_input_tokens: Option<usize>,
}

/// An event's fields, besides its type.
#[derive(Serialize)]
#[serde(untagged)]
enum Fields {
    MessageStart {
        message: Box<Message>,
    },
    BlockStart {
        index: usize,
        content_block: ContentBlock,
    },
    BlockDelta {
        index: usize,
        delta: Delta,
    },
    BlockStop {
        index: usize,
    },
    MessageDelta {
        delta: Stop,
        usage: Usage,
        #[serde(skip_serializing_if = "Option::is_none")]
        metrics: Option<Box<Timings>>,
    },
    MessageStop {},
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Delta {
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: String },
    #[serde(rename = "signature_delta")]
    Signature { signature: &'static str },
    #[serde(rename = "text_delta")]
    Text { text: String },
    #[serde(rename = "input_json_delta")]
    InputJson { partial_json: String },
}

impl ContentBlock {
    fn new(kind: &BlockKind, text: &str) -> Self {
        match kind {
            BlockKind::Reasoning => {
                Self::Thinking { thinking: text.to_owned(), signature: if text.is_empty() { "" } else { SIGNATURE } }
            }
            BlockKind::Text => Self::Text { text: text.to_owned() },
            // Arguments that `max_tokens` cut short are not JSON.
            BlockKind::Call { id, name } => Self::ToolUse {
                id: id.clone(),
                name: name.clone(),
                input: serde_json::from_str(text).unwrap_or_default(),
            },
        }
    }
}

pub struct MessageWriter {
    pub id: String,
    pub model: String,
    pub blocks: Blocks,
}

impl MessageWriter {
    pub fn whole(&self) -> Message {
        Message {
            content: self.blocks.list.iter().map(|block| ContentBlock::new(&block.kind, &block.text)).collect(),
            stop: self.stop(),
            metrics: self.blocks.metrics(),
            ..self.empty_message()
        }
    }

    pub fn first_event(&self) -> ServerEvent {
        named_event("message_start", Fields::MessageStart { message: Box::new(self.empty_message()) })
    }

    pub fn events_of(&self, change: BlockChange) -> Vec<ServerEvent> {
        let kind = |index: usize| &self.blocks.list[index].kind;
        let delta_event = |index, delta| named_event("content_block_delta", Fields::BlockDelta { index, delta });
        match change {
            BlockChange::Start(index) => {
                let content_block = ContentBlock::new(kind(index), "");
                vec![named_event("content_block_start", Fields::BlockStart { index, content_block })]
            }
            BlockChange::Delta(index, text) => {
                let delta = match kind(index) {
                    BlockKind::Reasoning => Delta::Thinking { thinking: text },
                    BlockKind::Text => Delta::Text { text },
                    BlockKind::Call { .. } => Delta::InputJson { partial_json: text },
                };
                vec![delta_event(index, delta)]
            }
            BlockChange::Stop(index) => {
                let mut events = Vec::new();
                if *kind(index) == BlockKind::Reasoning {
                    events.push(delta_event(index, Delta::Signature { signature: SIGNATURE }));
                }
                events.push(named_event("content_block_stop", Fields::BlockStop { index }));
                events
            }
        }
    }

    pub fn last_events(&self) -> Vec<ServerEvent> {
        let metrics = self.blocks.metrics().map(Box::new);
        vec![
            named_event("message_delta", Fields::MessageDelta { delta: self.stop(), usage: self.usage(), metrics }),
            named_event("message_stop", Fields::MessageStop {}),
        ]
    }

    fn empty_message(&self) -> Message {
        Message {
            id: self.id.clone(),
            role: "assistant",
            model: self.model.clone(),
            content: Vec::new(),
            stop: Stop::default(),
            usage: self.usage(),
            metrics: None,
        }
    }

    fn stop(&self) -> Stop {
        let cause = self.blocks.end.as_ref().and_then(|end| end.stop_cause.as_ref());
        let (reason, stop_sequence) = if self.blocks.is_cut_short() {
            ("max_tokens", None)
        } else if self.blocks.has_only_whole_calls() {
            // Also for a call that the request named, unlike in a chat.
            ("tool_use", None)
        } else if let Some(StopCause::Text(string)) = cause {
            ("stop_sequence", Some(string.clone()))
        } else {
            ("end_turn", None)
        };
        Stop { stop_reason: Some(reason), stop_sequence }
    }

    fn usage(&self) -> Usage {
        let usage = self.blocks.usage;
        let cached = usage.cached_tokens.filter(|_| self.blocks.options.return_cached_tokens);
        Usage {
            input_tokens: usage.prompt_tokens - cached.unwrap_or(0),
            output_tokens: usage.completion_tokens,
            cache_read_input_tokens: cached,
        }
    }
}
