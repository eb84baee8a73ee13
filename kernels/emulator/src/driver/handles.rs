//! The tables behind the driver's opaque pointers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::status::{Outcome, Status};
use crate::lock::lock;

pub type Handle = usize;

/// Starts above the small numbers that name the default streams.
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(0x1000);

pub struct Handles<T> {
    kind: &'static str,
    live: Mutex<BTreeMap<Handle, T>>,
}

impl<T> Handles<T> {
    pub const fn new(kind: &'static str) -> Self {
        Self { kind, live: Mutex::new(BTreeMap::new()) }
    }

    pub fn all(&self) -> MutexGuard<'_, BTreeMap<Handle, T>> {
        lock(&self.live)
    }

    pub fn insert(&self, value: T) -> Handle {
        let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
        self.all().insert(handle, value);
        handle
    }

    pub fn with<R>(&self, handle: Handle, action: impl FnOnce(&mut T) -> Outcome<R>) -> Outcome<R> {
        action(self.all().get_mut(&handle).ok_or_else(|| self.unknown(handle))?)
    }

    pub fn remove(&self, handle: Handle) -> Outcome<T> {
        self.all().remove(&handle).ok_or_else(|| self.unknown(handle))
    }

    fn unknown(&self, handle: Handle) -> Status {
        Status::InvalidHandle.because(format!("{handle:#x} is not a live {}", self.kind))
    }
}
