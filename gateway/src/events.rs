//! Server-sent events, as far as the gateway reads them: where one ends, and whether it is an error.

use std::mem;

use inflight_protocol::{ErrorDetail, REQUEST_FAILED_TYPE, ServerEvent, WireFormat, lenient};
use serde::Deserialize;

/// An event that has grown this large is passed on unfinished.
const MAX_BUFFERED_EVENT_BYTES: usize = 1 << 20;

/// Keeps back the start of an event until its end has come, so that an error event never lands within another.
///
/// Engines write whole events, so this delays nothing.
#[derive(Default)]
pub struct EventBuffer {
    format: WireFormat,
    /// A response numbers its events, so an error must know how many came before it.
    num_events: usize,
    unfinished: Vec<u8>,
    /// The start of the current event has been passed on.
    is_partly_sent: bool,
}

impl EventBuffer {
    pub fn new(format: WireFormat) -> Self {
        Self { format, ..Self::default() }
    }

    /// Returns the events that this chunk completes, which may be none.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let chunk_start = self.unfinished.len();
        self.unfinished.extend_from_slice(chunk);
        if let Some(end) = end_of_last_event(&self.unfinished, chunk_start) {
            if self.format == WireFormat::Responses {
                self.num_events += usize::from(self.is_partly_sent) + data_lines(&self.unfinished[..end]).count();
            }
            self.is_partly_sent = false;
            let rest = self.unfinished.split_off(end);
            return mem::replace(&mut self.unfinished, rest);
        }
        if self.unfinished.len() > MAX_BUFFERED_EVENT_BYTES {
            self.is_partly_sent = true;
            // These two may begin the event's end, which would be missed without them.
            let rest = self.unfinished.split_off(self.unfinished.len() - 2);
            return mem::replace(&mut self.unfinished, rest);
        }
        Vec::new()
    }

    /// The stream has ended. Returns what was kept back.
    pub fn finish(&mut self) -> Vec<u8> {
        mem::take(&mut self.unfinished)
    }

    /// The stream has broken. Returns its last events, which take the place of the unfinished one.
    pub fn finish_with_error(self, error: &ErrorDetail) -> Vec<u8> {
        let mut text = String::from(if self.is_partly_sent { "\n\n" } else { "" });
        text += &ServerEvent::join(self.format.error_events(error, self.num_events));
        text.into()
    }
}

fn data_lines(events: &[u8]) -> impl Iterator<Item = &[u8]> {
    events.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"))
}

/// An event ends with an empty line. None ends within the first `num_searched` bytes.
fn end_of_last_event(bytes: &[u8], num_searched: usize) -> Option<usize> {
    let ends_event = |&end: &usize| bytes[..end].ends_with(b"\n\n") || bytes[..end].ends_with(b"\n\r\n");
    (num_searched + 1..=bytes.len()).rfind(ends_event)
}

#[derive(Deserialize)]
struct ErrorEvent {
    error: ErrorFields,
    should_retry: Option<bool>,
}

#[derive(Deserialize)]
struct ErrorFields {
    #[serde(default, deserialize_with = "lenient::option")]
    code: Option<u32>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// Whether the first data of these events is an error for which the engine is at fault, and not the request.
pub fn begins_with_engine_error(events: &[u8]) -> bool {
    let Some(data) = data_lines(events).next() else { return false };
    let Ok(ErrorEvent { error, should_retry }) = serde_json::from_slice(data) else { return false };
    match error.kind.as_deref() {
        Some(REQUEST_FAILED_TYPE) => false,
        // Anthropic's errors have no code.
        Some("api_error" | "overloaded_error") => should_retry != Some(false),
        _ => error.code.is_some_and(|code| code >= 500),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPENAI_END: &str =
        "data: {\"error\":{\"message\":\"m\",\"type\":\"T\",\"param\":null,\"code\":502}}\n\ndata: [DONE]\n\n";

    fn end_with_error(events: EventBuffer) -> String {
        let error = ErrorDetail { message: "m".into(), kind: "T", param: None, code: 502 };
        String::from_utf8(events.finish_with_error(&error)).unwrap()
    }

    #[test]
    fn a_broken_stream_ends_in_its_own_formats_error() {
        let ending = |format| {
            let mut events = EventBuffer::new(format);
            events.push(b"event: a\ndata: 0\n\n: ping\n\nevent: b\ndata: 1\n\nevent: c\ndata: unfin");
            end_with_error(events)
        };
        let of_anthropic = r#"{"type":"error","error":{"type":"api_error","message":"m"}}"#;
        assert_eq!(ending(WireFormat::Anthropic), format!("event: error\ndata: {of_anthropic}\n\n"));
        let of_responses = r#"{"type":"error","sequence_number":2,"code":"server_error","message":"m","#;
        assert!(ending(WireFormat::Responses).starts_with(&format!("event: error\ndata: {of_responses}")));
    }

    #[test]
    fn an_event_is_kept_back_until_its_empty_line_has_come() {
        let mut events = EventBuffer::default();
        assert_eq!(events.push(b"data: 1\n\ndata: 2\n\nda"), b"data: 1\n\ndata: 2\n\n");
        assert_eq!(events.push(b"ta: 3\r\n\r"), b"");
        assert_eq!(events.push(b"\n"), b"data: 3\r\n\r\n");
    }

    #[test]
    fn an_event_of_over_a_mebibyte_is_passed_on_unfinished_and_its_end_is_still_found() {
        let mut events = EventBuffer::default();
        assert_eq!(events.push(&vec![b'x'; 1 << 20]).len(), 0);
        assert_eq!(events.push(b"\n").len(), (1 << 20) - 1);
        assert_eq!(events.push(b"\n"), b"x\n\n");
        assert_eq!(end_with_error(events), OPENAI_END);
    }

    #[test]
    fn an_error_is_an_event_of_its_own_even_after_an_unfinished_one() {
        let mut events = EventBuffer::default();
        assert!(!events.push(&vec![b'x'; 2 << 20]).is_empty());
        assert_eq!(end_with_error(events), format!("\n\n{OPENAI_END}"));
    }

    #[test]
    fn only_a_5xx_that_the_request_did_not_cause_is_an_engine_error() {
        for (events, expected) in [
            ("data: {\"error\":{\"code\":503}}\n\ndata: [DONE]\n\n", true),
            (": ping\r\n\r\nevent: error\r\ndata:{\"id\": 1, \"error\": {\"code\": \"500\"}}\r\n\r\n", true),
            ("data: {\"error\":{\"code\":500,\"type\":\"InternalServerError\"}}\n\n", true),
            ("data: {\"error\":{\"code\":500,\"type\":\"RequestFailedError\"}}\n\n", false),
            ("data: {\"error\":{\"code\":400}}\n\n", false),
            ("data: {\"error\":null}\n\n", false),
            ("data: {\"choices\":[]}\n\ndata: {\"error\":{\"code\":500}}\n\n", false),
            ("event: error\ndata: {\"error\":{\"type\":\"overloaded_error\"}}\n\n", true),
            ("event: error\ndata: {\"error\":{\"type\":\"api_error\"},\"should_retry\":false}\n\n", false),
            ("event: error\ndata: {\"error\":{\"type\":\"invalid_request_error\"}}\n\n", false),
            (": ping\n\n", false),
        ] {
            assert_eq!(begins_with_engine_error(events.as_bytes()), expected, "{events}");
        }
    }
}
