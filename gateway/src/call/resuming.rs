//! The attempts of a call whose reply can change engine.
//!
//! ```text
//!                  +-> journal (kept here) --------------------------+
//! engine -> frame -+                                                 v
//!                  +-> events -> relay       it breaks, is lost or leaves: the next attempt has the journal
//! ```
//!
//! The relay sees one body, which pauses while the call is between engines.

use std::time::Duration;

use axum::{body::Bytes, http::StatusCode};
use futures::Stream;
use inflight_protocol::{
    ServerEvent,
    resuming::{Frame, FrameKind},
};
use inflight_serving::ApiError;
use tokio::time::timeout;

use super::{
    Begun, Call,
    attempt::{Attempt, AttemptError},
    frames::{FramedReply, News, is_in_frames},
    journal::{Journal, NoRoom},
    reply::broke_off,
};
use crate::backend::RoutingRequest;

/// Some of a stream, for the client.
pub struct Events {
    bytes: Bytes,
    are_last: bool,
}

enum Output {
    Events(Events),
    /// The head of an unstreamed reply, whose body follows.
    Whole(Bytes),
}

impl Call {
    /// Follows the engine's frames until there is something for the client.
    pub(super) async fn attempt_resumable(&mut self, attempt: &Attempt) -> Result<Begun, AttemptError> {
        let journal = self.journal.as_ref().map_or(&[][..], Journal::bytes);
        let response = attempt.send(&self.request, Some(journal)).await?;
        if !is_in_frames(&response) {
            if self.journal.is_some() && !response.status().is_server_error() {
                return Err(AttemptError::NotResumed(response.status()));
            }
            return attempt.read_start(&self.request, response).await.map(Begun::Plain);
        }

        let (mut reply, opening_frame) = FramedReply::open(response, attempt.decision, &self.backend).await?;
        if let Some(cause) = self.hand_over_cause.take() {
            self.gateway.telemetry.record_hand_over(cause);
        }
        let begin = || Journal::new(reply.opening.fingerprints, self.request.body.len(), &self.gateway.journal_budget);
        self.journal.get_or_insert_with(begin);
        self.add_to_journal(&opening_frame);

        match self.next_output(&mut reply).await? {
            Output::Events(first) => Ok(Begun::Stream(Box::new(reply), first)),
            Output::Whole(head) => {
                let response = reply.into_whole(&head).ok_or(AttemptError::BrokenReply)?;
                attempt.read_start(&self.request, response).await.map(Begun::Plain)
            }
        }
    }

    /// The body of a stream that begins with `events`, from however many engines it takes.
    pub(super) fn into_stream(
        mut self,
        mut reply: Box<FramedReply>,
        mut events: Events,
    ) -> impl Stream<Item = Result<Bytes, ApiError>> {
        self.is_streaming = true;
        async_stream::try_stream! {
            loop {
                if self.journal.is_none() {
                    // It cannot be sent again.
                    self.request.body = Bytes::new();
                }
                yield events.bytes;
                if events.are_last {
                    break reply.finish().await;
                }
                let error = match self.next_output(&mut reply).await {
                    Ok(Output::Events(next)) => {
                        events = next;
                        continue;
                    }
                    Ok(Output::Whole(_)) => AttemptError::BrokenReply,
                    Err(error) => error,
                };

                let keep_alive = match reply.opening.keep_alive_seconds {
                    0 => Duration::MAX,
                    seconds => Duration::from_secs(seconds.into()),
                };
                self.record_failure(reply.decision.engine, &error)?;
                drop(reply);
                // Boxed, or every stream would keep room for it.
                let mut resuming = Box::pin(self.resume_stream());
                (reply, events) = loop {
                    match timeout(keep_alive, &mut resuming).await {
                        Ok(resumed) => break resumed?,
                        Err(_) => yield Bytes::from_static(ServerEvent::KEEP_ALIVE.as_bytes()),
                    }
                };
            }
        }
    }

    async fn resume_stream(&mut self) -> Result<(Box<FramedReply>, Events), ApiError> {
        match self.begin_reply().await? {
            Begun::Stream(reply, events) => Ok((reply, events)),
            Begun::Plain(_) => Err(broke_off()),
        }
    }

    async fn next_output(&mut self, reply: &mut FramedReply) -> Result<Output, AttemptError> {
        loop {
            let frame = match reply.next().await? {
                News::Frame(frame) => frame,
                News::EngineIsLeaving => {
                    // Boxed, as above.
                    Box::pin(self.hand_over_if_room(reply)).await;
                    continue;
                }
                // The engine's recovery is this stream's only chance.
                News::EngineIsLost if self.is_streaming && self.journal.is_none() => continue,
                News::EngineIsLost => {
                    reply.abandon(&self.gateway);
                    return Err(AttemptError::Lost);
                }
            };
            self.add_to_journal(&frame);
            let Frame { kind, data, .. } = frame;
            match kind {
                FrameKind::Part | FrameKind::Step if data.is_empty() => {}
                FrameKind::Part | FrameKind::Step => {
                    return Ok(Output::Events(Events { bytes: data, are_last: false }));
                }
                FrameKind::End => return Ok(Output::Events(Events { bytes: data, are_last: true })),
                FrameKind::Whole => return Ok(Output::Whole(data)),
                FrameKind::HandedOver => return Err(AttemptError::HandedOver),
                FrameKind::Failed => return Err(AttemptError::EngineFailed),
                FrameKind::Opening => return Err(AttemptError::BrokenReply),
            }
        }
    }

    fn add_to_journal(&mut self, frame: &Frame) {
        if let Some(journal) = &mut self.journal
            && let Err(NoRoom) = journal.add(frame)
        {
            self.journal = None;
            self.gateway.telemetry.record_dropped_journal();
        }
    }

    /// The slot on the next engine comes first, so that a reply with nowhere to go stays where it is.
    async fn hand_over_if_room(&mut self, reply: &mut FramedReply) {
        let Some(journal) = &self.journal else { return };
        // The next engine would refuse a key that has been removed since the call began.
        if self.next_slot.is_some() || !self.gateway.api_keys.admit(&self.request.head.headers) {
            return;
        }
        let routing = RoutingRequest { resumes: Some(journal.fingerprints), ..self.routing.clone() };
        let Some(slot) = self.backend.queue.try_assign(&routing) else { return };
        if reply.ask_to_hand_over(&self.gateway).await {
            self.next_slot = Some(slot);
        }
    }
}

pub(super) fn no_engine_has_the_model() -> ApiError {
    let message = "the engine was lost, and no other has the same model to go on with the reply";
    ApiError::status(StatusCode::BAD_GATEWAY, message)
}
