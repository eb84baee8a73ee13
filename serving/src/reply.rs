use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use hyper::body::{Frame, SizeHint};

use crate::ApiError;

/// The reply to a Prometheus scrape.
pub fn exposition(text: Result<String, impl ToString>) -> Response {
    match text {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(error) => ApiError::internal(error.to_string()).into_response(),
    }
}

/// Drops `guard` with the reply's body: when that has been sent, or its client has gone.
pub fn hold_until_sent(response: Response, guard: impl Send + Unpin + 'static) -> Response {
    response.map(|body| Body::new(Holding { body, _guard: guard }))
}

struct Holding<Guard> {
    body: Body,
    _guard: Guard,
}

impl<Guard: Unpin> hyper::body::Body for Holding<Guard> {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
