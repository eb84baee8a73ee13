//! Has a dialect write a reply, token by token.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_stream::stream;
use axum::Json;
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt};
use inflight_protocol::ServerEvent;
use inflight_serving::ApiError;
use tokio::time::{Instant, timeout_at};

use crate::api::dialect::Dialect;
use crate::frontend::Workload;
use crate::generate::{Generator, Next, Reply};

/// Writing the log-probabilities of more tokens than this would keep a thread from other streams for too long.
const LIGHT_SCORED_TOKENS: usize = 16;

/// A reply is any number of steps, and then one of the others.
pub enum Piece {
    /// One token's entry in the journal if there is one, and its events if it is streamed.
    Step {
        journal: Vec<u8>,
        events: String,
    },
    LastEvents(String),
    Whole(Result<Response, ApiError>),
    /// These two end only a reply that can be resumed.
    HandedOver,
    EngineFailed,
}

pub fn of_stream<D: Dialect>(generator: Arc<Generator>, mut reply: Reply, mut dialect: D) -> impl Stream<Item = Piece> {
    let keep_alive_seconds = generator.frontend.options.sse_keep_alive_interval;
    let last_events = |events| Piece::LastEvents(ServerEvent::join(events));
    let pieces = stream! {
        let last_piece = loop {
            let (events, is_new) = match reply.next().await {
                Ok(Next::Token { events, is_new }) => (events, is_new),
                Ok(Next::End) => break last_events(dialect.last_chunks()),
                Ok(Next::HandedOver) => break Piece::HandedOver,
                Ok(Next::EngineFailed) => break Piece::EngineFailed,
                Err(error) => {
                    break last_events(dialect.error_chunks(&error.with_param_names(D::PARAM_NAMES).into_detail()));
                }
            };
            let num_scored_tokens = events.num_scored_tokens();
            dialect.push(events);
            let written = match write(&generator, num_scored_tokens, dialect, D::take_chunks).await {
                Ok(written) => written,
                Err(error) => break last_events(D::FORMAT.error_events(&error.into_detail(), 0)),
            };
            dialect = written.dialect;
            if is_new {
                yield Piece::Step { journal: reply.take_journal(), events: ServerEvent::join(written.output) };
            }
        };
        // After an error this cancels the other choices. A client that has the end must find the reply in the metrics.
        drop(reply);
        yield last_piece;
    };
    with_keep_alive(pieces, keep_alive_seconds)
}

pub fn of_whole<D: Dialect>(generator: Arc<Generator>, mut reply: Reply, mut dialect: D) -> impl Stream<Item = Piece> {
    stream! {
        // Choices are written one at a time, so that a large reply leaves room for others between them.
        let mut scored_tokens_by_choice = HashMap::new();
        let last_piece = loop {
            let (events, is_new) = match reply.next().await {
                Ok(Next::Token { events, is_new }) => (events, is_new),
                Ok(Next::End) => break Piece::Whole(write_whole(&generator, &scored_tokens_by_choice, dialect).await),
                Ok(Next::HandedOver) => break Piece::HandedOver,
                Ok(Next::EngineFailed) => break Piece::EngineFailed,
                Err(error) => break Piece::Whole(Err(error.with_param_names(D::PARAM_NAMES))),
            };
            if is_new {
                yield Piece::Step { journal: reply.take_journal(), events: String::new() };
            }
            let num_scored_tokens = scored_tokens_by_choice.entry(events.choice).or_default();
            *num_scored_tokens += events.num_scored_tokens();
            let ends_choice = events.ends_choice();
            dialect.push(events);
            if ends_choice {
                match write(&generator, *num_scored_tokens, dialect, D::end_choice).await {
                    Ok(written) => dialect = written.dialect,
                    Err(error) => break Piece::Whole(Err(error)),
                }
            }
        };
        drop(reply);
        yield last_piece;
    }
}

async fn write_whole<D: Dialect>(
    generator: &Arc<Generator>,
    scored_tokens_by_choice: &HashMap<usize, usize>,
    dialect: D,
) -> Result<Response, ApiError> {
    let is_small = scored_tokens_by_choice.len() == 1 && scored_tokens_by_choice[&0] <= LIGHT_SCORED_TOKENS;
    let respond = move || Json(dialect.whole()).into_response();
    if is_small { Ok(respond()) } else { generator.off_thread(Workload::Light, |_| Ok(respond())).await }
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

/// Adds a comment whenever no event has been sent for this many seconds. With 0 it adds none.
fn with_keep_alive(pieces: impl Stream<Item = Piece>, seconds: u32) -> impl Stream<Item = Piece> {
    if seconds == 0 {
        return pieces.left_stream();
    }
    let interval = Duration::from_secs(seconds.into());
    let pieces = stream! {
        let mut pieces = pin!(pieces);
        let mut deadline = Instant::now() + interval;
        loop {
            let piece = match timeout_at(deadline, pieces.next()).await {
                Ok(Some(piece)) => piece,
                Ok(None) => return,
                Err(_) => Piece::Step { journal: Vec::new(), events: ServerEvent::KEEP_ALIVE.into() },
            };
            // A token that is held back, as within a tool call, may have no event.
            if matches!(&piece, Piece::Step { events, .. } if !events.is_empty()) {
                deadline = Instant::now() + interval;
            }
            yield piece;
        }
    };
    pieces.right_stream()
}
