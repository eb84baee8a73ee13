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

#[derive(Clone, Copy)]
pub struct Truncation {
    /// `None` is as many as fit.
    pub max_tokens: Option<usize>,
    pub side: Option<TruncationSide>,
}

impl TruncationParams {
    /// `None` if the request asks for no cut.
    pub fn check(self, max_model_len: usize) -> Result<Option<Truncation>, ApiError> {
        let side = match self.truncation_side.map(|side| side.to_lowercase()).as_deref() {
            None => None,
            Some("left") => Some(TruncationSide::Left),
            Some("right") => Some(TruncationSide::Right),
            Some(_) => return Err(ApiError::invalid("truncation_side", "truncation_side must be left or right")),
        };
        let max_tokens = match self.truncate_prompt_tokens {
            None => return Ok(None),
            Some(-1) => None,
            Some(count) if (1..=max_model_len as i64).contains(&count) => Some(count as usize),
            Some(count) => {
                let message = format!("truncate_prompt_tokens must be -1 or from 1 to {max_model_len}, not {count}");
                return Err(ApiError::invalid("truncate_prompt_tokens", message));
            }
        };
        Ok(Some(Truncation { max_tokens, side }))
    }
}
