//! A reply in the frames of [`inflight_protocol::resuming`], and the route by which its gateway stops it.

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::Stream;
use inflight_protocol::WireFormat;
use inflight_protocol::resuming::{FRAMES_CONTENT_TYPE, FrameKind, Opening, WholeHead};
use inflight_serving::{ApiError, in_format};

use super::pieces::Piece;
use crate::api::Task;
use crate::api::dialect::to_json;

/// `journal` is what has been written before the first token.
pub fn respond(
    opening: Opening,
    journal: &[u8],
    pieces: impl Stream<Item = Piece> + Send + 'static,
    format: WireFormat,
) -> Response {
    let opening = FrameKind::Opening.encode(journal, to_json(opening).as_bytes());
    let frames = async_stream::stream! {
        yield Ok(Bytes::from(opening));
        for await piece in pieces {
            match piece {
                Piece::Step { journal, events } => yield Ok(FrameKind::Step.encode(&journal, events.as_bytes()).into()),
                Piece::LastEvents(events) => yield Ok(FrameKind::End.encode(&[], events.as_bytes()).into()),
                Piece::HandedOver => yield Ok(FrameKind::HandedOver.encode(&[], &[]).into()),
                Piece::EngineFailed => yield Ok(FrameKind::Failed.encode(&[], &[]).into()),
                Piece::Whole(outcome) => {
                    let response = in_format(format, outcome.into_response());
                    yield Ok(FrameKind::Whole.encode(&[], to_json(head_of(&response)).as_bytes()).into());
                    for await chunk in response.into_body().into_data_stream() {
                        yield chunk;
                    }
                }
            }
        }
    };
    ([(header::CONTENT_TYPE, FRAMES_CONTENT_TYPE)], Body::from_stream(frames)).into_response()
}

fn head_of(response: &Response) -> WholeHead {
    let mut headers = Vec::new();
    for (name, value) in response.headers() {
        headers.push((name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned()));
    }
    if let Some(length) = response.body().size_hint().exact() {
        headers.push((header::CONTENT_LENGTH.to_string(), length.to_string()));
    }
    WholeHead { status: response.status().as_u16(), headers }
}

/// It needs no key, since only the reply's gateway has the ticket. A 404 is no refusal: the reply may just have ended.
pub async fn hand_over(State(task): State<Task>, Path(ticket): Path<String>) -> Result<StatusCode, ApiError> {
    let tickets = &task.generator()?.tickets;
    let is_open = ticket.parse().is_ok_and(|ticket| tickets.hand_over(ticket));
    Ok(if is_open { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
}

pub async fn withdraw_ticket(State(task): State<Task>, Path(ticket): Path<String>) -> Result<StatusCode, ApiError> {
    if let Ok(ticket) = ticket.parse() {
        task.generator()?.tickets.withdraw(ticket);
    }
    Ok(StatusCode::NO_CONTENT)
}
