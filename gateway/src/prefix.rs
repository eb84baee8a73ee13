//! Hashes of a prompt's prefixes, by which the balancer finds an engine that has probably cached one.
//!
//! The gateway has no tokenizer, so it hashes the text. Gateways of different releases exchange these hashes, so they
//! must not change.

/// The shortest prefix that counts, and the least distance between two. Recomputing 32 tokens or so costs little.
const MIN_STEP_BYTES: usize = 128;
/// Only the ends of the first message and of this many last ones are hashed. The next turn will match one of those.
const LAST_MESSAGES_HASHED: usize = 8;

/// The hash of a prompt from its start up to some point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PrefixHash {
    pub hash: u64,
    pub affinity: PrefixAffinity,
}

/// How strongly a call prefers an engine that was sent the same prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PrefixAffinity {
    /// Too short to matter. It is recorded all the same, since it may turn out to begin a conversation.
    None,
    /// Weak. Many calls may share a system prompt, and if they all kept to one engine, new engines would stay idle.
    SharedPrompt,
    /// Strong. Only one engine has cached a conversation, and any other would have to compute all of it again.
    Conversation,
}

/// Both fields are raw JSON, so a string has its quotes. A plain prompt is one message with no role.
pub struct Message<'a> {
    pub role: &'a str,
    pub content: &'a str,
}

impl Message<'_> {
    pub fn is_from(&self, role: &str) -> bool {
        self.role.trim_matches('"').eq_ignore_ascii_case(role)
    }
}

/// Shortest prefix first. `salts` holds whatever else two prompts must share for a cache to serve both.
pub fn hash_prefixes(salts: &[&str], messages: &[Message<'_>]) -> Vec<PrefixHash> {
    let mut hasher = blake3::Hasher::new();
    for salt in salts {
        hasher.update(blake3::hash(salt.as_bytes()).as_bytes());
    }
    let mut prefixes = Vec::new();
    // Both count bytes of content, across all messages.
    let mut hashed_bytes = 0;
    let mut next_prefix_bytes = MIN_STEP_BYTES;
    for (index, message) in messages.iter().enumerate() {
        hasher.update(message.role.as_bytes());
        let mut unhashed = message.content.as_bytes();
        while let Some((step, rest)) = unhashed.split_at_checked(next_prefix_bytes - hashed_bytes) {
            hasher.update(step);
            unhashed = rest;
            hashed_bytes = next_prefix_bytes;
            prefixes.push(PrefixHash { hash: finalize_u64(&hasher), affinity: PrefixAffinity::SharedPrompt });
            // Steps grow with the text: a megabyte has 66 prefixes, and a match is found to within an eighth.
            next_prefix_bytes += MIN_STEP_BYTES.max(hashed_bytes / 8);
        }
        hasher.update(unhashed);
        hashed_bytes += unhashed.len();

        if index == 0 || index + LAST_MESSAGES_HASHED >= messages.len() {
            let affinity = affinity_at_end_of_message(hashed_bytes, messages.get(index + 1));
            prefixes.push(PrefixHash { hash: finalize_u64(&hasher), affinity });
        }
    }
    prefixes
}

fn affinity_at_end_of_message(prefix_bytes: usize, next_message: Option<&Message<'_>>) -> PrefixAffinity {
    if next_message.is_some_and(|message| message.is_from("assistant")) {
        // The engine that was sent this prefix also has its own answer cached, however short the question was.
        PrefixAffinity::Conversation
    } else if prefix_bytes >= MIN_STEP_BYTES {
        PrefixAffinity::SharedPrompt
    } else {
        PrefixAffinity::None
    }
}

/// The first 8 bytes of the hash so far.
pub fn finalize_u64(hasher: &blake3::Hasher) -> u64 {
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}
