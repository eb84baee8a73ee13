//! From texts to the runner's inputs, cut as sentence-transformers cuts them: the special tokens always stay.

use inflight_serving::ApiError;
use tokio_util::sync::CancellationToken;

use super::{PoolingModel, Texts};
use crate::frontend::checks::known_tokens;
use crate::model::PoolingInput;
use crate::text::{Cut, Tokenizer};

/// Of a longer text only this much is tokenized. It is four times what prose and code take.
const READ_BYTES_PER_TOKEN: usize = 16;
const ALWAYS_READ_BYTES: usize = 64 << 10;

pub struct InputEncoder<'a> {
    pub model: &'a PoolingModel,
    pub cut: Cut,
    pub add_special_tokens: bool,
    pub client_gone: &'a CancellationToken,
}

impl InputEncoder<'_> {
    pub fn singles(&self, Texts { param, list }: &Texts) -> Result<Vec<PoolingInput>, ApiError> {
        let cut = Cut { max_tokens: self.room_for_text(false)?, ..self.cut };
        let mut inputs = Vec::new();
        for text in list {
            let mut tokens = self.tokenize(param, &self.model.settings.default_prompt, text)?;
            cut.apply(&mut tokens);
            inputs.push(self.input(param, &tokens, None)?);
        }
        Ok(inputs)
    }

    /// Each document with its own query, or with the only one.
    pub fn pairs(&self, queries: &Texts, documents: &Texts) -> Result<Vec<PoolingInput>, ApiError> {
        let room = self.room_for_text(true)?;
        let mut query = Vec::new();
        let mut inputs = Vec::new();
        for (index, document) in documents.list.iter().enumerate() {
            if let Some(text) = queries.list.get(index) {
                query = self.tokenize(queries.param, &self.model.settings.default_prompt, text)?;
            }
            let mut pair = [query.clone(), self.tokenize(documents.param, "", document)?];
            let lengths = cut_longer_first(pair.each_ref().map(Vec::len), room);
            for (tokens, max_tokens) in pair.iter_mut().zip(lengths) {
                Cut { max_tokens, ..self.cut }.apply(tokens);
            }
            inputs.push(self.input(documents.param, &pair[0], Some(&pair[1]))?);
        }
        Ok(inputs)
    }

    /// Ids get no special tokens, and keep those that they have.
    pub fn of_tokens(&self, param: &str, lists: Vec<Vec<u32>>) -> Result<Vec<PoolingInput>, ApiError> {
        let mut inputs = Vec::new();
        for tokens in lists {
            let inner = without_special_tokens(&self.model.tokenizer, &tokens);
            let encoder = Self { add_special_tokens: inner.is_some(), ..*self };
            let mut kept = inner.unwrap_or(&tokens).to_vec();
            Cut { max_tokens: encoder.room_for_text(false)?, ..self.cut }.apply(&mut kept);
            inputs.push(encoder.input(param, &kept, None)?);
        }
        Ok(inputs)
    }

    fn room_for_text(&self, is_pair: bool) -> Result<usize, ApiError> {
        let num_special = if self.add_special_tokens { self.model.tokenizer.num_special_tokens(is_pair) } else { 0 };
        if self.cut.max_tokens <= num_special {
            let message = format!("truncate_prompt_tokens must leave room beside the {num_special} special tokens");
            return Err(ApiError::invalid("truncate_prompt_tokens", message));
        }
        Ok(self.cut.max_tokens - num_special)
    }

    fn tokenize(&self, param: &str, prompt: &str, text: &str) -> Result<Vec<u32>, ApiError> {
        if self.client_gone.is_cancelled() {
            return Err(ApiError::unavailable("the client has gone"));
        }
        let max_bytes = (self.cut.max_tokens * READ_BYTES_PER_TOKEN).max(ALWAYS_READ_BYTES);
        let mut text = format!("{prompt}{}", self.cut.kept_end(text, max_bytes));
        if self.model.settings.lowers_case {
            text = text.to_lowercase();
        }
        self.model.tokenizer.encode(&text, false).map_err(|error| cannot_tokenize(param, &error))
    }

    fn input(&self, param: &str, first: &[u32], second: Option<&[u32]>) -> Result<PoolingInput, ApiError> {
        let (tokens, types) = if self.add_special_tokens {
            self.model.tokenizer.with_special_tokens(first, second).map_err(|error| cannot_tokenize(param, &error))?
        } else {
            ([first, second.unwrap_or_default()].concat(), Vec::new())
        };
        if tokens.is_empty() {
            return Err(ApiError::invalid(param, format!("{param} has an entry with no tokens")));
        }
        known_tokens(param, tokens.iter().copied(), self.model.info.vocab_size)?;
        let second_text_start = types.iter().position(|&kind| kind > 0).filter(|_| self.model.has_token_types);
        Ok(PoolingInput { tokens, second_text_start })
    }
}

fn cannot_tokenize(param: &str, error: &anyhow::Error) -> ApiError {
    ApiError::invalid(param, format!("cannot tokenize: {error}"))
}

/// `None` unless `tokens` begin and end with those that the tokenizer puts around a text.
pub fn without_special_tokens<'a>(tokenizer: &Tokenizer, tokens: &'a [u32]) -> Option<&'a [u32]> {
    const TEXT: u32 = u32::MAX;
    let (example, _) = tokenizer.with_special_tokens(&[TEXT], None).ok()?;
    let text_start = example.iter().position(|&token| token == TEXT)?;
    tokens.strip_prefix(&example[..text_start])?.strip_suffix(&example[text_start + 1..])
}

/// The most that each text of a pair may keep. The shorter loses nothing until the two are as long.
fn cut_longer_first([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    if first <= second { [shorter, room - shorter] } else { [room - shorter, shorter] }
}
