//! How a gateway takes a reply from one engine to another.
//!
//! Beside the reply, an engine writes a *journal*: the tokens so far, their times, and whatever it drew at random. The
//! gateway keeps the journal without reading it. To resume, it sends another engine the same request with the journal
//! after the body.
//!
//! Such a reply comes in [`Frame`]s, so that a token's entry and its events arrive together or not at all:
//!
//! ```text
//! Opening  Step...  End | Whole | HandedOver | Failed
//! ```

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use crate::Fingerprint;

/// Asks for frames, and says how many of the body's last bytes are a journal. It is 0 for a new reply.
pub const JOURNAL_BYTES_HEADER: &str = "x-inflight-journal-bytes";
/// Shows that a gateway has sent the request, and no client.
pub const KEY_HEADER: &str = "x-inflight-hand-over-key";
/// The variable that gives engines and gateways that key.
pub const KEY_VARIABLE: &str = "INFLIGHT_HAND_OVER_KEY";
/// Of a reply that is in frames.
pub const FRAMES_CONTENT_TYPE: &str = "application/vnd.inflight.frames";
/// A POST to this path, with `/TICKET` after it, makes an engine end that reply with [`FrameKind::HandedOver`].
/// A DELETE withdraws the ticket: the gateway could not resume the reply, so the engine must finish it.
pub const HAND_OVER_PATH: &str = "/inflight/hand_over";

/// A kind, and two lengths of four bytes each.
const HEADER_BYTES: usize = 9;
/// For a frame's journal, and again for its data. More goes ahead of it in [`FrameKind::Part`]s.
const MAX_FIELD_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    /// The data is an [`Opening`].
    Opening = 1,
    /// The start of the next frame's journal or data. No reply can be resumed from within a frame.
    Part = 2,
    /// One token, or a keep-alive comment. The data is what a stream sends for it.
    Step = 3,
    /// The data is the last events of a stream.
    End = 4,
    /// The data is a [`WholeHead`]. All that follows is the body of an unstreamed reply, without frames.
    Whole = 5,
    /// The engine was asked to stop. Every token that it has made came before this.
    HandedOver = 6,
    /// The engine cannot go on, through no fault of the request.
    Failed = 7,
}

impl FrameKind {
    const ALL: [Self; 7] =
        [Self::Opening, Self::Part, Self::Step, Self::End, Self::Whole, Self::HandedOver, Self::Failed];

    /// One frame of this kind, after as many parts as it needs.
    pub fn encode(self, mut journal: &[u8], mut data: &[u8]) -> Vec<u8> {
        let mut frames = Vec::with_capacity(HEADER_BYTES + journal.len() + data.len());
        loop {
            let (journal_now, journal_later) = journal.split_at(journal.len().min(MAX_FIELD_BYTES));
            // All of the journal goes first. A gateway passes data on at once, and cannot resume within the frame after that.
            let data_room = if journal_later.is_empty() { MAX_FIELD_BYTES } else { 0 };
            let (data_now, data_later) = data.split_at(data.len().min(data_room));
            let is_last = journal_later.is_empty() && data_later.is_empty();
            frames.put_u8(if is_last { self } else { Self::Part } as u8);
            frames.put_u32(journal_now.len() as u32);
            frames.put_u32(data_now.len() as u32);
            frames.put_slice(journal_now);
            frames.put_slice(data_now);
            if is_last {
                return frames;
            }
            journal = journal_later;
            data = data_later;
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Frame {
    pub kind: FrameKind,
    /// What it adds to the journal.
    pub journal: Bytes,
    pub data: Bytes,
}

impl Frame {
    /// A step without an entry in the journal is a keep-alive comment.
    pub fn is_token(&self) -> bool {
        self.kind == FrameKind::Step && !self.journal.is_empty()
    }

    /// Takes the first frame out of `unread`, if all of it is there.
    pub fn decode(unread: &mut BytesMut) -> io::Result<Option<Self>> {
        let Some(mut header) = unread.get(..HEADER_BYTES) else { return Ok(None) };
        let kind = header.get_u8();
        let journal_bytes = header.get_u32() as usize;
        let data_bytes = header.get_u32() as usize;
        let Some(kind) = FrameKind::ALL.into_iter().find(|&known| known as u8 == kind) else {
            return Err(io::Error::other("a frame is of no known kind"));
        };
        if journal_bytes.max(data_bytes) > MAX_FIELD_BYTES {
            return Err(io::Error::other("a frame is too long"));
        }
        if unread.len() < HEADER_BYTES + journal_bytes + data_bytes {
            return Ok(None);
        }
        unread.advance(HEADER_BYTES);
        let journal = unread.split_to(journal_bytes).freeze();
        Ok(Some(Self { kind, journal, data: unread.split_to(data_bytes).freeze() }))
    }
}

/// What an engine says of a reply before its first token.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Opening {
    /// Names the reply under [`HAND_OVER_PATH`]. It is random, so that only its gateway can stop it.
    pub ticket: u128,
    pub fingerprints: Fingerprints,
    /// The engine's `--sse-keep-alive-interval`, which the gateway keeps to while the reply has no engine.
    pub keep_alive_seconds: u32,
    /// As in the reply's `usage`, which a stream need not have.
    #[serde(default)]
    pub prompt_tokens: u64,
}

/// What an engine must have to go on with a reply.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprints {
    pub model: Fingerprint,
    pub adapter: Option<Fingerprint>,
}

/// The status of an unstreamed reply, and the headers that are known only at its end.
#[derive(Serialize, Deserialize)]
pub struct WholeHead {
    pub status: u16,
    pub headers: Vec<(String, String)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_only_once_its_last_byte_has_come() {
        let bytes = FrameKind::Step.encode(b"ab", b"xyz");
        assert_eq!(bytes, b"\x03\0\0\0\x02\0\0\0\x03abxyz");
        let mut unread = BytesMut::new();
        for &byte in &bytes {
            assert_eq!(Frame::decode(&mut unread).unwrap(), None);
            unread.put_u8(byte);
        }
        let frame = Frame { kind: FrameKind::Step, journal: "ab".into(), data: "xyz".into() };
        assert_eq!(Frame::decode(&mut unread).unwrap(), Some(frame));
        assert!(unread.is_empty());
    }

    #[test]
    fn a_long_frame_comes_in_parts_with_its_journal_first() {
        let mut unread = BytesMut::from(&FrameKind::End.encode(&[1; 300 << 10], &[2; 600 << 10])[..]);
        let frames = std::iter::from_fn(|| Frame::decode(&mut unread).unwrap());
        let kibibytes = Vec::from_iter(frames.map(|it| (it.kind, it.journal.len() >> 10, it.data.len() >> 10)));
        let part = FrameKind::Part;
        assert_eq!(kibibytes, [(part, 256, 0), (part, 44, 256), (part, 0, 256), (FrameKind::End, 0, 88)]);
    }

    #[test]
    fn what_is_no_frame_is_refused_by_its_first_bytes() {
        for bytes in [&b"data: {\"id\""[..], b"\x03\0\0\0\0\xff\0\0\0"] {
            assert!(Frame::decode(&mut bytes.into()).is_err());
        }
    }
}
