//! Rewrites a chat's messages into what a template can take. Each has a `role` and a `content`.

use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json};

use crate::parsers::ToolFormat;

/// Mistral's templates refuse any other length.
pub const MISTRAL_ID_LENGTH: usize = 9;

fn text(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

/// Puts the functions, and how to call them, into the first message.
pub fn offer_in_text(messages: &mut [Value], tools: &[Value], format: ToolFormat) {
    let functions: String = tools.iter().map(|tool| format!("{}\n", tool["function"])).collect();
    let example = format.write_calls([("NAME", &json!({}))]);
    let offer = format!("You can call these functions:\n{functions}To call one, answer in this form:\n{example}");
    // Not a message of its own, since some templates take no system message.
    let first = &mut messages[0];
    first["content"] = match (first["role"] == "system", text(first)) {
        (true, own) => format!("{own}\n\n{offer}").into(),
        (false, own) => format!("{offer}\n\n{own}").into(),
    };
}

/// Phi-4-mini's template takes the functions as text, in a field of the system message.
pub fn offer_in_system_message(messages: &mut Vec<Value>, tools: &[Value]) {
    if messages[0]["role"] != "system" {
        messages.insert(0, json!({"role": "system", "content": "You are a helpful assistant with some tools."}));
    }
    messages[0]["tools"] = Value::from_iter(tools.iter().map(|tool| tool["function"].clone())).to_string().into();
}

/// gpt-oss's template shows the thought behind a call under this name, and refuses it beside content.
pub fn copy_reasoning_to_thinking(message: &mut Value) {
    if let Some(reasoning) = message.get("reasoning_content").filter(|_| text(message).is_empty()).cloned()
        && let Some(fields) = message.as_object_mut()
    {
        fields.entry("thinking").or_insert(reasoning);
    }
}

/// Gemma 4's template would write the text after the calls' results, and end the turn in which the model is to go on.
/// gpt-oss's would write it in place of the reasoning.
pub fn move_text_of_calls_to_reasoning(message: &mut Value) {
    if message.get("tool_calls").is_none() || text(message).is_empty() {
        return;
    }
    let reasoning = format!("{}\n{}", message["reasoning_content"].as_str().unwrap_or_default(), text(message));
    for field in ["reasoning", "reasoning_content"] {
        message[field] = reasoning.trim().into();
    }
    message["content"] = "".into();
}

/// gpt-oss's template drops every system or developer message but one that comes first.
pub fn join_instructions(messages: Vec<Value>) -> Vec<Value> {
    let (mut instructions, others): (Vec<_>, Vec<_>) = messages.into_iter().partition(is_instruction);
    let joined = instructions.iter().map(text).collect::<Vec<_>>().join("\n\n");
    instructions.truncate(1);
    if let Some(first) = instructions.first_mut() {
        first["content"] = joined.into();
    }
    instructions.extend(others);
    instructions
}

/// For a template that takes one system message, at the start, and then roles that alternate. Later instructions stay
/// in their place as the user's words, so that the prompt's start stays the same from turn to turn.
pub fn with_alternating_roles(messages: &[Value]) -> Vec<Value> {
    let mut turns: Vec<Value> = Vec::new();
    for mut message in messages.iter().cloned() {
        if is_instruction(&message) {
            let is_at_start = turns.last().is_none_or(is_instruction);
            message["role"] = if is_at_start { "system" } else { "user" }.into();
        }
        match turns.last_mut() {
            Some(last) if last["role"] == message["role"] && last["role"] != "tool" && last["tool_calls"].is_null() => {
                let mut joined = last["content"].take();
                if let Value::String(joined) = &mut joined {
                    *joined += "\n\n";
                    *joined += text(&message);
                }
                message["content"] = joined;
                *last = message;
            }
            _ => turns.push(message),
        }
    }
    turns
}

fn is_instruction(message: &Value) -> bool {
    message["role"] == "system" || message["role"] == "developer"
}

/// The results of one turn's calls become one message, so that the roles still alternate. Without a `result_role` it is
/// from the user, and has tags.
pub fn move_calls_into_text(mut messages: Vec<Value>, format: ToolFormat, result_role: Option<&str>) -> Vec<Value> {
    let turns = messages.chunk_by_mut(|one, next| one["role"] == "tool" && next["role"] == "tool");
    let rewrite = |turn: &mut [Value]| {
        if turn[0]["role"] == "tool" {
            if let Some(role) = result_role {
                return json!({"role": role, "content": turn.iter().map(text).collect::<Vec<_>>().join("\n")});
            }
            let results: Vec<_> =
                turn.iter().map(|result| format!("<tool_response>\n{}\n</tool_response>", text(result))).collect();
            return json!({"role": "user", "content": results.join("\n")});
        }
        let mut message = turn[0].take();
        if let Some(Value::Array(calls)) = message.as_object_mut().and_then(|fields| fields.shift_remove("tool_calls"))
        {
            let calls = calls
                .iter()
                .map(|call| (call["function"]["name"].as_str().unwrap_or_default(), &call["function"]["arguments"]));
            message["content"] = format!("{}\n{}", text(&message), format.write_calls(calls)).trim_start().into();
        }
        message
    };
    turns.map(rewrite).collect()
}

/// Llama's templates refuse a turn with several calls, and gpt-oss's shows only the first. Each gets a turn of its own, followed by its result.
pub fn one_call_a_turn(messages: &[Value]) -> Vec<Value> {
    let mut turns = Vec::new();
    for exchange in messages.chunk_by(|_, next| next["role"] == "tool") {
        let Some(calls) = exchange[0]["tool_calls"].as_array().filter(|calls| calls.len() > 1) else {
            turns.extend_from_slice(exchange);
            continue;
        };
        let mut results: HashMap<_, VecDeque<_>> = HashMap::new();
        for result in &exchange[1..] {
            results.entry(&result["tool_call_id"]).or_default().push_back(result);
        }
        for (index, call) in calls.iter().enumerate() {
            let mut turn = if index == 0 { exchange[0].clone() } else { json!({"role": "assistant", "content": ""}) };
            turn["tool_calls"] = json!([call]);
            turns.push(turn);
            turns.extend(results.get_mut(&call["id"]).and_then(VecDeque::pop_front).cloned());
        }
        for result in &exchange[1..] {
            turns.extend(results.get_mut(&result["tool_call_id"]).and_then(VecDeque::pop_front).cloned());
        }
    }
    turns
}

/// A history may come from another model, with ids of another form.
pub fn shorten_ids(message: &mut Value) {
    let shorten = |id: Option<&mut Value>| {
        let Some(Value::String(id)) = id else { return };
        if id.len() != MISTRAL_ID_LENGTH || !id.chars().all(|letter| letter.is_ascii_alphanumeric()) {
            *id = blake3::hash(id.as_bytes()).to_hex()[..MISTRAL_ID_LENGTH].to_owned();
        }
    };
    shorten(message.get_mut("tool_call_id"));
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
    for call in calls.into_iter().flatten() {
        shorten(call.get_mut("id"));
    }
}
