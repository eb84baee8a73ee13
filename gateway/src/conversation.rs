//! Tells one conversation from another, so that a route can keep each on one side.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    prefix::{Message, finalize_u64},
    raw_json::{count_items, parse_object},
};

/// The text of a longer list of parts is not looked for, since the list would take several times its size to build.
const MAX_PARTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conversation {
    /// The same in every turn.
    pub hash: u64,
    /// The assistant's messages so far.
    pub num_replies: usize,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
}

impl Conversation {
    /// It is known by the text of its first message from the user, and by the request's `user` as raw JSON. A system
    /// prompt is left out, since many have the time in them.
    pub fn of(messages: &[Message<'_>], user: &str) -> Option<Self> {
        let first = messages.iter().find(|message| message.is_from("user"))?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(blake3::hash(user.as_bytes()).as_bytes());
        for text in texts(first.content) {
            hasher.update(text.trim_matches('"').as_bytes());
        }
        Some(Self {
            hash: finalize_u64(&hasher),
            num_replies: messages.iter().filter(|message| message.is_from("assistant")).count(),
        })
    }
}

/// Agents send a message as a list of parts while it is the last, to mark it for caching, and later as a string.
fn texts(content: &str) -> Vec<&str> {
    if count_items(content).is_some_and(|count| count <= MAX_PARTS)
        && let Ok(parts) = serde_json::from_str::<Vec<&RawValue>>(content)
    {
        let text = |part| parse_object::<Part>(RawValue::get(part).as_bytes())?.text;
        return parts.into_iter().filter_map(text).map(RawValue::get).collect();
    }
    vec![content]
}

#[cfg(test)]
mod tests {
    use inflight_protocol::WireFormat;

    use super::*;
    use crate::inspect_body;

    fn of(body: &str) -> Option<Conversation> {
        inspect_body(body.as_bytes(), WireFormat::Anthropic, "").conversation
    }

    #[test]
    fn every_turn_has_the_hash_of_the_first() {
        let marked = r#"[{"type": "text", "text": "Hi", "cache_control": {}}]"#;
        let first =
            of(&format!(r#"{{"system": "9:00", "messages": [{{"role": "user", "content": {marked}}}]}}"#)).unwrap();
        let turns = r#"[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]"#;
        let later = of(&format!(r#"{{"system": "9:05", "messages": {turns}}}"#));
        assert_eq!(first.num_replies, 0);
        assert_eq!(later, Some(Conversation { hash: first.hash, num_replies: 1 }));

        for other in [
            format!(r#"{{"user": "b", "messages": {turns}}}"#),
            format!(r#"{{"messages": {}}}"#, turns.replace("Hi", "Ho")),
        ] {
            assert_ne!(of(&other), later);
        }
        assert_eq!(of(r#"{"prompt": "Hi"}"#), None);
    }
}
