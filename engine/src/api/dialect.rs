//! What a route that generates must bring, and the one handler behind them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::{Stream, StreamExt};
use inflight_protocol::{ErrorDetail, ServerEvent, WireFormat};
use inflight_serving::ApiError;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::Task;
use crate::frontend::{Arrival, Workload};
use crate::generate::{GenerateRequest, Generator, Reply, TokenEvents};
use crate::http::{JsonBody, RawBody, headers};

/// Writing the log-probabilities of more tokens than this would keep a thread from other streams for too long.
const LIGHT_SCORED_TOKENS: usize = 16;

/// One route's wire format. A value of it writes one reply.
pub trait Dialect: Sized + Send + 'static {
    /// Its `request_type` in the metrics.
    const NAME: &str;
    const FORMAT: WireFormat = WireFormat::OpenAi;
    /// Its own name for each parameter that `generate` has another name for, after that other name.
    const PARAM_NAMES: &[(&str, &str)] = &[];

    fn read(body: &JsonBody, headers: &HeaderMap, generator: &Generator) -> Result<(GenerateRequest, Self), ApiError>;

    fn is_streamed(&self) -> bool;

    /// Takes in one token's events.
    fn push(&mut self, events: TokenEvents);

    /// If it is not streamed: follows the push that ends a choice. Log-probabilities are slow to write, and belong here.
    fn end_choice(&mut self) {}

    /// If it is not streamed: the body, once every token has been pushed.
    fn whole(self) -> impl Serialize;

    /// If it is streamed: what to send after each push.
    fn take_chunks(&mut self) -> Vec<Event>;

    /// What follows the chunks of a stream's last token.
    fn last_chunks(self) -> Vec<Event> {
        Vec::new()
    }

    /// What ends a stream that has failed.
    fn error_chunks(self, error: &ErrorDetail) -> Vec<Event> {
        error_events(Self::FORMAT, error, 0)
    }
}

pub fn json_event(data: impl Serialize) -> Event {
    Event::default().data(to_json(data))
}

/// `name` is both the event's and the `type` in its data.
pub fn named_event(name: &'static str, fields: impl Serialize) -> Event {
    #[derive(Serialize)]
    struct Data<T> {
        r#type: &'static str,
        #[serde(flatten)]
        fields: T,
    }
    Event::default().event(name).data(to_json(Data { r#type: name, fields }))
}

fn to_json(data: impl Serialize) -> String {
    serde_json::to_string(&data).expect("a reply's maps have string keys")
}

pub fn error_events(format: WireFormat, error: &ErrorDetail, num_sent: usize) -> Vec<Event> {
    let event =
        |ServerEvent { name, data }| name.map_or_else(Event::default, |name| Event::default().event(name)).data(data);
    format.error_events(error, num_sent).into_iter().map(event).collect()
}

pub async fn answer<D: Dialect>(
    State(task): State<Task>,
    Extension(arrival): Extension<Arrival>,
    request_headers: HeaderMap,
    body: RawBody,
) -> Result<Response, ApiError> {
    let answering = generate::<D>(Arc::clone(task.generator()?), arrival, request_headers, body);
    answering.await.map_err(|error| error.with_param_names(D::PARAM_NAMES))
}

async fn generate<D: Dialect>(
    generator: Arc<Generator>,
    arrival: Arrival,
    request_headers: HeaderMap,
    body: RawBody,
) -> Result<Response, ApiError> {
    let load_format = headers::load_format(&request_headers);
    // This future is dropped when the client hangs up.
    let client_gone = CancellationToken::new();
    let _on_drop = client_gone.clone().drop_guard();
    let preparing = generator.off_thread(body.workload(), move |generator| {
        let started = generator.engine.status.clock.now();
        let (request, dialect) = D::read(&body.json()?, &request_headers, generator)?;
        let prepared = generator.prepare(request, arrival, &client_gone)?;
        generator.engine.status.metrics.calls.record_render(D::NAME, generator.engine.status.clock.now() - started);
        Ok((prepared, dialect))
    });
    let (prepared, dialect) = preparing.await?;
    let mut reply = generator.submit(prepared).await?;
    let unenforced = headers::unenforced_keywords(&std::mem::take(&mut reply.unenforced_keywords));

    let mut response = if dialect.is_streamed() {
        event_stream(chunks(Arc::clone(&generator), reply, dialect), generator.frontend.options.sse_keep_alive_interval)
    } else {
        whole(&generator, reply, dialect).await?
    };
    response.headers_mut().extend(unenforced);
    if let Some(format) = load_format {
        response.headers_mut().extend(headers::load_report(format, &generator.engine.status.load.read()));
    }
    Ok(response)
}

async fn whole<D: Dialect>(generator: &Arc<Generator>, mut reply: Reply, mut dialect: D) -> Result<Response, ApiError> {
    // Choices are written one at a time, so that a large reply leaves room for others between them.
    let mut scored_tokens_by_choice = HashMap::new();
    while let Some(events) = reply.next().await? {
        let num_scored_tokens = scored_tokens_by_choice.entry(events.choice).or_default();
        *num_scored_tokens += events.num_scored_tokens();
        let ends_choice = events.ends_choice();
        dialect.push(events);
        if ends_choice {
            dialect = write(generator, *num_scored_tokens, dialect, D::end_choice).await?.dialect;
        }
    }
    let is_small = scored_tokens_by_choice.len() == 1 && scored_tokens_by_choice[&0] <= LIGHT_SCORED_TOKENS;
    let respond = move || Json(dialect.whole()).into_response();
    if is_small { Ok(respond()) } else { generator.off_thread(Workload::Light, |_| Ok(respond())).await }
}

fn chunks<D: Dialect>(generator: Arc<Generator>, mut reply: Reply, mut dialect: D) -> impl Stream<Item = Event> {
    async_stream::stream! {
        let last_chunks = loop {
            let events = match reply.next().await {
                Ok(Some(events)) => events,
                Ok(None) => break dialect.last_chunks(),
                Err(error) => break dialect.error_chunks(&error.with_param_names(D::PARAM_NAMES).into_detail()),
            };
            let num_scored_tokens = events.num_scored_tokens();
            dialect.push(events);
            let written = match write(&generator, num_scored_tokens, dialect, D::take_chunks).await {
                Ok(written) => written,
                Err(error) => break error_events(D::FORMAT, &error.into_detail(), 0),
            };
            dialect = written.dialect;
            for chunk in written.output {
                yield chunk;
            }
        };
        // After an error this cancels the other choices. A client that has the end must find the reply in the metrics.
        drop(reply);
        for chunk in last_chunks {
            yield chunk;
        }
    }
}

struct WriteResult<D, T> {
    dialect: D,
    output: T,
}

/// Calls `method` here if that is light work. Otherwise the dialect moves to another thread, and back.
async fn write<D: Dialect, T: Send + 'static>(
    generator: &Arc<Generator>,
    num_scored_tokens: usize,
    mut dialect: D,
    method: fn(&mut D) -> T,
) -> Result<WriteResult<D, T>, ApiError> {
    let call = move || WriteResult { output: method(&mut dialect), dialect };
    if num_scored_tokens <= LIGHT_SCORED_TOKENS {
        return Ok(call());
    }
    generator.off_thread(Workload::Heavy, |_| Ok(call())).await
}

fn event_stream(events: impl Stream<Item = Event> + Send + 'static, keep_alive_seconds: u32) -> Response {
    let events = Sse::new(events.map(Ok::<_, std::convert::Infallible>));
    if keep_alive_seconds == 0 {
        return events.into_response();
    }
    events.keep_alive(KeepAlive::new().interval(Duration::from_secs(keep_alive_seconds.into()))).into_response()
}
