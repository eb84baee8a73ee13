//! Names the resource whose model a pool's engine has, to anyone who reads `/load`.

use inflight_protocol::Fingerprint;

/// It tells nothing of the key, which opens the model.
pub fn holder_of(hand_over_key: &[u8]) -> Fingerprint {
    let [a, b, c, d, e, f, g, h, ..] = *blake3::hash(hand_over_key).as_bytes();
    Fingerprint(u64::from_le_bytes([a, b, c, d, e, f, g, h]))
}
