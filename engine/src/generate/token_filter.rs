//! `bad_words` and `allowed_token_ids`.

use std::collections::BTreeSet;
use std::sync::Arc;

use inflight_kernels::TokenMask;
use inflight_protocol::lenient;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::frontend::Frontend;
use crate::frontend::checks::known_tokens;
use crate::sampler::TokenFilter;

const MAX_BAD_WORDS: usize = 1024;
const MAX_BAD_WORD_BYTES: usize = 256;

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(rename = "TokenFilter")]
pub struct TokenFilterSpec {
    /// The reply does not complete the tokens of any of these, with or without a space before it.
    pub bad_words: Option<Vec<String>>,
    /// The reply has no other tokens.
    #[serde(default, deserialize_with = "lenient::optional_list")]
    pub allowed_token_ids: Option<Vec<u32>>,
}

impl TokenFilterSpec {
    pub(super) fn resolve(self, has_grammar: bool, frontend: &Frontend) -> Result<TokenFilter, ApiError> {
        let allowed_ids = self.allowed_token_ids.as_deref();
        let allowed = allowed_ids.map(|tokens| mask_of(tokens, frontend.model.vocab_size)).transpose()?;
        if allowed.is_some() && has_grammar {
            let message =
                "allowed_token_ids cannot be used with a constraint, a strict tool or a call that is required";
            return Err(ApiError::invalid("allowed_token_ids", message));
        }
        let bad_sequences = spell(&self.bad_words.unwrap_or_default(), frontend)?;
        let is_banned = |&token: &u32| bad_sequences.binary_search(&vec![token]).is_ok();
        if allowed_ids.is_some_and(|tokens| tokens.iter().all(is_banned)) {
            return Err(ApiError::invalid("bad_words", "bad_words rules out all of allowed_token_ids"));
        }
        Ok(TokenFilter { allowed: allowed.map(Arc::new), bad_sequences })
    }
}

fn mask_of(tokens: &[u32], vocab_size: usize) -> Result<TokenMask, ApiError> {
    if tokens.is_empty() {
        return Err(ApiError::invalid("allowed_token_ids", "allowed_token_ids is empty; leave it out to allow all"));
    }
    known_tokens("allowed_token_ids", tokens.iter().copied(), vocab_size)?;
    let mut words = vec![0; vocab_size.div_ceil(32)];
    for &token in tokens {
        words[token as usize / 32] |= 1 << (token % 32);
    }
    Ok(TokenMask(words))
}

/// Sorted.
fn spell(words: &[String], frontend: &Frontend) -> Result<Arc<[Vec<u32>]>, ApiError> {
    if words.len() > MAX_BAD_WORDS || words.iter().any(|word| word.len() > MAX_BAD_WORD_BYTES) {
        let message = format!("bad_words takes at most {MAX_BAD_WORDS} strings of at most {MAX_BAD_WORD_BYTES} bytes");
        return Err(ApiError::invalid("bad_words", message));
    }
    let mut sequences = BTreeSet::new();
    // Forms send an empty string for a field that was left blank.
    for word in words.iter().map(|word| word.trim_start_matches(' ')).filter(|word| !word.is_empty()) {
        sequences.insert(frontend.encode("bad_words", word, false)?);
        sequences.insert(frontend.encode("bad_words", &format!(" {word}"), false)?);
    }
    // The model cannot write a token that only the tokenizer has.
    sequences.retain(|tokens| tokens.iter().all(|&token| (token as usize) < frontend.model.vocab_size));
    Ok(sequences.into_iter().collect())
}
