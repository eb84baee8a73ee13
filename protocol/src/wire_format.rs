//! How each API writes an error. Both the engine and the gateway must, since a client cannot tell which it has reached.

use serde::Serialize;

use crate::{ErrorBody, ErrorDetail, REQUEST_FAILED_TYPE};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WireFormat {
    /// Chat, completions, and every route that has no format of its own.
    #[default]
    OpenAi,
    Responses,
    Anthropic,
}

/// A server-sent event.
#[derive(Debug, PartialEq)]
pub struct ServerEvent {
    pub name: Option<&'static str>,
    /// One line.
    pub data: String,
}

impl ServerEvent {
    /// A comment, which keeps a silent stream's connection open.
    pub const KEEP_ALIVE: &str = ":\n\n";

    /// As they are sent.
    pub fn join(events: Vec<Self>) -> String {
        let mut text = String::new();
        for Self { name, data } in events {
            if let Some(name) = name {
                text.extend(["event: ", name, "\n"]);
            }
            text.extend(["data: ", &data, "\n\n"]);
        }
        text
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "error")]
struct AnthropicErrorBody {
    error: AnthropicError,
    /// Ours. Only in a stream, which cannot say so in a header.
    #[serde(skip_serializing_if = "Option::is_none")]
    should_retry: Option<bool>,
}

#[derive(Serialize)]
struct AnthropicError {
    #[serde(rename = "type")]
    kind: &'static str,
    message: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "error")]
struct ResponsesErrorEvent<'a> {
    sequence_number: usize,
    code: &'static str,
    message: &'a str,
    param: Option<&'a str>,
    /// OpenAI's clients raise an exception only for an event that has this.
    error: &'a ErrorDetail,
}

impl WireFormat {
    /// The path may have any prefix.
    pub fn of_path(path: &str) -> Self {
        let path = path.trim_end_matches('/');
        if path.ends_with("/v1/messages") || path.ends_with("/v1/messages/count_tokens") {
            Self::Anthropic
        } else if path.ends_with("/v1/responses") {
            Self::Responses
        } else {
            Self::OpenAi
        }
    }

    /// The JSON of a reply that is an error.
    pub fn error_body(self, error: &ErrorDetail) -> String {
        match self {
            Self::OpenAi | Self::Responses => to_json(ErrorBody { error: error.clone() }),
            Self::Anthropic => to_json(AnthropicErrorBody { error: AnthropicError::new(error), should_retry: None }),
        }
    }

    /// What ends a stream that has failed after `num_sent` events.
    pub fn error_events(self, error: &ErrorDetail, num_sent: usize) -> Vec<ServerEvent> {
        let data = match self {
            Self::OpenAi => {
                return [self.error_body(error), "[DONE]".into()].map(|data| ServerEvent { name: None, data }).into();
            }
            Self::Responses => to_json(ResponsesErrorEvent {
                sequence_number: num_sent,
                code: error.responses_code(),
                message: &error.message,
                param: error.param.as_deref(),
                error,
            }),
            Self::Anthropic => {
                let should_retry = (error.kind == REQUEST_FAILED_TYPE).then_some(false);
                to_json(AnthropicErrorBody { error: AnthropicError::new(error), should_retry })
            }
        };
        vec![ServerEvent { name: Some("error"), data }]
    }
}

impl ErrorDetail {
    /// The nearest of the few codes that a failed response may have.
    pub fn responses_code(&self) -> &'static str {
        if self.code >= 500 { "server_error" } else { "invalid_prompt" }
    }
}

impl AnthropicError {
    fn new(error: &ErrorDetail) -> Self {
        let kind = match error.code {
            401 => "authentication_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            503 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        // It has no field for the parameter, so the message must name it.
        let message = match &error.param {
            // Agents shorten their history when they read these words.
            _ if error.message.contains("maximum context length") => format!("prompt is too long: {}", error.message),
            Some(param) if !error.message.contains(param) => format!("{param}: {}", error.message),
            _ => error.message.clone(),
        };
        Self { kind, message }
    }
}

fn to_json(body: impl Serialize) -> String {
    serde_json::to_string(&body).expect("an error has no map")
}
