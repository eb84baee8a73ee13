//! Which side of a route gets a call.
//!
//! A conversation's hash puts the sides in an order, the same at every pod, in which each comes first as often as its
//! weight says. That is weighted rendezvous hashing. The call takes the first side that is in the best state.
//!
//! Where a conversation was answered is remembered too, so that it stays there when the weights change, or when the
//! side that it would have had comes back.

use inflight_protocol::shared_gateway::BackendState;
use parking_lot::Mutex;

use super::Side;
use crate::{
    backend::Placements,
    call::Conversation,
    prefix::{PrefixAffinity, PrefixHash, finalize_u64},
};

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Availability {
    Serving,
    Starting,
    Down,
    Suspended,
}

fn availability(side: &Side) -> Availability {
    match side.backend.settings().state {
        BackendState::Suspended => Availability::Suspended,
        _ if side.backend.has_usable_engine() => Availability::Serving,
        BackendState::Active => Availability::Starting,
        BackendState::Down => Availability::Down,
    }
}

/// One call's choice.
pub struct Split<'a> {
    /// Those that have not failed the call, in its order.
    sides: Vec<Side>,
    conversation: Option<Conversation>,
    placements: &'a Mutex<Placements>,
}

impl<'a> Split<'a> {
    /// `sides` must not be empty. A call that is no conversation is placed at random.
    pub fn new(sides: &[Side], conversation: Option<Conversation>, placements: &'a Mutex<Placements>) -> Self {
        let mut sides = sides.to_vec();
        if sides.len() == 1 {
            return Self { sides, conversation: None, placements };
        }
        let hash = conversation.map_or_else(rand::random, |conversation| conversation.hash);
        sides.sort_by(|one, other| score(hash, one).total_cmp(&score(hash, other)));
        // A first turn may look just like that of an earlier conversation, and must follow today's weights.
        if conversation.is_some_and(|conversation| conversation.has_reply) {
            let placements = placements.lock();
            sides.sort_by_key(|side| !placements.contains(&as_prefix(hash), side_id(side)));
        }
        Self { sides, conversation, placements }
    }

    /// The side that the call would get now.
    pub fn preferred(&self) -> Side {
        self.sides.iter().min_by_key(|side| availability(side)).unwrap_or(&self.sides[0]).clone()
    }

    /// The same, and a side that is passed over asks for an engine. Otherwise one that is at zero would never wake.
    pub fn choose(&self) -> Side {
        let chosen = self.preferred();
        let first = &self.sides[0].backend;
        if chosen.backend.name != first.name {
            first.ask_for_engine();
        }
        chosen
    }

    pub fn has_several_sides(&self) -> bool {
        self.sides.len() > 1
    }

    pub fn has_better_than(&self, chosen: &Side) -> bool {
        let of_chosen = availability(chosen);
        self.sides.iter().any(|side| availability(side) < of_chosen)
    }

    /// Leaves out a side that has failed the call. False, and it stays, unless another has an engine.
    pub fn give_up_on(&mut self, failed: &Side) -> bool {
        let is_other = |side: &Side| side.backend.name != failed.backend.name;
        let has_other = self.sides.iter().any(|side| is_other(side) && availability(side) == Availability::Serving);
        if has_other {
            self.sides.retain(is_other);
        }
        has_other
    }

    pub fn record_answer(&self, side: &Side) {
        if let Some(conversation) = self.conversation {
            self.placements.lock().record_own(&[as_prefix(conversation.hash)], side_id(side));
        }
    }
}

/// The lowest wins. It is drawn from an exponential distribution whose rate is the weight.
fn score(conversation: u64, side: &Side) -> f64 {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&conversation.to_le_bytes()).update(side.backend.name.as_bytes());
    let uniform = (finalize_u64(&hasher) as f64 + 1.0) / u64::MAX as f64;
    -uniform.ln() / f64::from(side.weight)
}

/// Conversations and sides are kept with the placements of prefixes on engines, which the pods exchange.
fn as_prefix(conversation: u64) -> PrefixHash {
    PrefixHash { hash: conversation, affinity: PrefixAffinity::Conversation }
}

fn side_id(side: &Side) -> u64 {
    finalize_u64(blake3::Hasher::new().update(side.backend.name.as_bytes()))
}
