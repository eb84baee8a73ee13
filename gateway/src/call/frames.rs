//! One engine's part of a resumable reply: reads its frames, and watches whether the engine stays.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, BodyDataStream, Bytes},
    http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, header},
    response::Response,
};
use bytes::BytesMut;
use futures::{StreamExt, stream};
use inflight_protocol::resuming::{FRAMES_CONTENT_TYPE, Frame, FrameKind, HAND_OVER_PATH, Opening, WholeHead};
use tokio::{sync::watch, time::timeout};

use super::attempt::AttemptError;
use crate::{
    Gateway,
    backend::{Backend, EnginePoller, RoutingDecision, Standing},
};

/// The reply's frames are not read meanwhile.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(1);
/// By then a frozen engine's liveness probe has had it restarted.
const LOST_ENGINE_TIMEOUT: Duration = Duration::from_secs(90);

pub fn is_in_frames(response: &Response) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|media_type| media_type == FRAMES_CONTENT_TYPE)
}

pub enum News {
    Frame(Frame),
    /// These two come again after each poll, for as long as they hold.
    EngineIsLeaving,
    EngineIsLost,
}

struct FrameReader {
    body: BodyDataStream,
    unread: BytesMut,
    poller: Arc<EnginePoller>,
    standing: watch::Receiver<Standing>,
}

impl FrameReader {
    async fn next(&mut self) -> Result<News, AttemptError> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.unread).map_err(|_| AttemptError::BrokenReply)? {
                return Ok(News::Frame(frame));
            }
            tokio::select! {
                // What has arrived is read first, so that the next engine makes none of it again.
                biased;
                chunk = self.body.next() => {
                    let Some(Ok(chunk)) = chunk else { return Err(AttemptError::BrokenReply) };
                    self.poller.record_read();
                    self.unread.extend_from_slice(&chunk);
                }
                Ok(()) = self.standing.changed() => match *self.standing.borrow() {
                    Standing::Serving => {}
                    Standing::Leaving => return Ok(News::EngineIsLeaving),
                    Standing::Lost => return Ok(News::EngineIsLost),
                },
            }
        }
    }
}

pub struct FramedReply {
    pub decision: RoutingDecision,
    pub opening: Opening,
    /// Those that came before the frames.
    headers: HeaderMap,
    reader: FrameReader,
}

impl FramedReply {
    /// Also returns the opening's frame, which begins this engine's part of the journal.
    pub async fn open(
        response: Response,
        decision: RoutingDecision,
        backend: &Backend,
    ) -> Result<(Self, Frame), AttemptError> {
        let (head, body) = response.into_parts();
        let poller = backend.poller(decision);
        let mut standing = poller.standing.clone();
        // The engine has answered since.
        standing.mark_unchanged();
        let mut reader = FrameReader { body: body.into_data_stream(), unread: BytesMut::new(), poller, standing };
        let frame = loop {
            match reader.next().await? {
                News::Frame(frame) if frame.kind == FrameKind::Opening => break frame,
                News::Frame(_) => return Err(AttemptError::BrokenReply),
                News::EngineIsLeaving => {}
                News::EngineIsLost => return Err(AttemptError::Lost),
            }
        };
        let opening = serde_json::from_slice(&frame.data).map_err(|_| AttemptError::BrokenReply)?;
        Ok((Self { decision, opening, headers: head.headers, reader }, frame))
    }

    /// The end of the body is an error too, since a frame says when the reply is complete.
    pub async fn next(&mut self) -> Result<News, AttemptError> {
        self.reader.next().await
    }

    /// After the last frame. A connection is used again only if its body was read to the end.
    pub async fn finish(mut self) {
        let _ = self.next().await;
    }

    /// The headers that the engine would have given a client's stream.
    pub fn take_stream_headers(&mut self) -> HeaderMap {
        let mut headers = std::mem::take(&mut self.headers);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        headers
    }

    /// The response that the engine would have given a client. `head` is the data of [`FrameKind::Whole`].
    pub fn into_whole(self, head: &[u8]) -> Option<Response> {
        let WholeHead { status, headers } = serde_json::from_slice(head).ok()?;
        let start = stream::iter([Ok(self.reader.unread.freeze())]);
        let mut response = Response::new(Body::from_stream(start.chain(self.reader.body)));
        *response.status_mut() = StatusCode::from_u16(status).ok()?;
        *response.headers_mut() = self.headers;
        for (name, value) in headers {
            response.headers_mut().insert(HeaderName::try_from(name).ok()?, value.try_into().ok()?);
        }
        Some(response)
    }

    /// If this returns true, the reply ends after the tokens that the engine has made by its next step.
    pub async fn ask_to_hand_over(&mut self, gateway: &Gateway) -> bool {
        let asking = request_hand_over(gateway, self.decision, self.opening.ticket);
        timeout(HAND_OVER_TIMEOUT, asking).await.unwrap_or(false)
    }

    /// For an engine that is lost. Should it wake, it learns that the reply has moved before it finds the connection
    /// closed. Otherwise it would write a record of an abort, with tokens that the next engine's record has too.
    pub fn abandon(&mut self, gateway: &Arc<Gateway>) {
        let body = std::mem::replace(&mut self.reader.body, Body::empty().into_data_stream());
        let gateway = gateway.clone();
        let decision = self.decision;
        let ticket = self.opening.ticket;
        tokio::spawn(async move {
            let _ = timeout(LOST_ENGINE_TIMEOUT, request_hand_over(&gateway, decision, ticket)).await;
            drop(body);
        });
    }
}

async fn request_hand_over(gateway: &Gateway, decision: RoutingDecision, ticket: u128) -> bool {
    let request = Request::post(format!("{HAND_OVER_PATH}/{ticket}")).header(header::CONTENT_LENGTH, 0);
    let Ok(request) = request.body(Bytes::new()) else { return false };
    let response = gateway.engine_client.send(decision.address, request).await;
    response.is_ok_and(|response| response.status().is_success())
}
