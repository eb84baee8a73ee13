//! `POST /v1/responses`. Nothing is stored, since the next call may reach another pod.
//!
//! `request` reads the parameters, and `input` the conversation among them. `response` is what is written, and `events`
//! the stream that leads up to it.

mod events;
mod input;
pub(in crate::api) mod request;
mod response;

use axum::http::StatusCode;
use inflight_protocol::{ErrorDetail, ServerEvent, WireFormat};
use inflight_serving::ApiError;
use serde::Serialize;

use self::events::EventWriter;
use self::request::ResponseParams;
use self::response::ResponseWriter;
use crate::api::blocks::Blocks;
use crate::api::dialect::Dialect;
use crate::api::params::Params;
use crate::frontend::Origin;
use crate::generate::{GenerateRequest, Generator, Input, TokenEvents};
use crate::http::JsonBody;

pub struct Responses {
    response: ResponseWriter,
    events: EventWriter,
}

impl Dialect for Responses {
    const NAME: &str = "responses";
    const FORMAT: WireFormat = WireFormat::Responses;
    const PARAM_NAMES: &[(&str, &str)] = &[
        ("messages", "input"),
        ("input_tokens", "input"),
        ("max_tokens", "max_output_tokens"),
        ("structured_outputs", "text.format"),
    ];

    fn read(body: &JsonBody, origin: &Origin, generator: &Generator) -> Result<(GenerateRequest, Self), ApiError> {
        let shared = Params::read_for_one_choice(body, generator)?;
        let id = shared.reply_id("resp_", origin)?;
        let params = ResponseParams::read(body)?;
        let options = shared.reply_options(generator);
        let mut conversation = params.conversation(body)?;
        conversation.tools.are_streamed = options.is_streamed;
        let settings = params.settings(&conversation.tools, body.parse()?);
        let request = GenerateRequest {
            max_tokens: params.max_tokens(generator.engine.limits.max_model_len)?,
            ..shared.into_request(id, Input::Conversation(conversation), params.constraint(body)?, body, generator)?
        };
        let response = ResponseWriter {
            id: request.id.clone(),
            created_at: origin.time.as_second(),
            model: generator.frontend.name_in_reply(request.lora.as_deref()),
            settings,
            blocks: Blocks::new(options),
        };
        Ok((request, Self { response, events: EventWriter::default() }))
    }

    fn is_streamed(&self) -> bool {
        self.response.blocks.options.is_streamed
    }

    fn push(&mut self, events: TokenEvents) {
        self.response.blocks.push(events);
    }

    fn whole(self) -> impl Serialize {
        self.response.finished()
    }

    fn take_chunks(&mut self) -> Vec<ServerEvent> {
        // With the first token and not before: until then the gateway can still try another engine.
        self.events.open(&self.response);
        for change in self.response.blocks.take_changes() {
            self.events.add_change(change, &self.response);
        }
        self.events.take()
    }

    fn last_chunks(mut self) -> Vec<ServerEvent> {
        self.events.finish(&self.response);
        self.events.take()
    }

    fn error_chunks(mut self, error: &ErrorDetail) -> Vec<ServerEvent> {
        self.events.fail(error, &self.response);
        self.events.take()
    }
}

/// Every route below `/v1/responses`.
pub async fn not_stored() -> ApiError {
    let message = "only POST /v1/responses is served: responses are not stored, so keep the reply that created one";
    ApiError::status(StatusCode::NOT_FOUND, message)
}
