//! A count of the calls that are open, held or not: those of a backend, a port, a team or the whole gateway.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::sleep};

/// A reply that began before a drain had no `Connection: close`. Its client may send the next request on the same
/// connection at once, and closing now would lose that request.
const IDLE_GRACE_PERIOD: Duration = Duration::from_secs(1);

pub struct OpenCalls {
    reading: Mutex<OpenCallsReading>,
    call_ended: Notify,
}

#[derive(Clone, Copy)]
pub struct OpenCallsReading {
    pub count: usize,
    /// The integral of `count` over time, up to `taken_at`.
    pub seconds_total: f64,
    taken_at: Instant,
}

/// One call's share of the count. The call owns it, and then its relay, so every way out releases it once.
pub struct OpenCallGuard(Arc<OpenCalls>);

impl OpenCalls {
    pub fn new() -> Self {
        let reading = OpenCallsReading { count: 0, seconds_total: 0.0, taken_at: Instant::now() };
        Self { reading: Mutex::new(reading), call_ended: Notify::new() }
    }

    pub fn enter(self: &Arc<Self>) -> OpenCallGuard {
        self.lock_up_to_date().count += 1;
        OpenCallGuard(self.clone())
    }

    pub fn read(&self) -> OpenCallsReading {
        *self.lock_up_to_date()
    }

    pub fn count(&self) -> usize {
        self.reading.lock().count
    }

    /// Completes when no call is open, and none was a moment before.
    pub async fn wait_until_idle(&self) {
        loop {
            self.wait_until_zero().await;
            sleep(IDLE_GRACE_PERIOD).await;
            if self.count() == 0 {
                return;
            }
        }
    }

    async fn wait_until_zero(&self) {
        loop {
            // Made before the check, so that a call that ends in between is not missed.
            let call_ended = self.call_ended.notified();
            if self.count() == 0 {
                return;
            }
            call_ended.await;
        }
    }

    /// Brings the integral up to now, which must happen before each change of the count.
    fn lock_up_to_date(&self) -> MutexGuard<'_, OpenCallsReading> {
        let mut reading = self.reading.lock();
        let now = Instant::now();
        reading.seconds_total += reading.count as f64 * (now - reading.taken_at).as_secs_f64();
        reading.taken_at = now;
        reading
    }
}

impl Drop for OpenCallGuard {
    fn drop(&mut self) {
        self.0.lock_up_to_date().count -= 1;
        self.0.call_ended.notify_waiters();
    }
}
