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
pub struct NextMask {
    pub allowed: TokenMask,
    /// The grammar is at its end, and only an end token is allowed.
    pub is_end: bool,
}

pub enum MaskStatus {
    Ready(TokenMask),
    Late,
    Failed(String),
}

enum MaskMessage {
    /// The mask after this many tokens.
    Mask { position: usize, mask: NextMask },
    /// No later position has a mask either.
    Failed(String),
}

pub struct Masks {
    /// Until the sequence runs, so that one which only waits has no thread.
    unstarted: Option<Box<dyn FnOnce() + Send>>,
    tokens: Sender<u32>,
    masks: Receiver<MaskMessage>,
    num_tokens: usize,
    /// The mask after those tokens, once it has come. A pick that fails is made again.
    current: Option<TokenMask>,
    is_late: bool,
    is_at_end: bool,
}

impl Masks {
    pub fn new(guide: Guide) -> Self {
        let (token_sender, token_receiver) = channel();
        let (mask_sender, mask_receiver) = channel();
        Self {
            unstarted: Some(Box::new(move || make_masks(guide, &token_receiver, &mask_sender))),
            tokens: token_sender,
            masks: mask_receiver,
            num_tokens: 0,
            current: None,
            is_late: false,
            is_at_end: false,
        }
    }

    pub fn start(&mut self) {
        if let Some(work) = self.unstarted.take() {
            // If there is no thread to be had, the work is dropped, which `next` reports.
            let _ = std::thread::Builder::new().name("masks".into()).spawn(work);
        }
    }

    /// The mask after all the tokens so far. One that has missed a deadline is not waited for again.
    pub fn next(&mut self, deadline: Instant) -> MaskStatus {
        loop {
            if let Some(mask) = &self.current {
                return MaskStatus::Ready(mask.clone());
            }
            let timeout =
                if self.is_late { Duration::ZERO } else { deadline.saturating_duration_since(Instant::now()) };
            match self.masks.recv_timeout(timeout) {
                Ok(MaskMessage::Mask { position, .. }) if position < self.num_tokens => {}
                Ok(MaskMessage::Mask { mask: NextMask { allowed, is_end }, .. }) => {
                    self.is_late = false;
                    self.is_at_end = is_end;
                    self.current = Some(allowed);
                }
                Ok(MaskMessage::Failed(cause)) => return MaskStatus::Failed(cause),
                Err(RecvTimeoutError::Timeout) => {
                    self.is_late = true;
                    return MaskStatus::Late;
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return MaskStatus::Failed("there is no thread to follow it".into());
                }
            }
        }
    }

    /// Whether the mask that `next` gave allows only an end token.
    pub fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// Stands in for a mask that another engine was given.
    pub fn set_at_end(&mut self) {
        self.is_at_end = true;
    }

    pub fn advance(&mut self, token: u32) {
        self.num_tokens += 1;
        self.current = None;
        let _ = self.tokens.send(token);
    }
}

/// Sends a mask whenever it has taken in every token that was sent. It ends with its sequence, or at a failure.
fn make_masks(mut guide: Guide, tokens: &Receiver<u32>, masks: &Sender<MaskMessage>) {
    let mut num_tokens = 0;
    let mut new_tokens: Vec<u32> = tokens.try_iter().collect();
    loop {
        num_tokens += new_tokens.len();
        let advanced = new_tokens.into_iter().try_for_each(|token| guide.advance(token));
        match advanced.and_then(|()| guide.next()) {
            Ok(mask) => _ = masks.send(MaskMessage::Mask { position: num_tokens, mask }),
            Err(cause) => {
                let _ = masks.send(MaskMessage::Failed(for_users(&cause.to_string())));
                return;
            }
        }
        let Ok(token) = tokens.recv() else { return };
        new_tokens = std::iter::once(token).chain(tokens.try_iter()).collect();
    }
}
