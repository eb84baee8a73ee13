//! From texts to the runner's inputs, cut as sentence-transformers cuts them: the special tokens always stay.

use inflight_serving::ApiError;
use tokio_util::sync::CancellationToken;

use super::{PoolingModel, Texts};
use crate::frontend::checks::known_tokens;
use crate::model::PoolingInput;
use crate::text::{Cut, Tokenizer};

/// A long text is not tokenized whole. This is four times what prose and code take.
const READ_BYTES_PER_TOKEN: usize = 16;
/// How far a text is read that has too few tokens in that much.
const FURTHER_READ_BYTES: usize = 64 << 10;

/// Collects the inputs of one call.
pub struct InputEncoder<'a> {
    model: &'a PoolingModel,
    options: EncodingOptions<'a>,
    pub inputs: Vec<PoolingInput>,
    num_tokens: usize,
}

pub struct EncodingOptions<'a> {
    pub cut: Cut,
    pub add_special_tokens: bool,
    /// It goes before each text, or each pair.
    pub prompt: &'a str,
    pub max_tokens_in_call: usize,
    pub client_gone: &'a CancellationToken,
}

impl<'a> InputEncoder<'a> {
    pub fn new(model: &'a PoolingModel, options: EncodingOptions<'a>) -> Self {
        Self { model, options, inputs: Vec::new(), num_tokens: 0 }
    }

    pub fn add_texts(&mut self, Texts { param, list }: &Texts) -> Result<(), ApiError> {
        for text in list {
            let tokens = self.tokenize(param, self.options.prompt, text)?;
            self.add(param, tokens, None, self.options.add_special_tokens)?;
        }
        Ok(())
    }

    /// Each document with its own query, or with the only one.
    pub fn add_pairs(&mut self, queries: &Texts, documents: &Texts) -> Result<(), ApiError> {
        let tokenize_query = |text: &String| self.tokenize(queries.param, self.options.prompt, text);
        let queries: Vec<_> = queries.list.iter().map(tokenize_query).collect::<Result<_, _>>()?;
        for (document, query) in documents.list.iter().zip(queries.iter().cycle()) {
            let document = self.tokenize(documents.param, "", document)?;
            self.add(documents.param, query.clone(), Some(document), self.options.add_special_tokens)?;
        }
        Ok(())
    }

    /// Ids get no special tokens. Those that they have survive a cut.
    pub fn add_ids(&mut self, param: &str, lists: &[Vec<u32>]) -> Result<(), ApiError> {
        for tokens in lists {
            let inner = without_special_tokens(&self.model.tokenizer, tokens);
            self.add(param, inner.unwrap_or(tokens).to_vec(), None, inner.is_some())?;
        }
        Ok(())
    }

    fn tokenize(&self, param: &str, prompt: &str, text: &str) -> Result<Vec<u32>, ApiError> {
        if self.options.client_gone.is_cancelled() {
            return Err(ApiError::unavailable("the client has gone"));
        }
        let cut = self.options.cut;
        let tokens_of = |max_bytes: usize| {
            let text = format!("{prompt}{}", cut.kept_end(text, max_bytes));
            let text = if self.model.settings.lowers_case { text.to_lowercase() } else { text };
            self.model.tokenizer.encode(&text, false).map_err(|error| cannot_tokenize(param, &error))
        };
        let max_bytes = cut.max_tokens * READ_BYTES_PER_TOKEN;
        let tokens = tokens_of(max_bytes)?;
        // With twice the tokens that are kept, the word that was split is not among them.
        let is_enough = text.len() <= max_bytes || tokens.len() >= 2 * cut.max_tokens;
        if is_enough || max_bytes >= FURTHER_READ_BYTES { Ok(tokens) } else { tokens_of(FURTHER_READ_BYTES) }
    }

    fn add(
        &mut self,
        param: &str,
        mut first: Vec<u32>,
        mut second: Option<Vec<u32>>,
        add_special_tokens: bool,
    ) -> Result<(), ApiError> {
        let (tokenizer, cut) = (&self.model.tokenizer, self.options.cut);
        let num_special = if add_special_tokens { tokenizer.num_special_tokens(second.is_some()) } else { 0 };
        if cut.max_tokens <= num_special {
            let message = format!("truncate_prompt_tokens must leave room beside the {num_special} special tokens");
            return Err(ApiError::invalid("truncate_prompt_tokens", message));
        }
        let lengths = [first.len(), second.as_ref().map_or(0, Vec::len)];
        let [first_room, second_room] = cut_longer_first(lengths, cut.max_tokens - num_special);
        Cut { max_tokens: first_room, ..cut }.apply(&mut first);
        if let Some(second) = &mut second {
            Cut { max_tokens: second_room, ..cut }.apply(second);
        }

        let (tokens, second_text_start) = if add_special_tokens {
            let framed = tokenizer.with_special_tokens(&first, second.as_deref());
            let (tokens, types) = framed.map_err(|error| cannot_tokenize(param, &error))?;
            (tokens, types.iter().position(|&kind| kind > 0))
        } else {
            let second_text_start = second.is_some().then_some(first.len());
            ([first, second.unwrap_or_default()].concat(), second_text_start)
        };
        self.check(param, &tokens)?;
        let second_text_start = second_text_start.filter(|_| self.model.has_token_types);
        self.inputs.push(PoolingInput { tokens, second_text_start });
        Ok(())
    }

    fn check(&mut self, param: &str, tokens: &[u32]) -> Result<(), ApiError> {
        if tokens.is_empty() {
            return Err(ApiError::invalid(param, format!("{param} has an entry with no tokens")));
        }
        self.num_tokens += tokens.len();
        let limit = self.options.max_tokens_in_call;
        if self.num_tokens > limit {
            return Err(ApiError::invalid(param, format!("{param} has more than {limit} tokens; send several calls")));
        }
        known_tokens(param, tokens.iter().copied(), self.model.info.vocab_size)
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
