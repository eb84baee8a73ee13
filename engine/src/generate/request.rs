//! What every API's request becomes.

use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use super::{SamplingSpec, Tools};
use crate::constraint::Shape;

/// Every value is checked when this is prepared. An adapter checks one first if its error should have another name.
pub struct GenerateRequest {
    /// Names its sequences in logs and spans.
    pub id: String,
    /// The name of an adapter.
    pub lora: Option<String>,
    pub input: Input,
    pub add_special_tokens: bool,
    /// Choices for each prompt.
    pub n: usize,
    pub seed: Option<u64>,
    pub sampling: SamplingSpec,
    /// `None` leaves it to the model's default, and then to the context. With `echo` it may be 0.
    pub max_tokens: Option<usize>,
    pub stop: StopSpec,
    pub constraint: Option<Constraint>,
    /// Asks for each token's log-probability, with this many of the likeliest.
    pub num_logprobs: Option<usize>,
    /// The same for the prompt's tokens.
    pub prompt_logprobs: Option<usize>,
    /// Each choice begins with its prompt, unless that is a conversation.
    pub echo: bool,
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
            n: 1,
            seed: None,
            sampling: SamplingSpec::default(),
            max_tokens: None,
            stop: StopSpec::default(),
            constraint: None,
            num_logprobs: None,
            prompt_logprobs: None,
            echo: false,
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
    pub add_generation_prompt: bool,
    /// Further variables for the chat template.
    pub template_variables: Map<String, Value>,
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

/// How a request reached the engine.
#[derive(Clone)]
pub struct Arrival {
    pub time: Instant,
    /// At the gateway, before that.
    pub waited: Duration,
    /// The `traceparent` and `tracestate` headers, where the caller sent them.
    pub trace_headers: Vec<(String, String)>,
}
