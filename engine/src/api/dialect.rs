//! What a route that generates must bring.

use inflight_protocol::{ErrorDetail, ServerEvent, WireFormat};
use inflight_serving::ApiError;
use serde::Serialize;

use crate::frontend::Origin;
use crate::generate::{GenerateRequest, Generator, TokenEvents};
use crate::http::JsonBody;

/// One route's wire format. A value of it writes one reply.
///
/// What it writes must follow from the request, the [`Origin`] and the events alone. A reply that changes engine is
/// written again from those, and the client gets only the rest.
pub trait Dialect: Sized + Send + 'static {
    /// Its `request_type` in the metrics.
    const NAME: &str;
    const FORMAT: WireFormat = WireFormat::OpenAi;
    /// Its own name for each parameter that `generate` has another name for, after that other name.
    const PARAM_NAMES: &[(&str, &str)] = &[];

    fn read(body: &JsonBody, origin: &Origin, generator: &Generator) -> Result<(GenerateRequest, Self), ApiError>;

    fn is_streamed(&self) -> bool;

    /// Takes in one token's events.
    fn push(&mut self, events: TokenEvents);

    /// If it is not streamed: follows the push that ends a choice. Log-probabilities are slow to write, and belong here.
    fn end_choice(&mut self) {}

    /// If it is not streamed: the body, once every token has been pushed.
    fn whole(self) -> impl Serialize;

    /// If it is streamed: what to send after each push.
    fn take_chunks(&mut self) -> Vec<ServerEvent>;

    /// What follows the chunks of a stream's last token.
    fn last_chunks(self) -> Vec<ServerEvent> {
        Vec::new()
    }

    /// What ends a stream that has failed.
    fn error_chunks(self, error: &ErrorDetail) -> Vec<ServerEvent> {
        Self::FORMAT.error_events(error, 0)
    }
}

pub fn json_event(data: impl Serialize) -> ServerEvent {
    ServerEvent { name: None, data: to_json(data) }
}

/// `name` is both the event's and the `type` in its data.
pub fn named_event(name: &'static str, fields: impl Serialize) -> ServerEvent {
    #[derive(Serialize)]
    struct Data<T> {
        r#type: &'static str,
        #[serde(flatten)]
        fields: T,
    }
    ServerEvent { name: Some(name), data: to_json(Data { r#type: name, fields }) }
}

pub fn to_json(data: impl Serialize) -> String {
    serde_json::to_string(&data).expect("a reply's maps have string keys")
}
