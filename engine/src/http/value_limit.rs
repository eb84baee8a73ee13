//! Limits the JSON values that one body makes, before any is built.
//!
//! Messages, tools and schemas are read into trees. There `[0]` takes 300 bytes, a hundred times its text.

use std::cell::Cell;

use inflight_serving::ApiError;
use serde::Deserialize;
use serde_json::value::RawValue;

/// A history of a million tokens, with thousands of calls and 500 tools, has about 80,000 values in 4 MiB.
const VALUES_IN_ANY_BODY: usize = 65_536;
const BYTES_FOR_EACH_FURTHER_VALUE: usize = 128;

pub struct ValueLimit {
    limit: usize,
    num_counted: Cell<usize>,
}

/// The fields that are read into plain lists of numbers, which take little room.
#[derive(Default, Deserialize)]
struct TokenFields<'a> {
    #[serde(borrow)]
    prompt: Option<&'a RawValue>,
    #[serde(borrow)]
    tokens: Option<&'a RawValue>,
    #[serde(borrow)]
    logit_bias: Option<&'a RawValue>,
    #[serde(borrow)]
    allowed_token_ids: Option<&'a RawValue>,
    /// Unless it has objects: the items of a response are read into trees.
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

impl ValueLimit {
    pub fn for_body(json: &str) -> Result<Self, ApiError> {
        let limit =
            Self { limit: VALUES_IN_ANY_BODY + json.len() / BYTES_FOR_EACH_FURTHER_VALUE, num_counted: 0.into() };
        // A body that is not JSON gets its error later.
        let fields: TokenFields = serde_json::from_str(json).unwrap_or_default();
        let input = fields.input.filter(|input| !input.get().contains('{'));
        let token_fields =
            [fields.prompt, fields.tokens, fields.logit_bias, fields.allowed_token_ids, input].into_iter().flatten();
        let num_exempt: usize = token_fields.map(|field| count_inner_values(field.get())).sum();
        limit.add(count_inner_values(json) - num_exempt)?;
        Ok(limit)
    }

    /// Counts JSON that the body has as a string, and that is about to be built.
    pub fn add_quoted(&self, json: &str) -> Result<(), ApiError> {
        self.add(count_inner_values(json))
    }

    fn add(&self, count: usize) -> Result<(), ApiError> {
        self.num_counted.update(|before| before + count);
        if self.num_counted.get() > self.limit {
            let problem = format!("it has more than {} JSON values, the most for a body of its size", self.limit);
            return Err(ApiError::schema("", problem).because("the body has too many JSON values"));
        }
        Ok(())
    }
}

/// Each value within a list or an object follows a bracket or a comma.
fn count_inner_values(json: &str) -> usize {
    let mut count = 0;
    let mut is_in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => _ = bytes.next(),
            b'[' | b'{' | b',' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}
