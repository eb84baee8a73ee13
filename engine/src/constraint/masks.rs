//! Runs one sequence's guide on a thread of its own.
//!
//! A mask takes some tens of microseconds, and is made while the model computes. But a user's grammar can make one take
//! a second, and llguidance cannot be interrupted. Then only that sequence waits.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use inflight_kernels::TokenMask;

use super::Guide;
use super::problem::for_users;

/// What may come next.
pub struct Next {
    pub allowed: TokenMask,
    /// The grammar is at its end, and only an end token is allowed.
    pub is_end: bool,
}

pub struct Masks {
    /// Until the first is asked for, so that a sequence that only waits has no thread.
    unstarted: Option<Box<dyn FnOnce() + Send>>,
    tokens: Sender<u32>,
    masks: Receiver<anyhow::Result<Next>>,
    is_late: bool,
}

impl Masks {
    pub fn new(mut guide: Guide) -> Self {
        let ((tokens, taken), (made, masks)) = (channel(), channel());
        let work = move || {
            let first = [None].into_iter();
            for token in first.chain(taken.into_iter().map(Some)) {
                let advanced = token.map_or(Ok(()), |token| guide.advance(token));
                // The receiver goes when the sequence ends, and the tokens end with it.
                let _ = made.send(advanced.and_then(|()| guide.next()));
            }
        };
        Self { unstarted: Some(Box::new(work)), tokens, masks, is_late: false }
    }

    pub fn start(&mut self) {
        if let Some(work) = self.unstarted.take() {
            // If there is no thread to be had, the work is dropped, which `next` reports.
            let _ = std::thread::Builder::new().name("masks".into()).spawn(work);
        }
    }

    /// `None` if it is not ready by `deadline`. One that has missed a deadline is not waited for again.
    pub fn next(&mut self, deadline: Instant) -> Option<Result<Next, String>> {
        let patience = if self.is_late { Duration::ZERO } else { deadline.saturating_duration_since(Instant::now()) };
        let next = match self.masks.recv_timeout(patience) {
            Ok(next) => Some(next.map_err(|cause| for_users(&cause.to_string()))),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err("there is no thread to follow it".into())),
        };
        self.is_late = next.is_none();
        next
    }

    pub fn advance(&self, token: u32) {
        let _ = self.tokens.send(token);
    }
}
