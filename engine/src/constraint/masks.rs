//! Runs one sequence's guide on a thread of its own.
//!
//! A mask takes some tens of microseconds, and is made while the model computes. But a user's grammar can make one take
//! a second, and llguidance cannot be interrupted. Then only that sequence waits.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use inflight_kernels::TokenMask;

use super::Guide;
use super::problem::for_users;

/// After masks for a draft were late, a sequence has no draft for this many tokens.
const TOKENS_WITHOUT_DRAFT: usize = 32;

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

enum GuideMessage {
    Advance(u32),
    LookAhead(Vec<u32>),
}

enum MaskMessage {
    /// The mask after this many tokens.
    Mask { position: usize, mask: NextMask },
    /// The masks after each token of a draft that follows this many.
    AfterDraft { position: usize, masks: Vec<TokenMask> },
    /// No later position has a mask either.
    Failed(String),
}

pub struct Masks {
    /// Until the sequence runs, so that one which only waits has no thread.
    unstarted: Option<Box<dyn FnOnce() + Send>>,
    guide: Sender<GuideMessage>,
    masks: Receiver<MaskMessage>,
    num_tokens: usize,
    /// The mask after those tokens, once it has come. A pick that fails is made again.
    current: Option<TokenMask>,
    is_late: bool,
    next_draft_at: usize,
    is_at_end: bool,
}

impl Masks {
    pub fn new(guide: Guide) -> Self {
        let (guide_sender, guide_receiver) = channel();
        let (mask_sender, mask_receiver) = channel();
        Self {
            unstarted: Some(Box::new(move || {
                if let Err(cause) = make_masks(guide, &guide_receiver, &mask_sender) {
                    let _ = mask_sender.send(MaskMessage::Failed(for_users(&cause.to_string())));
                }
            })),
            guide: guide_sender,
            masks: mask_receiver,
            num_tokens: 0,
            current: None,
            is_late: false,
            next_draft_at: 0,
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
                Ok(MaskMessage::AfterDraft { .. }) => {}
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

    pub fn can_look_ahead(&self) -> bool {
        !self.is_late && self.num_tokens >= self.next_draft_at
    }

    pub fn look_ahead(&self, draft: &[u32]) {
        let _ = self.guide.send(GuideMessage::LookAhead(draft.to_vec()));
    }

    /// What `look_ahead` asked for, once `next` has given its mask. There are none if they are late.
    pub fn after_draft(&mut self, deadline: Instant) -> Vec<TokenMask> {
        match self.masks.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(MaskMessage::AfterDraft { position, masks }) if position == self.num_tokens => masks,
            // The thread sends nothing else until it gets another token.
            _ => {
                self.next_draft_at = self.num_tokens + TOKENS_WITHOUT_DRAFT;
                Vec::new()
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
        let _ = self.guide.send(GuideMessage::Advance(token));
    }
}

/// Sends a mask whenever it has taken in every token that was sent. It ends with its sequence, or at a failure.
fn make_masks(mut guide: Guide, messages: &Receiver<GuideMessage>, masks: &Sender<MaskMessage>) -> Result<()> {
    let mut position = 0;
    let mut sent_position = None;
    let mut unread = Vec::from_iter(messages.try_iter());
    loop {
        let mut draft = None;
        for message in unread {
            match message {
                GuideMessage::Advance(token) => {
                    guide.advance(token)?;
                    position += 1;
                    draft = None;
                }
                GuideMessage::LookAhead(tokens) => draft = Some(tokens),
            }
        }
        if sent_position != Some(position) {
            let _ = masks.send(MaskMessage::Mask { position, mask: guide.next()? });
            sent_position = Some(position);
        }
        if let Some(draft) = draft {
            let _ = masks.send(MaskMessage::AfterDraft { position, masks: masks_after(guide.clone(), &draft) });
        }
        let Ok(message) = messages.recv() else { return Ok(()) };
        unread = std::iter::once(message).chain(messages.try_iter()).collect();
    }
}

/// It stops at a token that the grammar refuses, and before the grammar's end, which a step of its own must find.
fn masks_after(mut guide: Guide, draft: &[u32]) -> Vec<TokenMask> {
    let mut masks = Vec::new();
    for &token in draft {
        match guide.advance(token).and_then(|()| guide.next()) {
            Ok(NextMask { allowed, is_end: false }) => masks.push(allowed),
            _ => break,
        }
    }
    masks
}
