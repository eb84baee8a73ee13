//! Which side of a route gets a call.
//!
//! A conversation's hash puts the sides in an order, the same at every pod, in which each comes first as often as its
//! weight says. That is weighted rendezvous hashing. The call takes the first side that is in the best state.
//!
//! Where each turn was answered is remembered too, and the next goes there. So a conversation stays when the weights
//! change, or when the side that it would have had comes back.

use inflight_protocol::shared_gateway::BackendState;
use parking_lot::Mutex;

use super::Side;
use crate::{
    backend::Placements,
    conversation::Conversation,
    prefix::{PrefixAffinity, PrefixHash, finalize_u64},
};

/// How far back to look for the previous turn. In the Responses API a turn's reasoning and each tool call count as a reply.
const MAX_REPLIES_IN_A_TURN: usize = 32;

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
        _ if side.backend.has_engine_lately() => Availability::Serving,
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
    pub fn new(
        sides: &[Side],
        team: &str,
        conversation: Option<Conversation>,
        placements: &'a Mutex<Placements>,
    ) -> Self {
        let mut sides = sides.to_vec();
        // Teams whose conversations begin alike are placed apart.
        let conversation = conversation.map(|it| Conversation { hash: hash_with(it.hash, team.as_bytes()), ..it });
        let hash = conversation.map_or_else(rand::random, |conversation| conversation.hash);
        sides.sort_by(|one, other| score(hash, one).total_cmp(&score(hash, other)));
        if sides.len() > 1
            && let Some(conversation) = conversation
            && let Some(index) = side_of_last_turn(&sides, conversation, &placements.lock())
        {
            let last_side = sides.remove(index);
            sides.insert(0, last_side);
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
        let first = &self.sides[0];
        if chosen.backend.name != first.backend.name && availability(first) != Availability::Suspended {
            first.backend.ask_for_engine();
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

    /// Also where there is only one side, since a canary may be added before the next turn.
    pub fn record_answer(&self, side: &Side) {
        if let Some(conversation) = self.conversation {
            self.placements.lock().record_own(&[as_prefix(conversation)], side_id(side));
        }
    }
}

/// The lowest wins. It is drawn from an exponential distribution whose rate is the weight.
fn score(conversation: u64, side: &Side) -> f64 {
    let uniform = (hash_with(conversation, side.backend.name.as_bytes()) as f64 + 1.0) / u64::MAX as f64;
    -uniform.ln() / f64::from(side.weight)
}

/// Its index in `sides`.
fn side_of_last_turn(sides: &[Side], conversation: Conversation, placements: &Placements) -> Option<usize> {
    let mut earlier_turns = (0..conversation.num_replies).rev().take(MAX_REPLIES_IN_A_TURN);
    earlier_turns.find_map(|num_replies| {
        let turn = as_prefix(Conversation { num_replies, ..conversation });
        sides.iter().position(|side| placements.contains(&turn, side_id(side)))
    })
}

/// Turns and their sides are kept with the placements of prefixes on engines, which the pods exchange.
fn as_prefix(turn: Conversation) -> PrefixHash {
    PrefixHash { hash: hash_with(turn.hash, &turn.num_replies.to_le_bytes()), affinity: PrefixAffinity::Conversation }
}

fn side_id(side: &Side) -> u64 {
    hash_with(0, side.backend.name.as_bytes())
}

fn hash_with(hash: u64, more: &[u8]) -> u64 {
    finalize_u64(blake3::Hasher::new().update(&hash.to_le_bytes()).update(more))
}
