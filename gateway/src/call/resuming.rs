//! The attempts of a call whose reply can change engine.
//!
//! ```text
//!                  +-> journal (kept here) --------------------------+
//! engine -> frame -+                                                 v
//!                  +-> events -> relay       it breaks, is lost or leaves: the next attempt has the journal
//! ```
//!
//! The relay sees one body, which pauses while the call is between engines.

use std::{pin::pin, sync::Once, time::Duration};

use axum::body::Bytes;
use futures::Stream;
use inflight_protocol::{
    REQUEST_ID_HEADER, ServerEvent,
    resuming::{Frame, FrameKind, Opening},
};
use inflight_serving::ApiError;
use tokio::time::timeout;
use tracing::warn;

use super::{
    Call,
    attempt::{Attempt, AttemptError},
    begun::{Begun, Events, Following},
    frames::{FramedReply, ReadOutcome, is_in_frames},
    journal::{Journal, NoRoom},
    reply::broke_off,
};

enum Output {
    Events(Events),
    /// The head of an unstreamed reply, whose body follows.
    Whole(Bytes),
}

impl Call {
    /// Follows the engine's frames until there is something for the client.
    pub(super) async fn attempt_resumable(&mut self, attempt: &Attempt) -> Result<Begun, AttemptError> {
        let journal = self.progress.journal().map_or(&[][..], Journal::bytes);
        let response = attempt.send(&self.request, Some(journal)).await?;
        if !is_in_frames(&response) {
            if self.progress.is_between_engines() && !response.status().is_server_error() {
                return Err(AttemptError::NotResumed(response.status()));
            }
            if response.status().is_success() {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| warn!("replies cannot be resumed: an engine does not take this --hand-over-key"));
            }
            return attempt.read_start(&self.request, response).await.map(Begun::Plain);
        }
        // An engine may have made one up for the reply's id. The next must return the same.
        if let Some(id) = response.headers().get(REQUEST_ID_HEADER) {
            self.request.head.headers.insert(REQUEST_ID_HEADER, id.clone());
        }

        let (mut reply, opening_frame) = FramedReply::open(response, attempt.decision, &self.backend).await?;
        let body_bytes = self.request.body_for_engine().iter().map(Bytes::len).sum();
        let new_journal = || Journal::new(reply.opening.fingerprints, body_bytes, &self.backend.memory.journals);
        if let Some(cause) = self.progress.open(new_journal) {
            self.backend.telemetry.record_hand_over(cause);
        }
        self.add_to_journal(&opening_frame, &reply);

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
        self.request.detach_head();
        let keep_alive = Duration::from_secs(reply.opening.keep_alive_seconds.into());
        async_stream::try_stream! {
            loop {
                if self.progress.journal().is_none() {
                    self.request.free_body();
                }
                yield events.bytes;
                if events.next == Following::Nothing {
                    break;
                }
                let mut next_events = pin!(self.next_events(&mut reply));
                if keep_alive.is_zero() || events.next == Following::RestOfEvent {
                    events = next_events.await?;
                    continue;
                }
                events = loop {
                    match timeout(keep_alive, &mut next_events).await {
                        Ok(outcome) => break outcome?,
                        Err(_) => yield Bytes::from_static(ServerEvent::KEEP_ALIVE.as_bytes()),
                    }
                };
            }
            reply.finish().await;
        }
    }

    /// Replaces `reply` with another engine's, if that is what it takes.
    async fn next_events(&mut self, reply: &mut Box<FramedReply>) -> Result<Events, ApiError> {
        let error = match self.next_output(reply).await {
            Ok(Output::Events(events)) => return Ok(events),
            Ok(Output::Whole(_)) => AttemptError::BrokenReply,
            Err(error) => error,
        };
        reply.close();
        self.prepare_next_attempt(reply.decision.engine, error)?;
        // The rare paths in this file are boxed, or every stream would keep room for them.
        let Begun::Stream(resumed, events) = Box::pin(self.begin_reply()).await? else { return Err(broke_off()) };
        *reply = resumed;
        Ok(events)
    }

    async fn next_output(&mut self, reply: &mut FramedReply) -> Result<Output, AttemptError> {
        loop {
            match reply.next().await? {
                ReadOutcome::Frame(frame) => {
                    self.add_to_journal(&frame, reply);
                    self.count_tokens(&frame, &reply.opening);
                    if let Some(output) = output_of(frame)? {
                        return Ok(output);
                    }
                }
                ReadOutcome::EngineIsLeaving => Box::pin(self.hand_over_if_room(reply)).await?,
                ReadOutcome::EngineIsLost => Box::pin(self.leave_unless_heard(reply)).await?,
            }
        }
    }

    /// A stream need not have a `usage`, and one that is cut short has none.
    fn count_tokens(&self, frame: &Frame, opening: &Opening) {
        if let Some(team) = &self.request.team
            && frame.is_token()
        {
            team.usage.prompt_tokens.raise_to(opening.prompt_tokens);
            team.usage.completion_tokens.add_one();
        }
    }

    fn add_to_journal(&mut self, frame: &Frame, reply: &FramedReply) {
        if let Err(NoRoom) = self.progress.add(frame) {
            self.backend.telemetry.record_dropped_journal();
            reply.withdraw_ticket(&self.gateway);
        }
    }
}

/// `None` if the frame has nothing for the client.
fn output_of(Frame { kind, data, .. }: Frame) -> Result<Option<Output>, AttemptError> {
    let next = match kind {
        FrameKind::Part | FrameKind::Step if data.is_empty() => return Ok(None),
        FrameKind::Part => Following::RestOfEvent,
        FrameKind::Step => Following::MoreEvents,
        FrameKind::End => Following::Nothing,
        FrameKind::Whole => return Ok(Some(Output::Whole(data))),
        FrameKind::HandedOver => return Err(AttemptError::HandedOver),
        FrameKind::Failed => return Err(AttemptError::EngineFailed),
        FrameKind::Opening => return Err(AttemptError::BrokenReply),
    };
    Ok(Some(Output::Events(Events { bytes: data, next })))
}
