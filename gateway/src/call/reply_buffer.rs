//! The part of a reply that the engine has sent and the client has not taken yet.

use std::{collections::VecDeque, sync::Arc};

use axum::body::Bytes;

use crate::memory::{MemoryUse, Reservation};

/// About 60,000 tokens of a stream.
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_TOTAL_BYTES: usize = 128 << 20;
/// A reply may always have this much, so that slow readers cannot stop the replies of others.
const GUARANTEED_BYTES: usize = 16 << 10;
/// Small chunks are joined up to this size, so that a token does not cost an allocation and a write of its own.
const JOINED_CHUNK_BYTES: usize = 16 << 10;

pub struct ReplyBuffer {
    chunks: VecDeque<Vec<u8>>,
    /// The chunks' capacities.
    allocated: Reservation,
}

impl ReplyBuffer {
    pub fn new(memory: &Arc<MemoryUse>) -> Self {
        Self { chunks: VecDeque::new(), allocated: Reservation::empty(memory) }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// Whether to read another chunk. So a limit is passed by at most one.
    pub fn has_room(&self) -> bool {
        if self.allocated.num_bytes() < GUARANTEED_BYTES {
            return true;
        }
        self.allocated.num_bytes() < MAX_REPLY_BYTES && self.allocated.memory().counted_bytes() < MAX_TOTAL_BYTES
    }

    pub fn first_chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&[], Vec::as_slice)
    }

    pub fn push(&mut self, chunk: Vec<u8>) {
        if chunk.is_empty() {
            return;
        }
        let added_bytes = match self.chunks.back_mut() {
            Some(last) if last.len() + chunk.len() <= JOINED_CHUNK_BYTES => {
                let capacity_before = last.capacity();
                last.extend_from_slice(&chunk);
                last.capacity() - capacity_before
            }
            _ => {
                let capacity = chunk.capacity();
                self.chunks.push_back(chunk);
                capacity
            }
        };
        self.allocated.resize(self.allocated.num_bytes() + added_bytes);
    }

    pub fn pop(&mut self) -> Option<Bytes> {
        let chunk = self.chunks.pop_front()?;
        self.allocated.resize(self.allocated.num_bytes() - chunk.capacity());
        Some(chunk.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the buffer, and how many mebibytes it took.
    fn fill(budget: &Arc<MemoryUse>) -> (ReplyBuffer, usize) {
        let mut buffer = ReplyBuffer::new(budget);
        let mut mebibytes = 0;
        while buffer.has_room() {
            buffer.push(vec![0; 1 << 20]);
            mebibytes += 1;
        }
        (buffer, mebibytes)
    }

    #[test]
    fn each_reply_and_all_together_are_bounded_yet_a_new_one_still_moves() {
        let budget = Arc::<MemoryUse>::default();
        let (buffers, mebibytes): (Vec<_>, Vec<_>) = (0..10).map(|_| fill(&budget)).unzip();
        assert_eq!(mebibytes, [16, 16, 16, 16, 16, 16, 16, 16, 1, 1]);
        drop(buffers);
        assert_eq!(fill(&budget).1, 16);
    }

    #[test]
    fn chunks_leave_in_order_and_give_their_room_back() {
        let budget = Arc::<MemoryUse>::default();
        let mut buffer = ReplyBuffer::new(&budget);
        let chunks: Vec<_> = (0..10_000).map(|number| format!("data: {number}\n\n").into_bytes()).collect();
        for chunk in &chunks {
            buffer.push(chunk.clone());
        }
        let popped: Vec<_> = std::iter::from_fn(|| buffer.pop()).collect();
        assert_eq!(popped.concat(), chunks.concat());
        assert_eq!(budget.counted_bytes(), 0);
    }
}
