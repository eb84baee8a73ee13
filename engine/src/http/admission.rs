//! The door: a request is counted before its body is read, and until its reply has been sent or dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http_body::{Frame, SizeHint};

use super::Api;
use super::error::ApiError;
use crate::load::LoadGuard;

#[derive(Clone, Copy)]
pub struct Arrival(pub Instant);

pub async fn admit(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Result<Response, ApiError> {
    if let Some(cause) = api.engine.failure() {
        return Err(ApiError::unavailable(cause));
    }
    let guard = api.engine.load.accept().ok_or_else(|| ApiError::unavailable("this server is shutting down"))?;
    request.extensions_mut().insert(Arrival(api.engine.clock.now()));
    Ok(next.run(request).await.map(|body| Body::new(CountedBody { body, _guard: guard })))
}

struct CountedBody {
    body: Body,
    _guard: LoadGuard,
}

impl http_body::Body for CountedBody {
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
