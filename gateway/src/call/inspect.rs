//! Reads from a request's body what routing needs: its model, priority, number of sequences, prefixes and conversation.
//!
//! Nothing is refused here. A resource's own gateway leaves it to an engine to say what is wrong with a body.
//!
//! Every value is first taken as raw JSON, which borrows from the body. A list is counted before it is built, and a
//! value's type or size is checked before it is parsed.

use std::{collections::HashMap, ops::Range, sync::Arc};

use axum::body::Bytes;
use inflight_protocol::{
    BILLING_BLOCK_PREFIX, WireFormat,
    lenient::Lenient,
    limits::{MAX_CHOICES_PER_CALL, MAX_CHOICES_PER_PROMPT},
};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::body_edits::BodyLayout;
use crate::{
    backend::RoutingRequest,
    conversation::Conversation,
    keys::Identity,
    prefix::{self, Message},
    raw_json::{count_items, parse_object},
};

/// A larger body is parsed on a blocking thread, so that it delays no stream.
const MAX_INLINE_BODY_BYTES: usize = 64 << 10;
/// With a thread for each body, a burst of large ones would leave the streams' threads little of the processor.
const MAX_BLOCKING_THREADS: usize = 2;
/// `{"role":"user"},`. A list of shorter items is no chat, and would take many times its size to build.
const MIN_MESSAGE_BYTES: usize = 16;
/// Of a `model` or a `priority`, as JSON. It is above any name that a resource can serve, even with every letter escaped.
const MAX_SCALAR_BYTES: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Inspection {
    /// `None` if it names none, which engines take as their own.
    pub model: Option<String>,
    pub priority: i64,
    pub routing: RoutingRequest,
    pub conversation: Option<Conversation>,
    /// `None` if it is not a JSON object, or has one of the fields below twice.
    pub layout: Option<BodyLayout>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct RequestFields<'a> {
    model: Option<&'a RawValue>,
    priority: Option<&'a RawValue>,
    messages: Option<&'a RawValue>,
    prompt: Option<&'a RawValue>,
    n: Option<&'a RawValue>,
    #[serde(deserialize_with = "even_if_null")]
    cache_salt: Option<&'a RawValue>,
    user: Option<&'a RawValue>,
    tools: Option<&'a RawValue>,
    /// Anthropic's.
    system: Option<&'a RawValue>,
    /// These two are a response's.
    instructions: Option<&'a RawValue>,
    input: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct MessageFields<'a> {
    role: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
    /// A response's call has the one in place of content, and the call's result has the other.
    arguments: Option<&'a RawValue>,
    output: Option<&'a RawValue>,
}

/// Runs [`inspect_body`] where it delays nothing else.
pub struct Inspector {
    blocking_threads: Arc<Semaphore>,
    /// By team. Each has only a few bodies in line for the threads, so that another's need not wait for all of its flood.
    places_in_line: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Inspector {
    pub fn new() -> Self {
        Self { blocking_threads: Arc::new(Semaphore::new(MAX_BLOCKING_THREADS)), places_in_line: Mutex::default() }
    }

    /// A call that is cancelled while it waits for a thread is never parsed.
    pub async fn inspect(&self, body: &Bytes, format: WireFormat, caller: &Identity) -> Inspection {
        if body.len() <= MAX_INLINE_BODY_BYTES {
            return inspect_body(body, format, &caller.key);
        }
        let new_line = || Arc::new(Semaphore::new(MAX_BLOCKING_THREADS));
        let places = self.places_in_line.lock().entry(caller.team.to_string()).or_insert_with(new_line).clone();
        let _place = places.acquire().await;
        let permit = self.blocking_threads.clone().acquire_owned().await;
        let body = body.clone();
        let api_key = caller.key.clone();
        let inspecting = spawn_blocking(move || {
            let _permit = permit;
            inspect_body(&body, format, &api_key)
        });
        inspecting.await.unwrap_or_default()
    }
}

/// The caller's key salts the hashes, so that they say nothing about a prompt to anyone without it.
pub fn inspect_body(body: &[u8], format: WireFormat, api_key: &str) -> Inspection {
    let object = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start();
    let Some(fields) = parse_object::<RequestFields>(object) else { return Inspection::default() };
    let messages = fields.messages(format).unwrap_or_default();
    let cache_salt = fields.cache_salt.map(RawValue::get).filter(|&salt| salt != "null").unwrap_or_default();
    Inspection {
        model: parse_scalar::<String>(fields.model).filter(|model| !model.is_empty()),
        priority: parse_scalar(fields.priority).map_or(0, |Lenient(priority)| priority),
        routing: RoutingRequest {
            // A call that the engine will refuse must not ask for pods.
            sequences: fields.sequences(format).unwrap_or(1),
            prefixes: prefix::hash_prefixes(&[api_key, cache_salt, raw_json(fields.tools)], &messages),
            ..RoutingRequest::default()
        },
        conversation: Conversation::of(&messages, raw_json(fields.user)),
        layout: Some(BodyLayout {
            start: body.len() - object.len() + 1,
            is_empty: object[1..].trim_ascii_start().starts_with(b"}"),
            model: fields.model.map(|value| place_in(body, value)),
            cache_salt: fields.cache_salt.map(|value| place_in(body, value)),
        }),
    }
}

/// `value` borrows from `body`.
fn place_in(body: &[u8], value: &RawValue) -> Range<usize> {
    let start = value.get().as_ptr().addr() - body.as_ptr().addr();
    start..start + value.get().len()
}

fn parse_scalar<'a, T: Deserialize<'a>>(field: Option<&'a RawValue>) -> Option<T> {
    let json = field.map(RawValue::get).filter(|json| json.len() <= MAX_SCALAR_BYTES)?;
    serde_json::from_str(json).ok()
}

impl<'a> RequestFields<'a> {
    /// `None` if the engine will refuse the call for its `n` or its size, or it has nothing that `n` multiplies.
    fn sequences(&self, format: WireFormat) -> Option<u32> {
        if format != WireFormat::OpenAi {
            return None;
        }
        let Lenient(choices): Lenient<usize> = serde_json::from_str(self.n.map_or("1", RawValue::get)).ok()?;
        // A chat is one prompt, whatever else its body has.
        let prompts = if self.messages.is_some() { 1 } else { count_prompts(self.prompt?.get()) };
        let sequences = choices.saturating_mul(prompts);
        if choices > MAX_CHOICES_PER_PROMPT || !(1..=MAX_CHOICES_PER_CALL).contains(&sequences) {
            return None;
        }
        Some(sequences as u32)
    }

    /// `None` if it has no prompt that an engine would cache, as a call for embeddings has not.
    fn messages(&self, format: WireFormat) -> Option<Vec<Message<'a>>> {
        let (system, conversation) = match format {
            WireFormat::OpenAi => (None, self.messages),
            WireFormat::Anthropic => (self.system, self.messages),
            WireFormat::Responses => (self.instructions, self.input),
        };
        let mut messages = match conversation.map(RawValue::get) {
            Some(content) if content.starts_with('"') => vec![Message { role: r#""user""#, content }],
            Some(list) => parse_messages(list)?,
            None => vec![Message { role: "", content: self.prompt?.get() }],
        };
        if let Some(system) = system {
            messages.insert(0, Message { role: r#""system""#, content: without_billing_block(system.get()) });
        }
        Some(messages)
    }
}

/// What follows that block, if `system` is a list that begins with it.
fn without_billing_block(system: &str) -> &str {
    let Some(blocks) = system.strip_prefix('[') else { return system };
    let mut values = serde_json::Deserializer::from_str(blocks).into_iter::<&RawValue>();
    match values.next() {
        Some(Ok(first)) if first.get().contains(BILLING_BLOCK_PREFIX) => &blocks[values.byte_offset()..],
        _ => system,
    }
}

fn parse_messages(json: &str) -> Option<Vec<Message<'_>>> {
    let num_messages = count_items(json)?;
    if num_messages > json.len() / MIN_MESSAGE_BYTES {
        return None;
    }
    // With room for a system prompt.
    let mut messages = Vec::with_capacity(num_messages + 1);
    for item in serde_json::from_str::<Vec<&RawValue>>(json).ok()? {
        let fields: MessageFields = parse_object(item.get().as_bytes())?;
        let role = match fields {
            MessageFields { role: Some(role), .. } => role.get(),
            MessageFields { output: Some(_), .. } => r#""tool""#,
            // A response's reasoning and calls have no role.
            _ => r#""assistant""#,
        };
        messages.push(Message { role, content: raw_json(fields.content.or(fields.arguments).or(fields.output)) });
    }
    Some(messages)
}

/// A string or a list of token ids is one prompt. A list of strings or of lists is a batch.
fn count_prompts(json: &str) -> usize {
    let is_batch = json.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with(['"', '[']));
    if is_batch { count_items(json).unwrap_or(1) } else { 1 }
}

fn raw_json(field: Option<&RawValue>) -> &str {
    field.map_or("", RawValue::get)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::prefix::PrefixHash;

    fn sequences(body: &str) -> u32 {
        inspect_body(body.as_bytes(), WireFormat::OpenAi, "").routing.sequences
    }

    fn prefixes(body: &str) -> Vec<PrefixHash> {
        inspect_body(body.as_bytes(), WireFormat::OpenAi, "").routing.prefixes
    }

    fn batch(num_prompts: usize, n: usize) -> String {
        serde_json::json!({"prompt": vec!["a"; num_prompts], "n": n}).to_string()
    }

    #[test]
    fn a_call_has_as_many_sequences_as_the_engine_will_count() {
        for (body, expected) in [
            (r#"{"prompt": "a", "n": null, "messages": null}"#, 1),
            (r#"{"prompt": [1, 2, 3]}"#, 1),
            ("\n{\"prompt\": [\r\n  \"a\",\r\n  \"b\"\r\n], \"n\": 3}", 6),
            (r#"{"prompt": [[1], [2, 3]]}"#, 2),
            (r#"{"messages": [{"role": "user", "content": [{"text": "a"}]}], "n": 4}"#, 4),
            (r#"{"messages": [{"role": "user", "content": "a"}], "prompt": ["a", "b"]}"#, 1),
            (&batch(1, 128), 128),
            (&batch(16, 128), 2048),
            (&batch(2048, 1), 2048),
        ] {
            assert_eq!(sequences(body), expected, "{body}");
        }
    }

    #[test]
    fn a_system_prompt_counts_and_the_billing_block_before_it_does_not() {
        let of = |billing: &str, system: &str| {
            let blocks = [format!("{BILLING_BLOCK_PREFIX}: {billing}"), system.repeat(5000)];
            let system = blocks.map(|text| serde_json::json!({"text": text}));
            let body = serde_json::json!({"system": system, "messages": [{"role": "user", "content": "Hi"}]});
            inspect_body(body.to_string().as_bytes(), WireFormat::Anthropic, "").routing.prefixes
        };
        assert!(of("1", "a") == of("22", "a") && of("1", "a") != of("1", "b"));
    }

    #[test]
    fn a_call_that_the_engine_will_refuse_weighs_one() {
        for body in [
            &batch(1, 129),
            &batch(1, 2048),
            &batch(17, 128),
            &batch(2049, 1),
            &batch(2, 0),
            &batch(2, usize::MAX),
            r#"{"prompt": ["a", "b"], "n": 4.5}"#,
            r#"{"prompt": ["a", "b"], "n": -4}"#,
            "not JSON",
        ] {
            assert_eq!(sequences(body), 1, "{body}");
        }
    }

    #[test]
    fn numbers_and_booleans_may_be_written_as_vllm_takes_them() {
        for n in ["4.0", r#""4""#, r#""4.0""#] {
            let body = format!(r#"{{"prompt": "a", "n": {n}, "stream": "true", "max_tokens": 4.0, "seed": 42.0}}"#);
            assert_eq!(sequences(&body), 4, "{body}");
            assert_eq!(prefixes(&body), prefixes(r#"{"prompt": "a"}"#), "{body}");
        }
    }

    #[test]
    fn brackets_in_a_prompt_are_only_text() {
        let body = format!(r#"{{"n": 2, "messages": [{{"role": "user", "content": "{}"}}]}}"#, "[{".repeat(100_000));
        assert_eq!(sequences(&body), 2);
        assert!(prefixes(&body).len() > 1);
    }

    #[test]
    fn prefixes_depend_on_the_messages_and_the_salt_and_nothing_else() {
        let plain = prefixes(r#"{"messages":[{"role":"user","content":"a"}]}"#);
        assert_eq!(prefixes(r#"{"seed": 1, "tools": null, "messages": [ {"content": "a", "role": "user"} ]}"#), plain);
        assert_ne!(prefixes(r#"{"messages":[{"role":"user","content":"a"}], "cache_salt": "s"}"#), plain);
        assert_ne!(prefixes(r#"{"messages":[{"role":"user","content":"b"}]}"#), plain);
    }

    #[test]
    fn a_conversations_next_turn_finds_its_last_in_every_dialect_and_embeddings_have_no_prefix() {
        let call = r#"{"type": "function_call", "arguments": "{}"}, {"type": "function_call_output", "output": "7"}"#;
        let question = r#"{"role": "user", "content": "Hi"}"#;
        for (format, first, next) in [
            (
                WireFormat::Responses,
                r#"{"instructions": "a", "input": "Hi"}"#.to_owned(),
                format!(r#"{{"instructions": "a", "input": [{question}, {call}]}}"#),
            ),
            (
                WireFormat::Anthropic,
                format!(r#"{{"system": "a", "messages": [{question}]}}"#),
                format!(r#"{{"system": "a", "messages": [{question}, {{"role": "assistant", "content": []}}]}}"#),
            ),
        ] {
            let prefixes = |body: &str| inspect_body(body.as_bytes(), format, "").routing.prefixes;
            let hash = prefixes(&first).last().unwrap().hash;
            let conversation = PrefixHash { hash, affinity: prefix::PrefixAffinity::Conversation };
            assert!(prefixes(&next).contains(&conversation), "{format:?}");
            assert!(!prefixes(&next.replace(r#""a""#, r#""b""#)).contains(&conversation), "{format:?}");
        }
        let embeddings = r#"{"input": ["a", "b"]}"#;
        assert_eq!((sequences(embeddings), prefixes(embeddings)), (1, Vec::new()));
    }

    #[tokio::test]
    async fn a_large_body_waits_for_a_blocking_thread_and_a_small_one_does_not() {
        let inspector = Inspector::new();
        let small = Bytes::from(batch(1, 2));
        let large = Bytes::from(batch(1, 2) + &" ".repeat(MAX_INLINE_BODY_BYTES));
        let busy = inspector.blocking_threads.acquire_many(MAX_BLOCKING_THREADS as u32).await.unwrap();
        assert_eq!(
            inspector
                .inspect(&small, WireFormat::OpenAi, &Identity::default())
                .now_or_never()
                .unwrap()
                .routing
                .sequences,
            2
        );
        assert!(inspector.inspect(&large, WireFormat::OpenAi, &Identity::default()).now_or_never().is_none());
        assert!(large.is_unique());

        drop(busy);
        assert_eq!(inspector.inspect(&large, WireFormat::OpenAi, &Identity::default()).await.routing.sequences, 2);
    }
}
