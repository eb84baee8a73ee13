//! Passes a reply on. It is read at the engine's speed and sent at the client's, so that a slow reader is no load.
//!
//! ```text
//! engine -> task: read -> buffer -> send -> channel of one chunk -> the response's body -> client
//! ```

use std::{convert::Infallible, iter, pin::pin, sync::Arc};

use axum::{
    body::{Body, Bytes},
    response::Response,
};
use futures::{StreamExt, stream};
use inflight_serving::ApiError;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tracing::warn;

use super::reply::{Reply, ReplyBody};
use crate::{
    Gateway,
    backend::{Backend, OpenCallGuard, Slot},
    telemetry::FailureReason,
};

/// A call's share of the load, which ends when the engine has sent its last byte. Other requests have none.
#[derive(Default)]
pub struct LoadShare {
    pub slot: SharedSlot,
    pub open: OpenCounts,
}

/// Each count that a call is in. It leaves them when the last clone is dropped.
#[derive(Clone, Default)]
pub struct OpenCounts(Vec<Arc<OpenCallGuard>>);

impl OpenCounts {
    pub fn add(&mut self, guard: OpenCallGuard) {
        self.0.push(Arc::new(guard));
    }
}

/// The slot on the call's current engine. The call replaces it when it changes engine, and the relay gives it up.
#[derive(Clone, Default)]
pub struct SharedSlot(Arc<Mutex<Option<Slot>>>);

impl SharedSlot {
    pub fn set(&self, slot: Slot) {
        *self.0.lock() = Some(slot);
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_none()
    }

    pub fn take(&self) -> Option<Slot> {
        self.0.lock().take()
    }
}

/// Its items are boxed, because a channel keeps room for 64 of them whatever its capacity.
type ClientSender = mpsc::Sender<Box<Result<Bytes, Interruption>>>;

#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error("the client hung up")]
    ClientGone,
    #[error("{}", .0.message)]
    ReplyFailed(ApiError),
    #[error("the gateway shut down before the reply was complete")]
    DrainTimedOut,
}

pub fn relay(reply: Reply, share: LoadShare, gateway: &Arc<Gateway>, backend: &Arc<Backend>) -> Response {
    let Reply { status, headers, mut body } = reply;
    let client_body = if body.is_complete() {
        drop(share);
        let chunks = iter::from_fn(move || body.buffer.pop());
        Body::from_stream(stream::iter(chunks.map(Ok::<_, Infallible>)))
    } else {
        // It takes a task, since hyper does not poll a body while its client is not reading.
        let (client, mut chunks) = mpsc::channel(1);
        tokio::spawn(forward(body, share, client, gateway.clone(), backend.clone()));
        Body::from_stream(stream::poll_fn(move |context| chunks.poll_recv(context)).map(|chunk| *chunk))
    };
    let mut response = Response::new(client_body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}

async fn forward(
    mut body: ReplyBody,
    share: LoadShare,
    client: ClientSender,
    gateway: Arc<Gateway>,
    backend: Arc<Backend>,
) {
    let outcome = read_to_end(&mut body, &share.slot, &client, &gateway).await;
    body.stop_reading();
    drop(share.slot);
    drop(share.open);

    let last_chunk = match outcome {
        Ok(()) => None,
        Err(Interruption::ClientGone) => return,
        Err(interruption) => {
            backend.telemetry.record_failure(FailureReason::StreamBroken);
            warn!("a reply was cut short: {interruption}");
            Some(chunk_for(interruption, &mut body))
        }
    };
    for chunk in iter::from_fn(|| body.buffer.pop()).map(Ok).chain(last_chunk) {
        if client.send(Box::new(chunk)).await.is_err() {
            return;
        }
    }
}

/// Meanwhile it sends the client as much as that will take.
async fn read_to_end(
    body: &mut ReplyBody,
    slot: &SharedSlot,
    client: &ClientSender,
    gateway: &Gateway,
) -> Result<(), Interruption> {
    let mut drain_timed_out = pin!(gateway.drain.timed_out.cancelled());
    while !body.is_complete() {
        let has_room = body.buffer.has_room();
        let waits_for_client = !has_room && client.capacity() == 0;
        // The rest may lie in the sockets while the engine is idle. Only its `/load` can tell.
        if waits_for_client && let Some(slot) = slot.take() {
            slot.count_by_engine_load();
        }
        tokio::select! {
            biased;
            Ok(permit) = client.reserve(), if !body.buffer.is_empty() => {
                if let Some(chunk) = body.buffer.pop() {
                    permit.send(Box::new(Ok(chunk)));
                }
            }
            () = client.closed() => return Err(Interruption::ClientGone),
            read = body.read_chunk(), if has_room => read.map_err(Interruption::ReplyFailed)?,
            () = &mut drain_timed_out => return Err(Interruption::DrainTimedOut),
        }
    }
    Ok(())
}

/// A stream ends with an error event. For any other body hyper closes the connection, so that it does not look whole.
fn chunk_for(interruption: Interruption, body: &mut ReplyBody) -> Result<Bytes, Interruption> {
    let Some(events) = body.events.take() else { return Err(interruption) };
    let error = match interruption {
        Interruption::ReplyFailed(error) => error,
        Interruption::DrainTimedOut | Interruption::ClientGone => ApiError::unavailable(interruption.to_string()),
    };
    Ok(events.finish_with_error(&error.into_detail()).into())
}
