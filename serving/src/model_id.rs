//! Names the resource whose model a pool's engine has, to anyone who reads `/load`.

use inflight_protocol::{
    Fingerprint,
    pool::{Assignment, ModelId},
};

pub fn model_id(assignment: &Assignment) -> ModelId {
    ModelId { key_hash: key_hash(assignment.key.as_bytes()), template: assignment.template }
}

/// It tells nothing of the key, which opens the model.
pub fn key_hash(hand_over_key: &[u8]) -> Fingerprint {
    Fingerprint::from_hash(blake3::hash(hand_over_key).as_bytes())
}
