//! One engine's part of a resumable reply: reads its frames, and watches whether the engine stays.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::{Body, BodyDataStream},
    http::{HeaderMap, HeaderName, Method, Request, StatusCode, header},
    response::Response,
};
use bytes::BytesMut;
use futures::{StreamExt, stream};
use inflight_protocol::resuming::{FRAMES_CONTENT_TYPE, Frame, FrameKind, HAND_OVER_PATH, Opening, WholeHead};
use inflight_serving::EVENT_STREAM_HEADERS;
use tokio::{sync::watch, time::timeout};

use super::attempt::AttemptError;
use crate::{
    Gateway,
    backend::{Backend, EnginePoller, EngineStatus, RoutingDecision},
};

/// Short, because the stream stalls during this request.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(1);
/// By then a frozen engine's liveness probe has had it restarted.
const LOST_ENGINE_TIMEOUT: Duration = Duration::from_secs(90);

pub fn is_in_frames(response: &Response) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|media_type| media_type == FRAMES_CONTENT_TYPE)
}

pub enum ReadOutcome {
    Frame(Frame),
    /// These two come again after each poll, for as long as they hold.
    EngineIsLeaving,
    EngineIsLost,
}

struct FrameReader {
    body: BodyDataStream,
    unread: BytesMut,
    poller: Arc<EnginePoller>,
    status: watch::Receiver<EngineStatus>,
}

impl FrameReader {
    async fn next(&mut self) -> Result<ReadOutcome, AttemptError> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.unread).map_err(|_| AttemptError::BrokenReply)? {
                return Ok(ReadOutcome::Frame(frame));
            }
            match self.read().await? {
                EngineStatus::Serving => {}
                EngineStatus::Leaving => return Ok(ReadOutcome::EngineIsLeaving),
                EngineStatus::Lost => return Ok(ReadOutcome::EngineIsLost),
            }
        }
    }

    /// Waits for more bytes, which count as `Serving`, or for a poll's verdict. Cancelling this loses nothing.
    async fn read(&mut self) -> Result<EngineStatus, AttemptError> {
        tokio::select! {
            // What has arrived is read first, so that the next engine makes none of it again.
            biased;
            chunk = self.body.next() => {
                let Some(Ok(chunk)) = chunk else { return Err(AttemptError::BrokenReply) };
                self.poller.record_read();
                self.unread.extend_from_slice(&chunk);
                Ok(EngineStatus::Serving)
            }
            Ok(()) = self.status.changed() => Ok(*self.status.borrow()),
        }
    }

    /// Dropping what this returns closes the connection.
    fn take_body(&mut self) -> BodyDataStream {
        std::mem::replace(&mut self.body, Body::empty().into_data_stream())
    }
}

pub struct FramedReply {
    pub decision: RoutingDecision,
    pub opening: Opening,
    /// When the engine agreed to hand it over.
    pub hand_over_agreed_at: Option<Instant>,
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
        let mut status = poller.status.clone();
        // It has just sent headers, so an earlier `Lost` is stale.
        status.mark_unchanged();
        let mut reader = FrameReader { body: body.into_data_stream(), unread: BytesMut::new(), poller, status };
        let frame = loop {
            match reader.next().await? {
                ReadOutcome::Frame(frame) if frame.kind == FrameKind::Opening => break frame,
                ReadOutcome::Frame(_) => return Err(AttemptError::BrokenReply),
                ReadOutcome::EngineIsLeaving => {}
                ReadOutcome::EngineIsLost => return Err(AttemptError::WentSilent),
            }
        };
        let opening = serde_json::from_slice(&frame.data).map_err(|_| AttemptError::BrokenReply)?;
        Ok((Self { decision, opening, hand_over_agreed_at: None, headers: head.headers, reader }, frame))
    }

    /// The end of the body is an error too, since a frame says when the reply is complete.
    pub async fn next(&mut self) -> Result<ReadOutcome, AttemptError> {
        self.reader.next().await
    }

    /// For an engine that is lost: completes if it gives a sign of life.
    pub async fn wait_until_heard(&mut self) -> Result<(), AttemptError> {
        while self.reader.read().await? == EngineStatus::Lost {}
        Ok(())
    }

    pub fn close(&mut self) {
        drop(self.reader.take_body());
    }

    /// After the last frame. A connection is used again only if its body was read to the end.
    pub async fn finish(mut self) {
        let _ = self.next().await;
    }

    /// The headers that the engine would have given a client's stream.
    pub fn take_stream_headers(&mut self) -> HeaderMap {
        let mut headers = std::mem::take(&mut self.headers);
        headers.remove(header::CONTENT_TYPE);
        headers.extend(EVENT_STREAM_HEADERS);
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
        let asking = send_for_ticket(gateway, Method::POST, self.decision, self.opening.ticket);
        timeout(HAND_OVER_TIMEOUT, asking).await.unwrap_or(false)
    }

    /// For an engine that is lost. Should it wake, it learns that the reply has moved before it finds the connection
    /// closed. Otherwise it would write a record of an abort, with tokens that the next engine's record has too.
    pub fn abandon(&mut self, gateway: &Arc<Gateway>) {
        let body = self.reader.take_body();
        let gateway = gateway.clone();
        let decision = self.decision;
        let ticket = self.opening.ticket;
        tokio::spawn(async move {
            let _ = timeout(LOST_ENGINE_TIMEOUT, send_for_ticket(&gateway, Method::POST, decision, ticket)).await;
            drop(body);
        });
    }

    /// For a reply without a journal. A pool's engine would otherwise hand it over when it changes model.
    pub fn withdraw_ticket(&self, gateway: &Arc<Gateway>) {
        let gateway = gateway.clone();
        let decision = self.decision;
        let ticket = self.opening.ticket;
        tokio::spawn(async move {
            let _ = timeout(LOST_ENGINE_TIMEOUT, send_for_ticket(&gateway, Method::DELETE, decision, ticket)).await;
        });
    }
}

async fn send_for_ticket(gateway: &Gateway, method: Method, decision: RoutingDecision, ticket: u128) -> bool {
    let request = Request::builder().method(method).uri(format!("{HAND_OVER_PATH}/{ticket}"));
    let Ok(request) = request.header(header::CONTENT_LENGTH, 0).body(Vec::new()) else { return false };
    let response = gateway.engine_client.send(decision.address, request).await;
    response.is_ok_and(|response| response.status().is_success())
}
