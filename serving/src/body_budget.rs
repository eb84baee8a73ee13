//! Reads request bodies, within a limit on the memory that they take together.
//!
//! Three rules keep some clients from taking the room of the rest:
//!
//! - Callers without a key have a small pool of their own.
//! - Large bodies leave an eighth of a pool to small ones.
//! - When a pool is full, its slow uploads are dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{ApiError, MAX_BODY_BYTES};

const ANONYMOUS_POOL_BYTES: usize = 2 * MAX_BODY_BYTES;
const SMALL_BODY_BYTES: usize = 256 << 10;
/// An upload that has taken longer than this is slow.
const SLOW_UPLOAD: Duration = Duration::from_secs(2);
/// For slow uploads to give back their room.
const EVICTION_TIME: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Caller {
    /// It has the API key, or the server has none.
    Authorized,
    Anonymous,
}

pub struct BodyBudget {
    authorized: Arc<Pool>,
    anonymous: Arc<Pool>,
    closing: CancellationToken,
}

struct Pool {
    capacity: usize,
    used: AtomicUsize,
    full: Notify,
}

impl BodyBudget {
    /// `capacity` is the bytes that authorized callers share.
    pub fn new(capacity: usize) -> Self {
        let pool = |capacity| Arc::new(Pool { capacity, used: AtomicUsize::new(0), full: Notify::new() });
        Self { authorized: pool(capacity), anonymous: pool(ANONYMOUS_POOL_BYTES), closing: CancellationToken::new() }
    }

    /// The bytes count against the budget until their last clone is dropped.
    pub async fn read(&self, body: Body, caller: Caller, time_limit: Duration) -> Result<Bytes, ApiError> {
        let pool = match caller {
            Caller::Authorized => &self.authorized,
            Caller::Anonymous => &self.anonymous,
        };
        tokio::select! {
            biased;
            outcome = read_within(pool, body) => outcome,
            error = self.wait_for_eviction(pool) => Err(error),
            () = sleep(time_limit) => {
                let message = format!("the body did not arrive in {time_limit:?}");
                Err(ApiError::status(StatusCode::REQUEST_TIMEOUT, message).because("the body did not arrive in time"))
            }
        }
    }

    /// Drops slow uploads from now on, so that none delays the exit.
    pub fn close(&self) {
        self.closing.cancel();
    }

    async fn wait_for_eviction(&self, pool: &Pool) -> ApiError {
        sleep(SLOW_UPLOAD).await;
        tokio::select! {
            () = pool.full.notified() => ApiError::unavailable("the body came slowly, and others needed its room"),
            () = self.closing.cancelled() => ApiError::unavailable("the body came slowly, and this server is shutting down"),
        }
    }
}

/// Reserves bytes as they arrive, so that a client cannot use up the pool just by announcing a length.
async fn read_within(pool: &Arc<Pool>, mut body: Body) -> Result<Bytes, ApiError> {
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(ApiError::too_large());
    }
    let mut buffer = ReservedBuffer { pool: Arc::clone(pool), bytes: Vec::new() };
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| {
            ApiError::status(StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))
                .because("the body broke off, or is badly framed")
        })?;
        let Some(chunk) = frame.data_ref() else { continue };
        if buffer.bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(ApiError::too_large());
        }
        if !buffer.append(chunk).await {
            let message = format!("there is no room: this server holds {} MiB of request bodies", pool.capacity >> 20);
            return Err(ApiError::unavailable(message).because("the budget for request bodies is used up"));
        }
        // Tokio would read a whole body that has arrived, while streams and probes wait for the thread.
        if !body.is_end_stream() {
            yield_now().await;
        }
    }
    buffer.bytes.shrink_to_fit();
    Ok(Bytes::from_owner(buffer))
}

struct ReservedBuffer {
    pool: Arc<Pool>,
    bytes: Vec<u8>,
}

impl ReservedBuffer {
    /// False if there is no room, even without the slow uploads.
    async fn append(&mut self, chunk: &[u8]) -> bool {
        if self.try_append(chunk) {
            return true;
        }
        self.pool.full.notify_waiters();
        sleep(EVICTION_TIME).await;
        self.try_append(chunk)
    }

    fn try_append(&mut self, chunk: &[u8]) -> bool {
        let Pool { capacity, used, .. } = &*self.pool;
        let is_small = self.bytes.len() + chunk.len() <= SMALL_BODY_BYTES;
        let limit = if is_small { *capacity } else { capacity - capacity / 8 };
        let reserve = |used: usize| Some(used + chunk.len()).filter(|total| *total <= limit);
        if used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_err() {
            return false;
        }
        self.bytes.extend_from_slice(chunk);
        true
    }
}

impl AsRef<[u8]> for ReservedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for ReservedBuffer {
    fn drop(&mut self) {
        self.pool.used.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use tokio::task::JoinHandle;

    use super::*;

    const MIB: usize = 1 << 20;

    /// The bytes, or the error's status.
    async fn read(budget: &BodyBudget, body: Body, caller: Caller) -> Result<Bytes, u16> {
        budget.read(body, caller, Duration::from_secs(75)).await.map_err(|error| error.into_detail().code)
    }

    fn body(size: usize) -> Body {
        vec![0; size].into()
    }

    /// Sends `size` bytes, and then nothing.
    async fn stall(budget: &Arc<BodyBudget>, size: usize, caller: Caller) -> JoinHandle<Result<Bytes, u16>> {
        let chunks = stream::iter([Ok::<_, std::io::Error>(vec![0; size])]).chain(stream::pending());
        let budget = Arc::clone(budget);
        let upload = tokio::spawn(async move { read(&budget, Body::from_stream(chunks), caller).await });
        tokio::task::yield_now().await;
        upload
    }

    #[tokio::test]
    async fn large_bodies_leave_room_for_small_ones_and_give_theirs_back() {
        let budget = BodyBudget::new(8 * MIB);
        let held = read(&budget, body(7 * MIB), Caller::Authorized).await.unwrap();
        assert_eq!(read(&budget, body(MIB / 2), Caller::Authorized).await, Err(503));
        assert!(read(&budget, body(1000), Caller::Authorized).await.is_ok());
        drop(held);
        assert!(read(&budget, body(7 * MIB), Caller::Authorized).await.is_ok());
    }

    #[tokio::test]
    async fn callers_without_a_key_take_no_room_from_those_with_one() {
        let budget = Arc::new(BodyBudget::new(8 * MIB));
        let _stalled =
            [stall(&budget, 14 * MIB, Caller::Anonymous).await, stall(&budget, 14 * MIB, Caller::Anonymous).await];
        assert_eq!(read(&budget, body(MIB), Caller::Anonymous).await, Err(503));
        assert!(read(&budget, body(7 * MIB), Caller::Authorized).await.is_ok());
    }

    #[tokio::test]
    async fn a_slow_upload_goes_on_until_another_needs_its_room() {
        let budget = Arc::new(BodyBudget::new(8 * MIB));
        let stalled = stall(&budget, 6 * MIB, Caller::Authorized).await;
        sleep(SLOW_UPLOAD + Duration::from_millis(100)).await;
        assert!(!stalled.is_finished());
        assert!(read(&budget, body(6 * MIB), Caller::Authorized).await.is_ok());
        assert_eq!(stalled.await.unwrap(), Err(503));
    }

    #[tokio::test]
    async fn a_slow_upload_does_not_outlast_the_server() {
        let budget = Arc::new(BodyBudget::new(8 * MIB));
        let stalled = stall(&budget, 10, Caller::Anonymous).await;
        budget.close();
        assert_eq!(stalled.await.unwrap(), Err(503));
    }
}
