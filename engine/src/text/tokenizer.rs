//! Text to tokens and back.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{Encoding, PostProcessor, Token};

use super::{TokenizerConfig, tokenizer_setup};

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// Some decoders drop the space before the first token, so a single token is decoded after this prefix.
    prefix_tokens: Vec<u32>,
    prefix_text: String,
}

impl Tokenizer {
    /// `tokenizer.json` alone.
    pub fn load(file: &Path) -> Result<Self> {
        let tokenizer = tokenizers::Tokenizer::from_file(file).and_then(Self::wrap);
        tokenizer.map_err(|error| anyhow!(error)).with_context(|| format!("cannot read {}", file.display()))
    }

    /// The tokenizer that transformers makes of `tokenizer.json` and the files beside it.
    pub fn from_json(json: &str, config: &TokenizerConfig) -> Result<Self> {
        let build = || {
            let mut inner = json.parse()?;
            tokenizer_setup::apply(config, &mut inner)?;
            Self::wrap(inner)
        };
        build().map_err(|error| anyhow!(error))
    }

    /// Each token reads as its own id, and any other word is token 0. For a model that is only a config.
    pub fn of_numbers(vocab_size: usize) -> Result<Self> {
        let words = (0..vocab_size as u32).map(|token| (token.to_string(), token)).collect();
        let build = || {
            let mut inner =
                tokenizers::Tokenizer::new(WordLevel::builder().vocab(words).unk_token("0".into()).build()?);
            inner.with_pre_tokenizer(Some(WhitespaceSplit));
            Self::wrap(inner)
        };
        build().map_err(|error| anyhow!(error))
    }

    fn wrap(mut inner: tokenizers::Tokenizer) -> tokenizers::Result<Self> {
        // A file saved during training may carry these, and would cut or pad prompts in silence.
        inner.with_truncation(None)?.with_padding(None);
        let prefix_tokens = inner.encode_fast("a", false)?.get_ids().to_vec();
        let prefix_text = inner.decode(&prefix_tokens, false)?;
        Ok(Self { inner, prefix_tokens, prefix_text })
    }

    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, add_special_tokens).map_err(|error| anyhow!(error))?.get_ids().to_vec())
    }

    /// How many [`Tokenizer::with_special_tokens`] adds.
    pub fn num_special_tokens(&self, is_pair: bool) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }

    /// Puts the tokenizer's special tokens around one text's tokens, or a pair's. Also gives each token's type.
    pub fn with_special_tokens(&self, first: &[u32], second: Option<&[u32]>) -> Result<(Vec<u32>, Vec<u32>)> {
        let encoding = |tokens: &[u32]| {
            Encoding::from_tokens(tokens.iter().map(|&token| Token::new(token, String::new(), (0, 0))).collect(), 0)
        };
        let whole =
            self.inner.post_process(encoding(first), second.map(encoding), true).map_err(|error| anyhow!(error))?;
        Ok((whole.get_ids().to_vec(), whole.get_type_ids().to_vec()))
    }

    /// Ids that the tokenizer does not know give no text: many models pad their vocabulary.
    pub fn decode(&self, tokens: &[u32], skip_special_tokens: bool) -> String {
        self.inner.decode(tokens, skip_special_tokens).unwrap_or_default()
    }

    /// One token as it reads in the middle of a text.
    pub fn token_text(&self, token: u32) -> String {
        let text = self.decode(&[&self.prefix_tokens[..], &[token]].concat(), false);
        text.strip_prefix(&self.prefix_text).unwrap_or(&text).to_owned()
    }

    /// A token as the vocabulary spells it.
    pub fn token_piece(&self, token: u32) -> Option<String> {
        self.inner.id_to_token(token)
    }

    /// What `tokenizer.json` says of its tokens and how they are decoded.
    pub fn description(&self) -> Result<Value> {
        let added = self.inner.get_added_tokens_decoder().into_iter();
        let added = added.map(|(id, token)| json!({"id": id, "content": token.content, "special": token.special}));
        Ok(json!({
            "decoder": serde_json::to_value(self.inner.get_decoder())?,
            "added_tokens": added.collect::<Value>(),
            "model": {"vocab": self.inner.get_vocab(false)},
        }))
    }

    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }
}
