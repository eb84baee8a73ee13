//! Responses and Anthropic's messages, beside chats. `wire` has the bytes of their replies.

use std::sync::Arc;
use std::time::Duration;

use inflight_engine::stats::FinishReason;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::{END, Script, Server, assert_says, merged};

const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const SHOWS_ALL: &str = "{{ tools | tojson }}{{ messages | tojson }}{# <tool_call> tool_calls <think> #}~";
const INSISTS_ON_TURNS: &str = "{% for message in messages %}\
    {% if not loop.first and message.role in ['system', messages[loop.index0 - 1].role] %}\
    {{ raise_exception('roles must alternate') }}{% endif %}[{{ message.role }}]{{ message.content }}{% endfor %}~";

fn greetings() -> [(&'static str, Value); 2] {
    [
        (RESPONSES, json!({"input": "Hi", "max_output_tokens": 200})),
        (MESSAGES, json!({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 200})),
    ]
}

async fn wanting(reply: &str) -> Server {
    Server::templated(Script::wanting(reply.bytes().map(u32::from)), SHOWS_ALL, "<pad>", &[]).await
}

/// What the model is given.
async fn prompt_of(template: &str, path: &str, body: Value) -> String {
    let seen = Arc::new(Mutex::new(String::new()));
    let own = Arc::clone(&seen);
    let script = Script::new(move |tokens| {
        *own.lock() = tokens.iter().map(|&token| char::from(token as u8)).collect();
        END
    });
    let reply = Server::templated(script, template, "<pad>", &[]).await.post_to(path, body).await;
    assert!(reply["error"].is_null(), "{reply}");
    seen.lock().clone()
}

#[tokio::test]
async fn one_conversation_makes_one_prompt_in_each_dialect() {
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}}});
    let call = |id: &str| json!({"id": id, "type": "function", "function": {"name": "f", "arguments": "{\"a\": 1}"}});
    let chat = json!({
        "tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters": schema}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "Ok", "reasoning": "Hm", "tool_calls": [call("c1"), call("c2")]},
            {"role": "tool", "content": "one", "tool_call_id": "c1"},
            {"role": "tool", "content": "Error: two", "tool_call_id": "c2"},
            {"role": "user", "content": "So?"},
        ],
    });
    let call = |id: &str| json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{\"a\": 1}"});
    let response = json!({
        "tools": [{"type": "function", "name": "f", "description": "d", "parameters": schema, "strict": false}],
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Ok"}]},
            call("c1"),
            call("c2"),
            {"type": "function_call_output", "call_id": "c1", "output": "one"},
            {"type": "function_call_output", "call_id": "c2", "output": "Error: two"},
            {"role": "User", "content": "So?"},
        ],
    });
    let call = |id: &str| json!({"type": "tool_use", "id": id, "name": "f", "input": {"a": 1}});
    let text = |text: &str| json!({"type": "text", "text": text});
    let message = json!({
        "max_tokens": 64000,
        "tools": [{"name": "f", "description": "d", "input_schema": schema, "cache_control": {"type": "ephemeral"}}],
        "system": [text("x-anthropic-billing-header: cch=1f3a;"), text("Be brief.")],
        "messages": [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, text("Ok"), call("c1"), call("c2")]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": [text("one")]},
                {"type": "tool_result", "tool_use_id": "c2", "content": "two", "is_error": true},
                text("So?"),
            ]},
        ],
    });
    // Templates find a message's fields by name, so their order is no part of a prompt.
    let template = SHOWS_ALL.replace("messages | tojson", "messages | tojson(sort_keys=true)");
    let expected = prompt_of(&template, "/v1/chat/completions", chat).await;
    assert!(["Be brief.", "Hm", "c2", "integer", "So?"].iter().all(|part| expected.contains(part)), "{expected}");
    assert_eq!(prompt_of(&template, RESPONSES, response).await, expected);
    assert_eq!(prompt_of(&template, MESSAGES, message.clone()).await, expected);
    let server = Server::templated(Script::alphabet(), &template, "<pad>", &[]).await;
    assert_eq!(server.post_to("/v1/messages/count_tokens", message).await["input_tokens"], expected.len());
}

#[tokio::test]
async fn a_template_that_insists_on_turns_gets_them() {
    let turns = [("developer", "B"), ("user", "C"), ("user", "D"), ("assistant", "E"), ("system", "F"), ("user", "G")];
    let input = turns.map(|(role, content)| json!({"role": role, "content": content}));
    let prompt = prompt_of(INSISTS_ON_TURNS, RESPONSES, json!({"instructions": "A", "input": input})).await;
    assert_eq!(prompt, "[system]A\n\nB[user]C\n\nD[assistant]E[user]F\n\nG~");
}

#[tokio::test]
async fn allowed_tools_are_the_only_ones_offered() {
    let tools = ["wanted", "other"].map(|name| json!({"type": "function", "name": name}));
    let choice = json!({"type": "allowed_tools", "mode": "auto", "tools": [tools[0]]});
    let prompt = prompt_of(SHOWS_ALL, RESPONSES, json!({"input": "Hi", "tools": tools, "tool_choice": choice})).await;
    assert!(prompt.contains("wanted") && !prompt.contains("other"), "{prompt}");
}

#[tokio::test]
async fn each_call_counts_while_it_runs_and_its_record_has_every_gap() {
    for (path, body) in greetings() {
        let script = Script::wanting([97, 98]).taking(&[30, 7, 9]).paused();
        let server = Server::templated(script, SHOWS_ALL, "<pad>", &[]).await;
        let (events, ()) = tokio::join!(server.events(path, body.clone()), async {
            server.counts_become([1, 1, 0]).await;
            server.script.allow(3);
        });
        assert!(["response.completed", "message_stop"].contains(&events.last().unwrap()["type"].as_str().unwrap()));
        let record = &server.records(1).await[0];
        assert_eq!(record.time_to_first_token, Some(Duration::from_millis(30)));
        assert_eq!(record.inter_token_latencies, [7, 9].map(Duration::from_millis));

        let socket = server.open_at(path, &body).await;
        server.counts_become([1, 1, 0]).await;
        drop(socket);
        server.counts_become([0, 0, 0]).await;
        server.script.resume();
        assert_eq!(server.records(2).await[1].finish_reason, FinishReason::Abort);
    }
}

#[tokio::test]
async fn a_failure_within_a_stream_is_that_dialects_error_event() {
    for (path, body) in greetings() {
        let server = Server::start(Script::alphabet().paused()).await;
        server.script.allow(1);
        let (events, ()) = tokio::join!(server.events(path, body), async {
            server.script.reaches_step(2).await;
            server.script.fail();
            server.script.resume();
        });
        let error = events.iter().find(|event| event["type"] == "error").unwrap();
        assert_says(error["error"]["message"].as_str().unwrap(), "fell off the bus");
        assert!(!events.iter().any(|event| event["type"] == "message_stop" || event["type"] == "response.completed"));
    }
}

#[tokio::test]
async fn a_streamed_call_that_breaks_off_is_not_given_as_one_to_run() {
    let server = wanting(r#"<tool_call>{"name": "f", "arguments": {"a": 1, "b":"#).await;
    let tools = json!({"tools": [{"name": "f"}]});
    let [response, message] = greetings().map(|(_, body)| merged(&body, &tools));
    let events = server.events(RESPONSES, response).await;
    let item = &events.last().unwrap()["response"]["output"][0];
    assert_eq!((&item["type"], &item["status"]), (&json!("function_call"), &json!("incomplete")));
    let events = server.events(MESSAGES, message).await;
    assert_eq!(events[events.len() - 2]["delta"]["stop_reason"], "end_turn");
}

#[tokio::test]
async fn a_message_has_a_thought_only_if_one_is_asked_for() {
    let server = wanting("<think>Hm</think>Ok").await;
    let [_, (_, body)] = greetings();
    for (thinking, first) in [
        (json!(null), "text"),
        (json!({"type": "enabled", "budget_tokens": 1024}), "thinking"),
        (json!({"type": "adaptive", "display": "omitted"}), "text"),
    ] {
        let reply = server.post_to(MESSAGES, merged(&body, &json!({"thinking": thinking}))).await;
        assert_eq!(reply["content"][0]["type"], first, "{reply}");
    }
}

#[tokio::test]
async fn bad_input_is_refused_by_its_name_in_that_dialect() {
    let server = wanting("").await;
    let [(_, response), (_, message)] = greetings();
    let with_calls = json!([{"role": "assistant", "content": "", "tool_calls": [{"id": "c"}]}]);
    for (fields, words) in [
        (json!({"input": null}), "input"),
        (json!({"input": [{"role": "robot", "content": "a"}]}), "input[0].role: expected one of"),
        (json!({"input": [{"type": "function_call_output", "output": "a"}]}), "input[0].call_id"),
        (json!({"input": [{"type": "item_reference", "id": "msg_1"}]}), "set `store` to false"),
        (json!({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}), "input[0].content"),
        (json!({"input": with_calls}), "input[0].tool_calls: this route takes each call as a function_call"),
        (json!({"conversation": "conv_1"}), "send the whole conversation"),
        (json!({"max_tokens": 5}), "max_tokens: this route takes it as max_output_tokens"),
        (json!({"tools": [{"type": "function", "function": {"name": "f"}}]}), "tools[0].name"),
        (json!({"tools": [{"name": "f", "input_schema": {}}]}), "tools[0].input_schema: this route takes it as param"),
        (json!({"text": {"format": {"type": "json_schema"}}}), "text.format.schema"),
        (json!({"reasoning": {"effort": "loud"}}), "reasoning.effort"),
    ] {
        assert_says(&server.refusal_at(RESPONSES, &merged(&response, &fields)).await, words);
    }
    for (fields, words) in [
        (json!({"max_tokens": null}), "max_tokens: it is required"),
        (json!({"messages": []}), "messages is empty"),
        (json!({"messages": [{"role": "user", "content": [{"type": "image"}]}]}), "messages[0].content[0]"),
        (json!({"messages": [{"role": "user", "content": "a".repeat(3000)}]}), "prompt is too long"),
        (json!({"messages": with_calls}), "messages[0].tool_calls"),
        (json!({"stop_sequences": vec!["a"; 5000]}), "stop_sequences"),
        (json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}), "tools[0].type"),
        (json!({"tools": [{"name": "f", "parameters": {}}]}), "tools[0].parameters: this route takes it as input_"),
        (json!({"thinking": {"type": "deep"}}), "thinking.type"),
    ] {
        assert_says(&server.refusal_at(MESSAGES, &merged(&message, &fields)).await, words);
    }
}
