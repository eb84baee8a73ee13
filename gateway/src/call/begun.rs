//! A reply that has come far enough for the client to be sent it.

use axum::body::Bytes;

use super::{frames::FramedReply, reply::Reply};

pub enum Begun {
    /// It stays with its engine from here on.
    Plain(Reply),
    /// A stream that can change engine, and its first events.
    Stream(Box<FramedReply>, Events),
}

/// Some of a stream, for the client.
pub struct Events {
    pub bytes: Bytes,
    pub next: Following,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Following {
    /// The bytes may end within an event.
    RestOfEvent,
    MoreEvents,
    Nothing,
}
