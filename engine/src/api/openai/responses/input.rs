//! From a response's instructions and input items to a chat's messages.

use inflight_serving::ApiError;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::api::params::messages::arguments_for_template;
use crate::api::params::turns::{Item, Turns};
use crate::http::{JsonBody, parse_part};

pub fn read_messages(instructions: Option<&str>, input: &RawValue, body: &JsonBody) -> Result<Vec<Value>, ApiError> {
    let mut turns = Turns::default();
    if let Some(instructions) = instructions.filter(|text| !text.is_empty()) {
        turns.start("system").texts.push(instructions.to_owned());
    }
    match input.get().chars().next() {
        Some('"') => turns.start("user").texts.push(parse_part("input", input.get())?),
        Some('[') => {
            for (index, item) in parse_part::<Vec<Map<String, Value>>>("input", input.get())?.into_iter().enumerate() {
                add_item(Item { path: format!("input[{index}]"), fields: item.into() }, &mut turns, body)?;
            }
        }
        _ => return Err(ApiError::schema("input", "expected a string or a list of items")),
    }
    Ok(turns.into_messages())
}

/// The items of one of the assistant's turns follow one another, and become one message.
fn add_item(mut item: Item, turns: &mut Turns, body: &JsonBody) -> Result<(), ApiError> {
    let is_reference = item.fields["role"].is_null() && item.fields["id"].is_string();
    match item.kind().as_deref().unwrap_or(if is_reference { "item_reference" } else { "message" }) {
        "message" => {
            let role = item.role(&["user", "assistant", "system", "developer"])?;
            if item.fields["content"].is_null() && role != "assistant" {
                return Err(item.error("content", "expected a string or a list of text parts"));
            }
            item.refuse_tool_calls("a function_call item")?;
            let goes_on = role == "assistant" && !turns.ends_in_assistants_text();
            let turn = if goes_on { turns.continued(role) } else { turns.start(role) };
            turn.texts.push(item.text("content")?);
        }
        "reasoning" => {
            let thought = item.text("content")?;
            let thought = if thought.is_empty() { item.text("summary")? } else { thought };
            if !thought.is_empty() {
                turns.continued("assistant").reasoning.push(thought);
            }
        }
        "function_call" => {
            let arguments = arguments_for_template(item.fields["arguments"].take(), body)?;
            turns.continued("assistant").add_call(item.string("call_id")?, item.string("name")?, arguments);
        }
        "function_call_output" => turns.add_result(item.string("call_id")?, item.text("output")?),
        "item_reference" => {
            return Err(item.error("id", "this server stores nothing; set `store` to false, and send the item itself"));
        }
        other => {
            let known = "message, reasoning, function_call and function_call_output";
            return Err(item.error("type", format!("{other:.64} is not supported; {known} are")));
        }
    }
    Ok(())
}
