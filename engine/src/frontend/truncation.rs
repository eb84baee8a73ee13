//! `truncate_prompt_tokens` and `truncation_side`.

use inflight_protocol::lenient;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::TruncationSide;

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Truncation")]
pub struct TruncationParams {
    /// Cuts each input to this many tokens. -1 cuts it to what fits.
    #[serde(default, deserialize_with = "lenient::option")]
    truncate_prompt_tokens: Option<i64>,
    /// The end that is cut: `left` or `right`.
    truncation_side: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub struct Truncation {
    pub length: Option<CutLength>,
    pub side: Option<TruncationSide>,
}

#[derive(Clone, Copy)]
pub enum CutLength {
    WhatFits,
    Tokens(usize),
}

impl TruncationParams {
    pub fn check(self, max_model_len: usize) -> Result<Truncation, ApiError> {
        let side = match self.truncation_side.map(|side| side.to_lowercase()).as_deref() {
            None => None,
            Some("left") => Some(TruncationSide::Left),
            Some("right") => Some(TruncationSide::Right),
            Some(_) => return Err(ApiError::invalid("truncation_side", "truncation_side must be left or right")),
        };
        let length = match self.truncate_prompt_tokens {
            None => None,
            Some(-1) => Some(CutLength::WhatFits),
            Some(count) if (1..=max_model_len as i64).contains(&count) => Some(CutLength::Tokens(count as usize)),
            Some(count) => {
                let message = format!("truncate_prompt_tokens must be -1 or from 1 to {max_model_len}, not {count}");
                return Err(ApiError::invalid("truncate_prompt_tokens", message));
            }
        };
        Ok(Truncation { length, side })
    }
}
