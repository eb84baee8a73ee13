//! What every API's request becomes.

use serde_json::{Map, Value};

use super::{SamplingSpec, TokenFilterSpec, Tools};
use crate::constraint::Shape;
use crate::frontend::Truncation;

/// Every value is checked when this is prepared. An adapter checks one first if its error should have another name.
pub struct GenerateRequest {
    /// Names its sequences in logs and spans.
    pub id: String,
    /// The name of an adapter.
    pub lora: Option<String>,
    pub input: Input,
    pub add_special_tokens: bool,
    /// By default a prompt's start is what is cut.
    pub truncation: Truncation,
    /// Choices for each prompt.
    pub n: usize,
    pub seed: Option<u64>,
    pub sampling: SamplingSpec,
    /// `None` leaves it to the model's default, and then to the context. With `echo` it may be 0.
    pub max_tokens: Option<usize>,
    pub stop: StopSpec,
    pub constraint: Option<Constraint>,
    pub token_filter: TokenFilterSpec,
    /// Asks for each token's log-probability, with this many of the likeliest.
    pub num_logprobs: Option<usize>,
    /// The same for the prompt's tokens.
    pub prompt_logprobs: Option<usize>,
    /// Each choice begins with its prompt, unless that is a conversation.
    pub echo: bool,
    pub return_token_ids: bool,
    pub skip_special_tokens: bool,
    pub include_reasoning: bool,
    /// Lower runs first.
    pub priority: i64,
    pub cache_salt: Option<String>,
}

impl GenerateRequest {
    /// One choice, with the model's defaults.
    pub fn new(id: String, input: Input) -> Self {
        Self {
            id,
            lora: None,
            // A chat template writes them itself.
            add_special_tokens: !matches!(input, Input::Conversation(_)),
            input,
            truncation: Truncation::default(),
            n: 1,
            seed: None,
            sampling: SamplingSpec::default(),
            max_tokens: None,
            stop: StopSpec::default(),
            constraint: None,
            token_filter: TokenFilterSpec::default(),
            num_logprobs: None,
            prompt_logprobs: None,
            echo: false,
            return_token_ids: false,
            skip_special_tokens: true,
            include_reasoning: true,
            priority: 0,
            cache_salt: None,
        }
    }

    /// Each prompt's choices follow one another.
    pub fn num_choices(&self) -> usize {
        let num_prompts = match &self.input {
            Input::Conversation(_) => 1,
            Input::Texts(texts) => texts.len(),
            Input::Tokens(prompts) => prompts.len(),
        };
        num_prompts * self.n
    }
}

/// The prompts.
pub enum Input {
    Conversation(Conversation),
    Texts(Vec<String>),
    Tokens(Vec<Vec<u32>>),
}

pub struct Conversation {
    /// In the form that transformers gives to chat templates, which may read any field. Each is an object with a `role`
    /// and a `content` that are strings, and there is at least one.
    pub messages: Vec<Value>,
    pub tools: Tools,
    pub end: ConversationEnd,
    /// Further variables for the chat template.
    pub template_variables: Map<String, Value>,
}

/// Where a conversation's prompt stops.
#[derive(Clone, Copy, PartialEq)]
pub enum ConversationEnd {
    /// At the start of the assistant's next turn.
    GenerationPrompt,
    AfterFinalMessage,
    /// After the last character of its content, which the reply continues.
    WithinFinalMessage,
}

#[derive(Default)]
pub struct StopSpec {
    /// No token or string stops the reply within this many tokens.
    pub min_tokens: Option<i64>,
    pub strings: Vec<String>,
    pub tokens: Vec<u32>,
    /// Whether the text keeps the string or token that stopped it.
    pub include_stop: bool,
    pub ignore_eos: bool,
}

/// What the answer is held to.
pub struct Constraint {
    /// The parameter that gave it, for errors.
    pub param: &'static str,
    pub shape: Shape,
}
