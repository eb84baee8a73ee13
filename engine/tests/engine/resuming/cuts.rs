//! Each kind of reply, cut at every frame, is the reply that an engine gives when nothing is cut.

use std::collections::BTreeMap;

use futures::StreamExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use regex::{Captures, Regex};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Gateway;
use super::link::{CALL_HEADER, Cut};
use crate::cuda::emulated;
use crate::support::{Client, Process, Script, Server, data, merged, tiny};

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const TEMPLATE: &str = "{{ messages[0].content }}{% if tools %}{% endif %}{# <tool_call> tool_calls <think> #}~";
const THOUGHT_AND_CALL: &str = "<think>é<</think>Ok<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": 1}}</tool_call>";
/// So many that no call waits for a slot.
const ROOM: [&str; 2] = ["--max-requests-per-replica", "1000"];

/// The events of each choice, and under `None` those of none. Choices may take turns in any order.
type Transcript = BTreeMap<Option<u64>, Vec<String>>;

struct Normalizer(Regex);

impl Normalizer {
    fn new() -> Self {
        let ids = r#"(?:cmpl-|resp_|msg_|rs_|fc_)[0-9a-f]{16}|call_[0-9A-Za-z]{24}|"created(?:_at)?":\d+"#;
        Self(Regex::new(ids).unwrap())
    }

    /// Numbers each random id and each time by its first appearance, so that one which changed on the way would show.
    fn transcript(&self, body: &str) -> Transcript {
        let mut events = Transcript::new();
        for event in body.split_inclusive("\n\n") {
            let data = event.strip_prefix("data: ").and_then(|data| serde_json::from_str::<Value>(data).ok());
            let choice = data.and_then(|data| data["choices"][0]["index"].as_u64());
            events.entry(choice).or_default().push(event.to_owned());
        }
        let mut seen = Vec::new();
        for event in events.values_mut().flatten() {
            let number = |found: &Captures| {
                if !seen.contains(&found[0].to_owned()) {
                    seen.push(found[0].to_owned());
                }
                format!("<{}>", seen.iter().position(|id| *id == found[0]).unwrap())
            };
            *event = self.0.replace_all(event, number).into_owned();
        }
        events
    }
}

async fn ask(server: &Client, path: &str, body: &Value, call: &str) -> String {
    let response = server.http.post(server.url(path)).header(CALL_HEADER, call).json(body).send().await.unwrap();
    let head = format!("{} {:?}\n\n", response.status(), response.headers()["content-type"]);
    head + &response.text().await.unwrap()
}

/// Cuts the reply after each frame, and every other time also on the next engine. Returns the reply.
async fn assert_survives_every_cut(gateway: &Gateway, engine: &Client, path: &str, body: &Value) -> String {
    let normalizer = Normalizer::new();
    let tokens_before = engine.metric("vllm:generation_tokens_total").await;
    let uncut = ask(engine, path, body, "").await;
    let expected = normalizer.transcript(&uncut);
    // The opening, each token, and the end.
    let num_frames = (engine.metric("vllm:generation_tokens_total").await - tokens_before) as usize + 2;
    let hand_overs_before = gateway.hand_overs("broken").await;

    let mut random = Xoshiro256PlusPlus::seed_from_u64(num_frames as u64);
    let mut plans = Vec::new();
    for first in 0..num_frames {
        let mut cuts = vec![Cut { num_frames: first, share_of_next: random.random_range(-0.5..1.0) }];
        if random.random() {
            cuts.push(Cut { num_frames: random.random_range(0..num_frames - first), share_of_next: random.random() });
        }
        plans.push(cuts);
    }
    let check = async |cuts: Vec<Cut>| {
        let call = format!("{cuts:?}");
        gateway.cuts.plan(&call, &cuts);
        let reply = ask(gateway, path, body, &call).await;
        assert_eq!(normalizer.transcript(&reply), expected, "{path} {body} with {call}");
    };
    futures::stream::iter(plans).for_each_concurrent(32, check).await;
    // A call that had no token starts again. Every other must have been resumed.
    assert!(gateway.hand_overs("broken").await - hand_overs_before >= (num_frames - 2) as f64, "{path} {body}");
    uncut
}

/// For a model that leans towards `wanted`, streamed and not. The unstreamed reply must have `words`.
async fn assert_scripted_replies_survive(wanted: &str, cases: &[(&str, Value, &str)]) {
    let start = async || {
        let script = Script::wanting(wanted.bytes().map(u32::from)).sampling();
        Server::templated(script, TEMPLATE, "<pad>", &[]).await
    };
    let engines = [start().await, start().await];
    let gateway = Gateway::start(&[&engines[0], &engines[1]], &ROOM).await;
    let uncut = start().await;
    for (path, body, words) in cases {
        let reply = assert_survives_every_cut(&gateway, &uncut, path, body).await;
        assert!(reply.starts_with("200") && reply.contains(words), "{reply}");
        if body.get("prompt_logprobs").is_none() {
            let streamed = json!({"stream": true, "stream_options": {"include_usage": true}});
            assert_survives_every_cut(&gateway, &uncut, path, &merged(body, &streamed)).await;
        }
    }
}

fn chat(more: Value) -> Value {
    merged(&json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 100, "seed": 7}), &more)
}

fn completion(more: Value) -> Value {
    merged(&json!({"prompt": "Hé~", "max_tokens": 100, "seed": 7}), &more)
}

#[tokio::test]
async fn sampled_replies_with_penalties_choices_and_log_probabilities() {
    let sampling = json!({
        "temperature": 30, "top_p": 0.9, "top_k": 12, "frequency_penalty": 0.7, "presence_penalty": 0.2,
        "repetition_penalty": 1.3, "logit_bias": {"97": 5}, "min_tokens": 6, "max_tokens": 9, "n": 2,
    });
    let scored = json!({"prompt": ["a~", "b~"], "echo": true, "logprobs": 2, "return_token_ids": true, "n": 1});
    let cases = [
        (CHAT, chat(merged(&sampling, &json!({"logprobs": true, "top_logprobs": 2}))), "top_logprobs"),
        (COMPLETIONS, completion(merged(&sampling, &scored)), "text_offset"),
        (COMPLETIONS, completion(json!({"prompt_logprobs": 1, "max_tokens": 3})), "decoded_token"),
        (COMPLETIONS, completion(json!({"echo": true, "max_tokens": 0})), "Hé~"),
    ];
    assert_scripted_replies_survive("abab", &cases).await;
}

#[tokio::test]
async fn characters_and_stop_strings_that_are_cut_in_the_middle() {
    let cases = [
        (COMPLETIONS, completion(json!({"stop": "é!!"})), r#""text":"🙂é!?""#),
        (MESSAGES, chat(json!({"stop_sequences": ["é!!"]})), r#""stop_sequence":"é!!""#),
    ];
    assert_scripted_replies_survive("🙂é!?é!!no", &cases).await;
}

#[tokio::test]
async fn schemas_also_where_only_the_grammar_ends_a_choice() {
    let schema = json!({"properties": {"a": {"enum": ["é", 5]}}, "required": ["a"], "type": "object", "additionalProperties": false});
    let format = json!({"type": "json_schema", "json_schema": {"name": "s", "schema": schema}});
    let cases = [
        (CHAT, chat(json!({"response_format": format, "ignore_eos": true, "n": 2})), r#"{\"a\":\"é\"}"#),
        (COMPLETIONS, completion(json!({"structured_outputs": {"regex": "[x-z]{3,6}"}, "n": 2})), r#""stop""#),
    ];
    assert_scripted_replies_survive(r#"{"a":"é"}"#, &cases).await;
}

#[tokio::test]
async fn reasoning_and_tool_calls_in_chats() {
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]});
    let tools =
        |strict| json!([{"type": "function", "function": {"name": "f", "parameters": schema, "strict": strict}}]);
    let cases =
        [false, true].map(|strict| (CHAT, chat(json!({"tools": tools(strict)})), r#""reasoning":"é<","tool_calls""#));
    assert_scripted_replies_survive(THOUGHT_AND_CALL, &cases).await;
}

#[tokio::test]
async fn reasoning_and_tool_calls_in_responses_and_messages() {
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}}});
    let response =
        json!({"input": "Hi", "seed": 7, "tools": [{"type": "function", "name": "f", "parameters": schema}]});
    let thinking = json!({"type": "enabled", "budget_tokens": 50});
    let message = chat(json!({"thinking": thinking, "tools": [{"name": "f", "input_schema": schema}]}));
    let cases = [(RESPONSES, response, "function_call"), (MESSAGES, message, "tool_use")];
    assert_scripted_replies_survive(THOUGHT_AND_CALL, &cases).await;
}

#[tokio::test]
async fn a_real_model_with_an_adapter_on_the_cpu() {
    let start = async || {
        let module = format!("sql={}", data("adapters/sql").display());
        Process::start(tiny("qwen2").args(["--served-model-name=base", "--enable-lora", "--lora-modules", &module]))
            .await
    };
    let (first, second, uncut) = tokio::join!(start(), start(), start());
    let gateway = Gateway::start(&[&first, &second], &ROOM).await;
    let sampled = json!({"prompt": [5, 6, 7], "seed": 1, "max_tokens": 20, "ignore_eos": true, "n": 2, "logprobs": 3});
    for (model, stream) in [("sql", true), ("base", false)] {
        let body = merged(&sampled, &json!({"model": model, "stream": stream, "repetition_penalty": 1.2}));
        assert_survives_every_cut(&gateway, &uncut, COMPLETIONS, &body).await;
    }
}

#[tokio::test]
async fn a_reply_with_several_tokens_a_step_is_that_of_an_engine_without_drafts() {
    let start = async || {
        let flag = r#"--speculative-config={"method": "ngram", "num_speculative_tokens": 4}"#;
        Process::start(tiny("qwen2").arg(flag)).await
    };
    let (first, second, uncut) = tokio::join!(start(), start(), async { Process::start(&mut tiny("qwen2")).await });
    let gateway = Gateway::start(&[&first, &second], &ROOM).await;
    let body = json!({
        "prompt": vec![5; 12], "seed": 1, "max_tokens": 16, "logit_bias": {"5": 100}, "logprobs": 1, "stream": true,
    });
    assert_survives_every_cut(&gateway, &uncut, COMPLETIONS, &body).await;
    let accepted = async |engine: &Process| engine.metric("vllm:spec_decode_num_accepted_tokens_total").await;
    assert!(accepted(&first).await + accepted(&second).await > 0.0);
}

/// The runner is a step ahead there, and scores may differ in their last bits from one batch to another.
#[tokio::test]
async fn on_emulated_cuda_a_reply_keeps_the_tokens_that_were_sent_and_its_limits() {
    let Some(mut command) = emulated(tiny("qwen2")) else { return };
    let engine = Process::start(&mut command).await;
    let gateway = Gateway::start(&[&engine], &[]).await;
    let body = json!({
        "prompt": [5, 6], "seed": 1, "max_tokens": 6, "allowed_token_ids": [7, 8, 9], "return_token_ids": true,
        "return_metrics": true,
    });
    let uncut = engine.reply(body.clone()).await;
    gateway.cuts.plan("call", &[Cut { num_frames: 4, share_of_next: 0.5 }]);
    let reply: Value = gateway.post_with(&body, (CALL_HEADER, "call")).await.json().await.unwrap();

    let tokens = |reply: &Value| Vec::<u32>::deserialize(&reply["choices"][0]["token_ids"]).unwrap();
    assert_eq!(tokens(&reply)[..3], tokens(&uncut)[..3]);
    assert!(tokens(&reply).iter().all(|token| (7..=9).contains(token)), "{reply}");
    assert_eq!((&reply["usage"], &reply["metrics"]["hand_overs"]), (&uncut["usage"], &json!(1)));
}

#[tokio::test]
async fn a_reply_without_a_seed_keeps_the_one_that_its_first_engine_drew() {
    let start =
        async |seed| Server::templated(Script::alphabet().sampling(), TEMPLATE, "<pad>", &["--seed", seed]).await;
    let (engine, uncut) = (start("1").await, start("1").await);
    let gateway = Gateway::start(&[&engine], &[]).await;
    let body =
        json!({"prompt": "a", "temperature": 50, "max_tokens": 20, "ignore_eos": true, "return_token_ids": true});
    gateway.cuts.plan("call", &[Cut { num_frames: 6, share_of_next: 0.0 }]);
    let resumed: Value = gateway.post_with(&body, (CALL_HEADER, "call")).await.json().await.unwrap();
    assert_eq!(resumed["choices"], uncut.reply(body.clone()).await["choices"]);
    assert_ne!(resumed["choices"], uncut.reply(body).await["choices"]);
}

#[tokio::test]
async fn a_first_token_whose_entry_comes_in_parts_is_made_again_if_any_part_is_lost() {
    let engine = Server::templated(Script::alphabet(), TEMPLATE, "<pad>", &["--max-logprobs=30"]).await;
    let gateway = Gateway::start(&[&engine], &[]).await;
    let body = json!({"prompt": "é".repeat(1000), "prompt_logprobs": 30, "max_tokens": 3, "seed": 1});
    let expected = engine.reply(body.clone()).await["choices"].take();
    // The opening, a part, the rest of the first token, and the second.
    for (num_frames, hand_overs) in [(2, 0.0), (3, 1.0)] {
        gateway.cuts.plan("call", &[Cut { num_frames, share_of_next: 0.5 }]);
        let reply: Value = gateway.post_with(&body, (CALL_HEADER, "call")).await.json().await.unwrap();
        assert!(reply["choices"] == expected);
        assert_eq!(gateway.hand_overs("broken").await, hand_overs);
    }
}
