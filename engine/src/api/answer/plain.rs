//! A reply as its API has it.

use std::convert::Infallible;
use std::future::ready;
use std::pin::pin;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt};
use inflight_serving::{ApiError, EVENT_STREAM_HEADERS};

use super::pieces::Piece;

pub fn stream(pieces: impl Stream<Item = Piece> + Send + 'static) -> Response {
    let chunks = pieces.filter_map(|piece| match piece {
        Piece::Step { events, .. } | Piece::LastEvents(events) if !events.is_empty() => ready(Some(events)),
        _ => ready(None),
    });
    (EVENT_STREAM_HEADERS, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
}

pub async fn whole(pieces: impl Stream<Item = Piece>) -> Result<Response, ApiError> {
    let mut pieces = pin!(pieces);
    while let Some(piece) = pieces.next().await {
        if let Piece::Whole(outcome) = piece {
            return outcome;
        }
    }
    Err(ApiError::internal("the reply has no end"))
}
