//! A reply's journal, which the gateway keeps for the next engine and never reads.

use std::sync::Arc;

use inflight_protocol::resuming::{Fingerprints, Frame, FrameKind};
use inflight_serving::MAX_BODY_BYTES;

use crate::memory::{MemoryUse, Reservation};

/// For journals and their requests' bodies together. A body is otherwise freed when its reply begins, so this leaves
/// half of the bodies' budget to calls that wait.
const MAX_TOTAL_BYTES: usize = 256 << 20;
/// Larger ones leave a quarter of that to these, so that a few requests cannot take resuming from all the others.
const SMALL_BYTES: usize = 256 << 10;

pub struct Journal {
    pub fingerprints: Fingerprints,
    pub has_tokens: bool,
    bytes: Vec<u8>,
    /// Its length after the last frame that was no part.
    whole_length: usize,
    /// The client has been sent data of a part since, so no other engine can go on from here.
    pub is_partly_sent: bool,
    body_bytes: usize,
    /// For the body too.
    reserved: Reservation,
}

/// The journal cannot be kept.
pub struct NoRoom;

impl Journal {
    pub fn new(fingerprints: Fingerprints, body_bytes: usize, memory: &Arc<MemoryUse>) -> Self {
        Self {
            fingerprints,
            has_tokens: false,
            bytes: Vec::new(),
            whole_length: 0,
            is_partly_sent: false,
            body_bytes,
            reserved: Reservation::empty(memory),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn add(&mut self, frame: &Frame) -> Result<(), NoRoom> {
        self.reserve(frame.journal.len())?;
        self.bytes.extend_from_slice(&frame.journal);
        self.is_partly_sent = frame.kind == FrameKind::Part && !frame.data.is_empty();
        if frame.kind != FrameKind::Part {
            self.whole_length = self.bytes.len();
        }
        self.has_tokens |= frame.is_token();
        Ok(())
    }

    /// Makes sure that this many more bytes can be added.
    pub fn reserve(&mut self, num_bytes: usize) -> Result<(), NoRoom> {
        let length = self.bytes.len() + num_bytes;
        // It goes to the next engine as part of the body.
        if self.body_bytes + length > MAX_BODY_BYTES {
            return Err(NoRoom);
        }
        if self.body_bytes + length <= self.reserved.num_bytes() {
            return Ok(());
        }
        let capacity = length.max(2 * self.bytes.len());
        let own_bytes = self.body_bytes + capacity;
        let limit = if own_bytes <= SMALL_BYTES { MAX_TOTAL_BYTES } else { MAX_TOTAL_BYTES / 4 * 3 };
        if !self.reserved.try_resize(own_bytes, limit) {
            return Err(NoRoom);
        }
        self.bytes.reserve_exact(capacity - self.bytes.len());
        Ok(())
    }

    /// Forgets the parts of a frame that never came whole.
    pub fn rewind(&mut self) {
        self.bytes.truncate(self.whole_length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn frame(kind: FrameKind, journal: &'static str, data: &'static str) -> Frame {
        Frame { kind, journal: journal.into(), data: data.into() }
    }

    fn opened(body_bytes: usize, budget: &Arc<MemoryUse>) -> Option<Journal> {
        let mut journal = Journal::new(Fingerprints { model: Default::default(), adapter: None }, body_bytes, budget);
        journal.add(&frame(FrameKind::Opening, "start", "{}")).ok().map(|()| journal)
    }

    #[test]
    fn a_reply_resumes_before_an_unfinished_frame_unless_the_client_has_some_of_it() {
        let after_part_with = |data| {
            let mut journal = opened(0, &Arc::<MemoryUse>::default()).unwrap();
            assert!(journal.add(&frame(FrameKind::Part, "half", data)).is_ok());
            journal.rewind();
            (journal.bytes().to_vec(), journal.is_partly_sent)
        };
        assert_eq!(after_part_with(""), (b"start".into(), false));
        assert_eq!(after_part_with("data: {"), (b"start".into(), true));
    }

    #[test]
    fn each_journal_and_all_together_are_bounded_with_their_bodies() {
        let budget = Arc::<MemoryUse>::default();
        assert!(opened(16 * MIB - 5, &budget).is_some());
        assert!(opened(16 * MIB - 4, &budget).is_none());
        let journals = Vec::from_iter(std::iter::from_fn(|| opened(10 * MIB, &budget)));
        let small_ones = Vec::from_iter(std::iter::from_fn(|| opened(MIB / 5, &budget)));
        assert_eq!((journals.len(), small_ones.len()), (19, 329));
        drop((journals, small_ones));
        assert_eq!(budget.counted_bytes(), 0);
    }
}
