//! A request's body on its way to an engine.
//!
//! hyper sends all that it has been given, even for a request that is then cancelled. Given a whole body, it would keep
//! it for as long as a stalled engine does not read, outside the gateway's budget. So it gets a piece at a time.

use std::{collections::VecDeque, convert::Infallible, iter, sync::Arc};

use axum::body::{Body, Bytes};
use futures::stream;
use parking_lot::Mutex;

const PIECE_BYTES: usize = 64 << 10;

/// Dropping it frees what has not been sent. hyper then finds the body short, and closes the connection.
pub struct Upload {
    unsent: Arc<Mutex<VecDeque<Bytes>>>,
}

impl Upload {
    pub fn new(parts: Vec<Bytes>) -> Self {
        Self { unsent: Arc::new(Mutex::new(parts.into())) }
    }

    pub fn body(&self) -> Body {
        let unsent = Arc::downgrade(&self.unsent);
        let pieces = iter::from_fn(move || take_piece(&mut unsent.upgrade()?.lock()));
        Body::from_stream(stream::iter(pieces.map(Ok::<_, Infallible>)))
    }
}

/// It is a copy, since a slice would keep the whole body's memory.
fn take_piece(unsent: &mut VecDeque<Bytes>) -> Option<Bytes> {
    let unsent_bytes: usize = unsent.iter().map(Bytes::len).sum();
    let mut piece = Vec::with_capacity(unsent_bytes.min(PIECE_BYTES));
    while piece.len() < PIECE_BYTES
        && let Some(part) = unsent.front_mut()
    {
        piece.extend_from_slice(&part.split_to(part.len().min(PIECE_BYTES - piece.len())));
        if part.is_empty() {
            unsent.pop_front();
        }
    }
    (!piece.is_empty()).then(|| piece.into())
}
