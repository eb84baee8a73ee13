//! An engine's reply, read into a buffer.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use inflight_protocol::{SHOULD_RETRY_HEADER, WireFormat};
use inflight_serving::ApiError;

use super::{headers, reply_buffer::ReplyBuffer};
use crate::{
    events::{EventBuffer, begins_with_engine_error},
    memory::MemoryUse,
};

/// An error is what a stream ends with.
pub type Chunks = BoxStream<'static, Result<Bytes, ApiError>>;

pub fn broke_off() -> ApiError {
    ApiError::status(StatusCode::BAD_GATEWAY, "the engine broke off before the reply was complete")
}

pub struct Reply {
    pub status: StatusCode,
    /// As the client will get them.
    pub headers: HeaderMap,
    pub body: ReplyBody,
}

pub struct ReplyBody {
    /// `None` once the engine has sent all of it.
    unread: Option<Chunks>,
    is_stream: bool,
    /// `None` unless it is an event stream.
    pub events: Option<EventBuffer>,
    pub buffer: ReplyBuffer,
}

impl Reply {
    pub fn new(response: Response, format: WireFormat, engine: SocketAddr, memory: &Arc<MemoryUse>) -> Self {
        let response = response.map(|body| body.into_data_stream().map_err(|_| broke_off()).boxed());
        Self::of_chunks(response, format, engine, memory)
    }

    pub fn of_chunks(
        response: Response<Chunks>,
        format: WireFormat,
        engine: SocketAddr,
        memory: &Arc<MemoryUse>,
    ) -> Self {
        let (head, chunks) = response.into_parts();
        let body = ReplyBody {
            unread: Some(chunks),
            is_stream: headers::is_stream(&head.headers),
            events: headers::is_event_stream(&head.headers).then(|| EventBuffer::new(format)),
            buffer: ReplyBuffer::new(memory),
        };
        Self { status: head.status, headers: headers::for_client(head.headers, engine), body }
    }

    /// Whether an inference request failed because of the engine: it is draining, full or broken.
    pub fn is_engine_error(&self) -> bool {
        // A stream has the status 200 before the engine knows how it will go.
        let is_error_event = self.body.events.is_some() && begins_with_engine_error(self.body.buffer.first_chunk());
        is_server_fault(self.status, &self.headers) || (is_error_event && may_retry(&self.headers))
    }
}

/// Whether another engine might not give this status. Every one would give the same 501.
pub fn is_server_fault(status: StatusCode, headers: &HeaderMap) -> bool {
    status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED && may_retry(headers)
}

fn may_retry(headers: &HeaderMap) -> bool {
    headers.get(SHOULD_RETRY_HEADER).is_none_or(|value| value != "false")
}

impl ReplyBody {
    pub fn is_complete(&self) -> bool {
        self.unread.is_none()
    }

    /// Reads a stream up to its first event or chunk, and any other body to its end, or until the buffer is full.
    ///
    /// The client is sent nothing before that, so another engine can still take over. The headers alone would prove
    /// little: an engine sends a stream's headers at once, and its first token much later.
    pub async fn read_start(&mut self) -> Result<(), ApiError> {
        while !self.is_complete() && self.buffer.has_room() {
            self.read_chunk().await?;
            if self.is_stream && !self.buffer.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Cancelling this loses nothing.
    pub async fn read_chunk(&mut self) -> Result<(), ApiError> {
        let Some(unread) = &mut self.unread else { return Ok(()) };
        let chunk = unread.next().await.transpose()?;
        if chunk.is_none() {
            self.unread = None;
        }
        match (chunk, &mut self.events) {
            (Some(chunk), Some(events)) => self.buffer.push(events.push(&chunk)),
            // A copy, since even a short chunk keeps all of hyper's read buffer.
            (Some(chunk), None) => self.buffer.push(chunk.as_ref().to_vec()),
            (None, Some(events)) => self.buffer.push(events.finish()),
            (None, None) => {}
        }
        Ok(())
    }

    /// Closes the connection if the engine is still sending.
    pub fn stop_reading(&mut self) {
        self.unread = None;
    }
}
