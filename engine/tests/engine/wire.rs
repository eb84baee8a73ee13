//! The bytes of replies, which programs written against an earlier release rely on.
//!
//! A snapshot may gain a field. Any other difference breaks somebody. `INSTA_UPDATE=always` rewrites them.

use std::fmt::Write;

use regex::Regex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Client, Process, REAL_MODEL, Script, Server, engine, merged, tiny};

const PLAIN: &str = "{% for message in messages %}[{{ message.role }}]{{ message.content }}{% endfor %}~";
const TEACHES_TOOLS: &str =
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}{# <tool_call> tool_calls <think> #}~";

/// Without what differs from run to run.
fn redacted(text: &str) -> String {
    let mut text = text.to_owned();
    for (pattern, replacement) in [
        ("cmpl-[0-9a-f]{16}", "cmpl-ID"),
        ("call_[0-9A-Za-z]{24}", "call_ID"),
        (r#""(created|created_at|completed_at)":[0-9]+"#, r#""$1":0"#),
        (r#""(started|arrived)_at":"[^"]+""#, r#""${1}_at":"TIME""#),
        (r#""version":"[^"]+""#, r#""version":"VERSION""#),
    ] {
        text = Regex::new(pattern).unwrap().replace_all(&text, replacement).into_owned();
    }
    text
}

async fn written(response: reqwest::Response) -> String {
    let (status, kind) = (response.status(), response.headers()["content-type"].to_str().unwrap().to_owned());
    format!("{status}, {kind}\n{}\n", redacted(response.text().await.unwrap().replace("\n\n", "\n").trim_end()))
}

/// Each request is `base` with some fields more, and is followed by its reply.
async fn exchanges(client: &Client, base: Value, variations: &[Value]) -> String {
    let mut text = String::new();
    for variation in variations {
        let response = client.post(&merged(&base, variation)).await;
        writeln!(text, "> {variation}\n{}", written(response).await).unwrap();
    }
    text
}

/// Each of `variations` whole, and then streamed.
fn whole_and_streamed(variations: &[Value]) -> Vec<Value> {
    variations.iter().flat_map(|whole| [whole.clone(), merged(whole, &json!({"stream": true}))]).collect()
}

async fn saying(reply: &str, template: &str, flags: &[&str]) -> Server {
    let script = Script::wanting(reply.bytes().map(u32::from)).taking(&[10; 2000]);
    Server::templated(script, template, "<pad>", flags).await
}

fn chat() -> Value {
    json!({"messages": [{"role": "user", "content": "Hi"}]})
}

fn shared_variations() -> Vec<Value> {
    vec![
        json!({}),
        json!({"max_tokens": 1, "request_id": "mine"}),
        json!({"stop": "b"}),
        json!({"stop_token_ids": [98], "include_stop_str_in_output": true}),
        json!({"return_metrics": true}),
        json!({"n": 2, "return_metrics": true, "max_tokens": 2}),
        json!({"return_metrics": true, "stream_options": {"include_usage": true}}),
        json!({"stream_options": {"include_usage": true, "continuous_usage_stats": true}}),
    ]
}

#[tokio::test]
async fn chat_replies() {
    let server = saying("ab", PLAIN, &[]).await;
    let own = [
        json!({"logprobs": true, "max_tokens": 2}),
        json!({"logprobs": true, "top_logprobs": 2, "max_completion_tokens": 1}),
        json!({"messages": [{"role": "u", "content": ""}], "prompt_logprobs": 1, "n": 2, "max_tokens": 1}),
    ];
    let variations = whole_and_streamed(&[&shared_variations()[..], &own].concat());
    insta::assert_snapshot!(exchanges(&server, chat(), &variations).await);
}

#[tokio::test]
async fn completion_replies() {
    let server = saying("ab", PLAIN, &[]).await;
    let own = [
        json!({"logprobs": 1}),
        json!({"echo": true}),
        json!({"echo": true, "logprobs": 1, "max_tokens": 2}),
        json!({"echo": true, "logprobs": 0, "max_tokens": 0}),
        json!({"prompt": [[120, 126], [126]], "echo": true, "n": 2, "max_tokens": 1}),
        json!({"prompt_logprobs": 1, "n": 2, "max_tokens": 1}),
        json!({"structured_outputs": {"choice": ["no"]}}),
    ];
    let variations = whole_and_streamed(&[&shared_variations()[..], &own].concat());
    insta::assert_snapshot!(exchanges(&server, json!({"prompt": "x~"}), &variations).await);
}

#[tokio::test]
async fn replies_under_the_flags_that_add_fields() {
    let flags = ["--enable-force-include-usage", "--enable-prompt-tokens-details", "--enable-per-request-metrics"];
    let server = saying("a", PLAIN, &flags).await;
    let variations = whole_and_streamed(&[json!({}), json!({"n": 2})]);
    let of_chat = exchanges(&server, chat(), &variations).await;
    let of_completions = exchanges(&server, json!({"prompt": "a prompt of two blocks~"}), &variations).await;
    insta::assert_snapshot!(of_chat + &of_completions);
}

#[tokio::test]
async fn replies_with_reasoning_and_calls() {
    let base = merged(&chat(), &json!({"tools": [{"type": "function", "function": {"name": "f"}}]}));
    let reply = r#"<think>h</think>Ok<tool_call>{"name":"f","arguments":{}}</tool_call>"#;
    let variations = [json!({}), json!({"include_reasoning": false, "max_tokens": 9}), json!({"max_tokens": 9})];
    let server = saying(reply, TEACHES_TOOLS, &[]).await;
    let mut text = exchanges(&server, base.clone(), &whole_and_streamed(&variations)).await;

    let server = saying("<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>", PLAIN, &[]).await;
    let named = json!({"tool_choice": {"type": "function", "function": {"name": "f"}}, "max_tokens": 3});
    text += &exchanges(&server, base, &whole_and_streamed(&[json!({"tool_choice": "required"}), named])).await;
    // A token that completes nothing gives an empty chunk, and there are many in a row.
    let mut shortened = String::new();
    for run in text.lines().collect::<Vec<_>>().chunk_by(|line, next| line == next) {
        let repeats = if run.len() > 1 { format!(" ({} times)", run.len()) } else { String::new() };
        writeln!(shortened, "{}{repeats}", run[0]).unwrap();
    }
    insta::assert_snapshot!(shortened);
}

#[tokio::test]
async fn responses_and_messages() {
    let reply = r#"<think>h</think>k<tool_call>{"name":"f","arguments":{}}</tool_call>"#;
    let server = saying(reply, TEACHES_TOOLS, &[]).await;
    let shared = json!({"tools": [{"name": "f"}], "request_id": "ID"});
    let message = merged(&chat(), &json!({"max_tokens": 99, "thinking": {"type": "adaptive"}}));
    let mut text = String::new();
    for (path, own) in [("/v1/responses", json!({"input": "Hi"})), ("/v1/messages", message)] {
        for variation in [json!({}), json!({"stream": true}), json!({"temperature": -1})] {
            let request = server.http.post(server.url(path)).json(&merged(&merged(&shared, &own), &variation));
            writeln!(text, "> {path} {variation}\n{}", written(request.send().await.unwrap()).await).unwrap();
        }
    }
    insta::assert_snapshot!(text);
}

#[tokio::test]
async fn refusals() {
    let server = saying("ab", PLAIN, &[]).await;
    let tool = |function: Value| json!({"tools": [{"type": "function", "function": function}]});
    let shared = [
        json!({"model": "other"}),
        json!({"n": 0}),
        json!({"n": "two"}),
        json!({"max_tokens": 0}),
        json!({"min_tokens": 9, "max_tokens": 3}),
        json!({"temperature": -1}),
        json!({"top_p": 0}),
        json!({"top_k": -2}),
        json!({"logit_bias": {"999": 1}}),
        json!({"logit_bias": {"word": 1}}),
        json!({"stop": 5}),
        json!({"stop_token_ids": [999]}),
        json!({"priority": 1}),
        json!({"prompt_logprobs": 21}),
        json!({"best_of": 2}),
        json!({"request_id": "x".repeat(257)}),
        json!({"response_format": {"type": "yaml"}}),
        json!({"response_format": {"type": "json_schema"}}),
        json!({"guided_regex": "a", "guided_choice": ["b"]}),
        json!({"guided_regex": ""}),
        json!({"guided_json": "{"}),
        json!({"structured_outputs": {"regex": "("}}),
        json!({"tool_choice": "required"}),
        tool(json!({"name": ""})),
        tool(json!({"name": "f", "parameters": {"type": "string"}})),
    ];
    let of_chat = [
        json!({"messages": []}),
        json!({"messages": [{"content": "Hi"}]}),
        json!({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}),
        json!({"top_logprobs": 2}),
        json!({"echo": true}),
        json!({"max_completion_tokens": 9999}),
    ];
    let of_completions = [
        json!({"prompt": ""}),
        json!({"prompt": []}),
        json!({"prompt": [1, "a"]}),
        json!({"prompt": [999]}),
        json!({"logprobs": 21}),
        json!({"prompt": vec!["a"; 17], "n": 128}),
        tool(json!({"name": "f"})),
    ];
    let text = exchanges(&server, chat(), &[&shared[..], &of_chat].concat()).await;
    let text = text + &exchanges(&server, json!({"prompt": "x~"}), &[&shared[..], &of_completions].concat()).await;
    insta::assert_snapshot!(text);
}

#[tokio::test]
async fn a_failure_within_and_before_a_reply() {
    let server = Server::start(Script::alphabet().paused()).await;
    let response = server.post(&json!({"prompt": "a", "stream": true})).await;
    server.script.allow(1);
    server.script.reaches_step(2).await;
    server.script.fail();
    server.script.resume();
    insta::assert_snapshot!(written(response).await + &written(server.post(&chat()).await).await);
}

#[tokio::test]
async fn other_routes() {
    let server = saying("ab", PLAIN, &[]).await;
    server.reply(chat()).await;
    server.counts_become([0, 0, 0]).await;
    let mut text = String::new();
    for path in ["/v1/models", "/version", "/load", "/load?latency=true", "/load?latency=2", "/nowhere", "/tokenize"] {
        writeln!(text, "> GET {path}\n{}", written(server.get(path).await).await).unwrap();
    }
    for (path, body) in [
        ("/tokenize", json!({"prompt": "a b"})),
        ("/tokenize", json!({"messages": [{"role": "u", "content": "a"}], "return_token_strs": true})),
        ("/tokenize", json!({})),
        ("/detokenize", json!({"tokens": [97, 98]})),
    ] {
        let response = server.http.post(server.url(path)).json(&body).send().await.unwrap();
        writeln!(text, "> POST {path} {body}\n{}", written(response).await).unwrap();
    }
    insta::assert_snapshot!(text);
}

#[tokio::test]
async fn the_openapi_document() {
    let server = Server::start(Script::alphabet()).await;
    let document: Value = server.get("/openapi.json").await.json().await.unwrap();
    let mut text = String::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        writeln!(text, "{path} {operations}").unwrap();
    }
    insta::assert_snapshot!(text);
}

#[tokio::test]
async fn a_line_of_the_request_log() {
    let mut text = String::new();
    for flags in [&["--enable-log-requests"][..], &["--enable-log-requests", "--record-inter-token-latencies"]] {
        let mut process = Process::start(tiny("llama3").args(flags).args(["--served-model-name", "tiny"])).await;
        process.reply(json!({"prompt": "t5 t6", "max_tokens": 3, "ignore_eos": true})).await;
        BufReader::new(process.child.stdout.take().unwrap()).read_line(&mut text).await.unwrap();
    }
    let times = Regex::new(r"[0-9]+\.[0-9]+(e-?[0-9]+)?").unwrap();
    insta::assert_snapshot!(times.replace_all(&redacted(&text), "0.0"));
}

#[tokio::test]
async fn seeded_replies() {
    let process = Process::start(engine(REAL_MODEL).args(["--seed", "3"])).await;
    let base = json!({"prompt": "Once upon a time", "max_tokens": 12, "temperature": 1.0});
    let mut text = String::new();
    for options in [
        json!({"seed": 1}),
        json!({"seed": -7, "n": 2, "top_p": 0.9, "top_k": 40, "min_p": 0.02}),
        json!({"seed": 2, "prompt": ["A cat", "A dog"], "frequency_penalty": 1.0, "repetition_penalty": 1.2}),
        json!({"seed": 4, "structured_outputs": {"regex": "( [a-z]{2,8}){5}"}}),
        json!({"prompt": ["A cat", "A cat"], "n": 2}),
    ] {
        writeln!(text, "> {options}").unwrap();
        for choice in process.reply(merged(&base, &options)).await["choices"].as_array().unwrap() {
            writeln!(text, "{}", choice["text"]).unwrap();
        }
    }
    insta::assert_snapshot!(text);
}
