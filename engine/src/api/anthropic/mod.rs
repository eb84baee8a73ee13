//! Anthropic's API: `POST /v1/messages` and `POST /v1/messages/count_tokens`.
//!
//! `request` reads the conversation that both take, and `reply` has what is written.

mod reply;
pub(super) mod request;

use axum::Json;
use axum::extract::State;
use inflight_protocol::{ServerEvent, WireFormat, lenient};
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::reply::MessageWriter;
use self::request::PromptParams;
use super::Task;
use super::blocks::Blocks;
use super::dialect::Dialect;
use super::params::Params;
use crate::frontend::Origin;
use crate::frontend::checks::within;
use crate::generate::{GenerateRequest, Generator, Input, TokenEvents};
use crate::http::{JsonBody, RawBody};

#[derive(Deserialize, JsonSchema)]
pub struct MessageParams {
    /// It is required. One beyond the context runs to the end of the context.
    #[serde(default, deserialize_with = "lenient::option")]
    max_tokens: Option<i64>,
    stop_sequences: Option<Vec<String>>,
}

pub struct Messages {
    writer: MessageWriter,
    has_started: bool,
}

impl Dialect for Messages {
    const NAME: &str = "messages";
    const FORMAT: WireFormat = WireFormat::Anthropic;
    const PARAM_NAMES: &[(&str, &str)] =
        &[("stop", "stop_sequences"), ("input_tokens", "messages"), ("structured_outputs", "output_config.format")];

    fn read(body: &JsonBody, origin: &Origin, generator: &Generator) -> Result<(GenerateRequest, Self), ApiError> {
        let shared = Params::read_for_one_choice(body, generator)?;
        let id = shared.reply_id("msg_", origin)?;
        let params: MessageParams = body.parse()?;
        let max_tokens = params.max_tokens.ok_or_else(|| ApiError::schema("max_tokens", "it is required"))?;
        // Clients must send one, and so their defaults suit Anthropic's models.
        let context = generator.engine.limits.max_model_len as i64;
        let max_tokens = within("max_tokens", max_tokens.min(context), 1..=context)?;

        let options = shared.reply_options(generator);
        let prompt = PromptParams::read(body)?;
        let (constraint, include_reasoning) = (prompt.constraint(body)?, prompt.shows_thinking());
        let mut conversation = prompt.into_conversation(body)?;
        conversation.tools.are_streamed = options.is_streamed;
        let mut request = GenerateRequest {
            max_tokens: Some(max_tokens as usize),
            include_reasoning,
            ..shared.into_request(id, Input::Conversation(conversation), constraint, body, generator)?
        };
        request.stop.strings.extend(params.stop_sequences.unwrap_or_default());
        let model = generator.frontend.name_in_reply(request.lora.as_deref());
        let writer = MessageWriter { id: request.id.clone(), model, blocks: Blocks::new(options) };
        Ok((request, Self { writer, has_started: false }))
    }

    fn is_streamed(&self) -> bool {
        self.writer.blocks.options.is_streamed
    }

    fn push(&mut self, events: TokenEvents) {
        self.writer.blocks.push(events);
    }

    fn whole(self) -> impl Serialize {
        self.writer.whole()
    }

    fn take_chunks(&mut self) -> Vec<ServerEvent> {
        let mut events = Vec::new();
        // Sent with the first token and not before: until then the gateway can still try another engine.
        if !std::mem::replace(&mut self.has_started, true) {
            events.push(self.writer.first_event());
        }
        for change in self.writer.blocks.take_changes() {
            events.extend(self.writer.events_of(change));
        }
        events
    }

    fn last_chunks(self) -> Vec<ServerEvent> {
        self.writer.last_events()
    }
}

#[derive(Serialize)]
pub struct TokenCount {
    input_tokens: usize,
}

/// The conversation may be longer than the context: finding that out is what callers come for.
pub async fn count_tokens(State(task): State<Task>, body: RawBody) -> Result<Json<TokenCount>, ApiError> {
    let counted = task.generator()?.off_thread(body.workload(), move |generator| {
        let body = body.json()?;
        Params::read(&body, generator)?;
        let conversation = PromptParams::read(&body)?.into_conversation(&body)?;
        let rendered = generator.render(conversation, jiff::Timestamp::now())?;
        Ok(TokenCount { input_tokens: generator.frontend.encode("messages", &rendered.text, false)?.len() })
    });
    counted.await.map(Json).map_err(|error| error.with_param_names(Messages::PARAM_NAMES))
}
