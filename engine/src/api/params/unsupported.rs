//! Parameters of OpenAI's or vLLM's that would change the reply and are not implemented. Ignoring one would give a
//! wrong answer that looks right.

use std::collections::HashMap;

use inflight_protocol::lenient::Lenient;
use inflight_serving::ApiError;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::http::JsonBody;

/// Each parameter with the JSON values, besides null, that ask for nothing.
pub type Unsupported = [(&'static str, &'static [&'static str])];

pub const FOR_GENERATION: &Unsupported = &[
    ("audio", &[]),
    ("best_of", &["1"]),
    ("chat_template", &[]),
    ("documents", &["[]"]),
    ("function_call", &[r#""none""#, r#""auto""#]),
    ("functions", &["[]"]),
    ("kv_transfer_params", &["{}"]),
    ("logits_processors", &["[]"]),
    ("logprob_token_ids", &["[]"]),
    ("modalities", &[r#"["text"]"#]),
    ("prompt_embeds", &[]),
    ("repetition_detection", &[]),
    ("return_prompt_text", &["false"]),
    ("return_tokens_as_token_ids", &["false"]),
    ("spaces_between_special_tokens", &["true"]),
    ("structural_tag", &[]),
    ("suffix", &[r#""""#]),
    ("thinking_token_budget", &[]),
    ("use_beam_search", &["false"]),
];

pub fn refuse_unsupported(body: &JsonBody, unsupported: &Unsupported) -> Result<(), ApiError> {
    let fields: HashMap<String, &RawValue> = body.parse()?;
    for (name, neutral) in unsupported {
        let Some(given) = fields.get(*name) else { continue };
        if neutral.iter().chain(&["null"]).any(|neutral| means_the_same(given.get(), neutral)) {
            continue;
        }
        if neutral.is_empty() {
            return Err(ApiError::unsupported(name));
        }
        return Err(ApiError::invalid(
            name,
            format!("{name} is not supported here, except as {}", neutral.join(" or ")),
        ));
    }
    Ok(())
}

/// Each pair is another API's name for a parameter, and this route's.
pub fn refuse_other_names(body: &JsonBody, names: &[(&str, &str)]) -> Result<(), ApiError> {
    let fields: HashMap<String, Option<IgnoredAny>> = body.parse()?;
    match names.iter().find(|(other, _)| fields.get(*other).is_some_and(Option::is_some)) {
        Some((other, own)) => Err(ApiError::schema(other, format!("this route takes it as {own}"))),
        None => Ok(()),
    }
}

/// Both are JSON. `1`, `1.0` and `"1"` are the same, and so are `false` and `"false"`.
fn means_the_same(given: &str, neutral: &str) -> bool {
    match serde_json::from_str(neutral) {
        Ok(Value::Bool(neutral)) => serde_json::from_str(given).ok() == Some(Lenient(neutral)),
        Ok(Value::Number(neutral)) => serde_json::from_str(given).ok() == neutral.as_f64().map(Lenient),
        neutral => serde_json::from_str::<Value>(given).ok() == neutral.ok(),
    }
}
