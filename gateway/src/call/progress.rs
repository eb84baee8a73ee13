//! What the gateway has of a call's reply, for another engine to go on from.

use std::{mem, time::Instant};

use inflight_protocol::resuming::{Fingerprints, Frame};

use super::journal::{Journal, NoRoom};
use crate::telemetry::HandOverCause;

/// | From | When | To |
/// |---|---|---|
/// | Either other | An engine opens a reply in frames | `OnEngine` |
/// | `OnEngine` | The journal passes a limit | `Nothing` |
/// | `OnEngine` | The attempt fails | `BetweenEngines` if the journal is of use, or else `Nothing` |
/// | `BetweenEngines` | No engine will take the journal, and the call can start again | `Nothing` |
#[derive(Default)]
pub enum Progress {
    #[default]
    Nothing,
    OnEngine(Journal),
    BetweenEngines {
        journal: Journal,
        cause: HandOverCause,
        since: Instant,
    },
}

impl Progress {
    pub fn journal(&self) -> Option<&Journal> {
        match self {
            Self::Nothing => None,
            Self::OnEngine(journal) | Self::BetweenEngines { journal, .. } => Some(journal),
        }
    }

    pub fn is_between_engines(&self) -> bool {
        matches!(self, Self::BetweenEngines { .. })
    }

    /// What an engine must have to resume the reply. `None` if it cannot be resumed, or may as well start again.
    pub fn required_fingerprints(&self, is_streaming: bool) -> Option<Fingerprints> {
        let journal = self.journal().filter(|journal| !journal.is_partly_sent)?;
        (is_streaming || journal.has_tokens).then_some(journal.fingerprints)
    }

    /// Returns why the reply left its last engine, if this one resumes it.
    pub fn open(&mut self, new_journal: impl FnOnce() -> Journal) -> Option<HandOverCause> {
        match mem::take(self) {
            Self::BetweenEngines { journal, cause, .. } => {
                *self = Self::OnEngine(journal);
                Some(cause)
            }
            Self::Nothing | Self::OnEngine(_) => {
                *self = Self::OnEngine(new_journal());
                None
            }
        }
    }

    pub fn add(&mut self, frame: &Frame) -> Result<(), NoRoom> {
        let Self::OnEngine(journal) = self else { return Ok(()) };
        journal.add(frame).inspect_err(|_| *self = Self::Nothing)
    }

    /// Returns whether this began a hand-over. One that is under way keeps its first cause.
    pub fn leave_engine(&mut self, cause: HandOverCause, is_streaming: bool) -> bool {
        if self.is_between_engines() {
            return false;
        }
        let is_of_use = self.required_fingerprints(is_streaming).is_some();
        if let Self::OnEngine(mut journal) = mem::take(self)
            && is_of_use
        {
            journal.rewind();
            *self = Self::BetweenEngines { journal, cause, since: Instant::now() };
        }
        is_of_use
    }
}
