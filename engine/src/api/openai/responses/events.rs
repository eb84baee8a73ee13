//! The events of a response's stream. Each of these names begins with `response.`:
//!
//! ```text
//! created  in_progress  ITEM...  completed, incomplete or failed
//!
//! ITEM   output_item.added  content_part.added  TEXT.delta...  TEXT.done  content_part.done  output_item.done
//!    or  output_item.added  function_call_arguments.delta...  function_call_arguments.done  output_item.done
//! TEXT   output_text or reasoning_text
//! ```

use inflight_protocol::{ErrorDetail, ServerEvent, WireFormat};
use serde::Serialize;

use super::response::{OutputItem, Part, Response, ResponseWriter, Status};
use crate::api::blocks::{Block, BlockChange, BlockKind};
use crate::api::dialect::named_event;

#[derive(Serialize)]
struct Numbered<T> {
    sequence_number: usize,
    #[serde(flatten)]
    fields: T,
}

#[derive(Serialize)]
struct ResponseFields {
    response: Response,
}

#[derive(Serialize)]
struct ItemFields {
    output_index: usize,
    item: OutputItem,
}

/// Of an event within an item.
#[derive(Serialize)]
struct InnerFields<'a> {
    item_id: String,
    output_index: usize,
    /// A call has no parts, and any other item has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    content_index: Option<usize>,
    #[serde(flatten)]
    payload: Payload<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Payload<'a> {
    Part { part: Part },
    Delta { delta: &'a str },
    OutputDelta { delta: &'a str, logprobs: [(); 0] },
    Reasoning { text: &'a str },
    Output { text: &'a str, logprobs: [(); 0] },
    Arguments { name: &'a str, arguments: &'a str },
}

#[derive(Default)]
pub struct EventWriter {
    unsent: Vec<ServerEvent>,
    num_written: usize,
}

impl EventWriter {
    pub fn take(&mut self) -> Vec<ServerEvent> {
        std::mem::take(&mut self.unsent)
    }

    /// Does nothing the second time.
    pub fn open(&mut self, response: &ResponseWriter) {
        if self.num_written == 0 {
            self.add("response.created", ResponseFields { response: response.started() });
            self.add("response.in_progress", ResponseFields { response: response.started() });
        }
    }

    pub fn add_change(&mut self, change: BlockChange, response: &ResponseWriter) {
        match change {
            BlockChange::Start(index) => self.start_item(index, response),
            BlockChange::Delta(index, ref delta) => {
                let (name, payload) = match response.blocks.list[index].kind {
                    BlockKind::Reasoning => ("response.reasoning_text.delta", Payload::Delta { delta }),
                    BlockKind::Text => ("response.output_text.delta", Payload::OutputDelta { delta, logprobs: [] }),
                    BlockKind::Call { .. } => ("response.function_call_arguments.delta", Payload::Delta { delta }),
                };
                self.add_inner(name, payload, index, response);
            }
            BlockChange::Stop(index) => self.stop_item(index, response),
        }
    }

    pub fn finish(&mut self, response: &ResponseWriter) {
        let response = response.finished();
        let name = if response.status == Status::Completed { "response.completed" } else { "response.incomplete" };
        self.add(name, ResponseFields { response });
    }

    /// Some clients look for the one event, and some for the other.
    pub fn fail(&mut self, error: &ErrorDetail, response: &ResponseWriter) {
        let events = WireFormat::Responses.error_events(error, self.num_written);
        self.num_written += events.len();
        self.unsent.extend(events);
        self.add("response.failed", ResponseFields { response: response.failed(error) });
    }

    fn start_item(&mut self, index: usize, response: &ResponseWriter) {
        self.add("response.output_item.added", ItemFields { output_index: index, item: response.started_item(index) });
        if let Some(part) = Part::of(&response.blocks.list[index].kind, "") {
            self.add_inner("response.content_part.added", Payload::Part { part }, index, response);
        }
    }

    fn stop_item(&mut self, index: usize, response: &ResponseWriter) {
        let Block { kind, text } = &response.blocks.list[index];
        let (name, payload) = match kind {
            BlockKind::Reasoning => ("response.reasoning_text.done", Payload::Reasoning { text }),
            BlockKind::Text => ("response.output_text.done", Payload::Output { text, logprobs: [] }),
            BlockKind::Call { name, .. } => {
                ("response.function_call_arguments.done", Payload::Arguments { name, arguments: text })
            }
        };
        self.add_inner(name, payload, index, response);
        if let Some(part) = Part::of(kind, text) {
            self.add_inner("response.content_part.done", Payload::Part { part }, index, response);
        }
        self.add("response.output_item.done", ItemFields { output_index: index, item: response.stopped_item(index) });
    }

    fn add_inner(&mut self, name: &'static str, payload: Payload, index: usize, response: &ResponseWriter) {
        let is_call = matches!(response.blocks.list[index].kind, BlockKind::Call { .. });
        let content_index = if is_call { None } else { Some(0) };
        self.add(name, InnerFields { item_id: response.item_id(index), output_index: index, content_index, payload });
    }

    fn add(&mut self, name: &'static str, fields: impl Serialize) {
        self.unsent.push(named_event(name, Numbered { sequence_number: self.num_written, fields }));
        self.num_written += 1;
    }
}
