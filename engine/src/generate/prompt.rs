//! From a request's input to the tokens of its prompts.

use std::sync::Arc;

use inflight_serving::ApiError;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::render::Rendered;
use super::{Generator, Input};
use crate::frontend::checks::{in_one_call, known_tokens};
use crate::parsers::Thinking;
use crate::text::Cut;

/// A prompt with more bytes than this for each token of the context is first measured in pieces.
const USUAL_BYTES_PER_TOKEN: usize = 6;
const PIECE_BYTES: usize = 16 << 10;
/// Over all the choices of a call, since each choice's reply has a copy.
const MAX_ECHOED_BYTES: usize = 16 << 20;

pub struct PromptOptions<'a> {
    pub add_special_tokens: bool,
    pub cut: Option<Cut>,
    /// How many replies begin with each prompt: none without `echo`.
    pub num_echoes: usize,
    pub now: Timestamp,
    pub client_gone: &'a CancellationToken,
}

pub struct Prompts {
    /// The parameter that they came from.
    pub param: &'static str,
    pub tokens: Vec<Vec<u32>>,
    /// Each one's text, if the reply is to begin with it.
    pub echoed_texts: Option<Vec<Arc<str>>>,
    /// Where the prompt leaves a reasoning model.
    pub thinking: Thinking,
}

impl Prompts {
    pub fn num_tokens(&self) -> usize {
        self.tokens.iter().map(Vec::len).sum()
    }
}

impl Generator {
    /// Each prompt is checked as soon as it has its tokens, so the first that is at fault ends the work.
    pub(super) fn prompts(&self, input: Input, options: &PromptOptions) -> Result<Prompts, ApiError> {
        let mut echoes = Echoes { texts: Vec::new(), num_each: options.num_echoes, num_bytes: 0 };
        let mut tokens = Vec::new();
        match input {
            Input::Conversation(conversation) => {
                let Rendered { text, thinking } = self.render(conversation, options.now)?;
                tokens.push(self.encode_prompt("messages", &text, options)?);
                return Ok(Prompts { param: "messages", tokens, echoed_texts: None, thinking });
            }
            Input::Texts(texts) => {
                for text in texts {
                    let prompt = self.encode_prompt("prompt", &text, options)?;
                    let was_cut = options.cut.is_some_and(|cut| prompt.len() == cut.max_tokens);
                    echoes.add(|| if was_cut { self.engine.tokenizer.decode(&prompt, true) } else { text })?;
                    tokens.push(prompt);
                }
            }
            Input::Tokens(prompts) => {
                for mut prompt in prompts {
                    if let Some(cut) = options.cut {
                        cut.apply(&mut prompt);
                    }
                    self.check_prompt("prompt", &prompt)?;
                    echoes.add(|| self.engine.tokenizer.decode(&prompt, false))?;
                    tokens.push(prompt);
                }
            }
        }
        let echoed_texts = (options.num_echoes > 0).then_some(echoes.texts);
        Ok(Prompts { param: "prompt", tokens, echoed_texts, thinking: Thinking::Off })
    }

    fn encode_prompt(&self, param: &str, text: &str, options: &PromptOptions) -> Result<Vec<u32>, ApiError> {
        if options.client_gone.is_cancelled() {
            return Err(ApiError::unavailable("the client has gone"));
        }
        let text = match options.cut {
            Some(cut) => cut.kept_end(text, self.frontend.max_tokenized_bytes()),
            None => self.refuse_if_far_too_long(param, text).map(|()| text)?,
        };
        let mut tokens = self.frontend.encode(param, text, options.add_special_tokens)?;
        if let Some(cut) = options.cut {
            cut.apply(&mut tokens);
        }
        self.check_prompt(param, &tokens)?;
        Ok(tokens)
    }

    /// Tokenizing cannot be stopped, and holds all of a text's tokens at once. In pieces it can. A cut adds a token or
    /// two, so only a count far beyond the context is trusted.
    fn refuse_if_far_too_long(&self, param: &str, mut text: &str) -> Result<(), ApiError> {
        let context = self.engine.limits.max_model_len;
        if text.len() <= (context * USUAL_BYTES_PER_TOKEN).max(PIECE_BYTES) {
            return Ok(());
        }
        let mut num_tokens = 0;
        while !text.is_empty() {
            let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
            num_tokens += self.frontend.encode(param, piece, false)?.len();
            if num_tokens > 2 * context {
                return Err(self.frontend.too_long(&format!("more than {num_tokens} tokens")));
            }
            text = rest;
        }
        Ok(())
    }

    fn check_prompt(&self, param: &str, prompt: &[u32]) -> Result<(), ApiError> {
        if prompt.is_empty() {
            return Err(ApiError::invalid(param, "the prompt is empty"));
        }
        known_tokens(param, prompt.iter().copied(), self.model.info.vocab_size)?;
        if prompt.len() >= self.engine.limits.max_model_len {
            return Err(self.frontend.too_long(&format!("{} tokens", prompt.len())));
        }
        Ok(())
    }
}

struct Echoes {
    texts: Vec<Arc<str>>,
    num_each: usize,
    num_bytes: usize,
}

impl Echoes {
    fn add(&mut self, text: impl FnOnce() -> String) -> Result<(), ApiError> {
        if self.num_each == 0 {
            return Ok(());
        }
        let text = text();
        self.num_bytes += self.num_each * text.len();
        self.texts.push(text.into());
        in_one_call("echo", self.num_bytes, MAX_ECHOED_BYTES, "bytes of echoed text or more")
    }
}
