//! The parameters that the dialects which generate share. Each takes vLLM's additions under vLLM's names.
//!
//! A conversation becomes the messages that chat templates expect: through `messages` if it is nearly in that form
//! already, and else through `turns`.

pub mod conversation;
pub mod messages;
pub mod prompts;
pub mod structured;
pub mod tools;
pub mod turns;
pub mod unsupported;

use inflight_protocol::lenient;
use inflight_protocol::limits::MAX_CHOICES_PER_PROMPT;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use self::structured::StructuredParams;
use self::unsupported::{FOR_GENERATION, refuse_unsupported};
use crate::api::reply_id;
use crate::frontend::checks::count_within;
use crate::frontend::{Origin, TruncationParams};
use crate::generate::{Constraint, GenerateRequest, Generator, Input, StopSpec};
use crate::http::JsonBody;

pub struct ReplyOptions {
    pub is_streamed: bool,
    pub stream_usage: StreamUsage,
    pub return_metrics: bool,
    pub return_cached_tokens: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StreamUsage {
    Never,
    /// In a chunk of its own.
    AtTheEnd,
    /// And in a last chunk of its own.
    InEveryChunk,
}

/// Null means the same as absent throughout.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    model: Option<String>,
    /// Choices for each prompt.
    #[serde(default, deserialize_with = "lenient::option")]
    n: Option<i64>,
    #[serde(default, deserialize_with = "lenient::option")]
    seed: Option<i128>,
    /// The reply cannot stop before it has this many tokens.
    #[serde(default, deserialize_with = "lenient::option")]
    min_tokens: Option<i64>,
    stop: Option<Stop>,
    #[serde(default, deserialize_with = "lenient::optional_list")]
    stop_token_ids: Option<Vec<u32>>,
    #[serde(default, deserialize_with = "lenient::option")]
    include_stop_str_in_output: Option<bool>,
    #[serde(default, deserialize_with = "lenient::option")]
    ignore_eos: Option<bool>,
    #[serde(default, deserialize_with = "lenient::option")]
    skip_special_tokens: Option<bool>,
    /// Scores the prompt's own tokens, with this many of the likeliest beside each.
    #[serde(default, deserialize_with = "lenient::option")]
    prompt_logprobs: Option<i64>,
    /// Adds the ids of the prompt's tokens and of the reply's.
    #[serde(default, deserialize_with = "lenient::option")]
    return_token_ids: Option<bool>,
    /// Lower runs first, under `--scheduling-policy priority`.
    #[serde(default, deserialize_with = "lenient::option")]
    priority: Option<i64>,
    /// Only requests with the same salt share cached prefixes.
    cache_salt: Option<String>,
    /// Becomes part of the reply's id. The X-Request-Id header takes precedence.
    request_id: Option<String>,
    #[serde(default, deserialize_with = "lenient::option")]
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    /// Adds the `metrics` object, with every inter-token latency.
    #[serde(default, deserialize_with = "lenient::option")]
    return_metrics: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
struct StreamOptions {
    #[serde(default, deserialize_with = "lenient::option")]
    include_usage: Option<bool>,
    #[serde(default, deserialize_with = "lenient::option")]
    continuous_usage_stats: Option<bool>,
}

impl Params {
    /// Also refuses another model's name, and parameters that are not implemented.
    pub fn read(body: &JsonBody, generator: &Generator) -> Result<Self, ApiError> {
        let params: Self = body.parse()?;
        generator.frontend.lora_named(params.model.as_deref())?;
        refuse_unsupported(body, FOR_GENERATION)?;
        Ok(params)
    }

    /// The same, for a dialect whose reply has one choice and no place for a prompt's tokens.
    pub fn read_for_one_choice(body: &JsonBody, generator: &Generator) -> Result<Self, ApiError> {
        refuse_unsupported(body, &[("n", &["1"]), ("prompt_logprobs", &[]), ("return_token_ids", &["false"])])?;
        Self::read(body, generator)
    }

    pub fn reply_id(&self, prefix: &str, origin: &Origin) -> Result<String, ApiError> {
        reply_id(prefix, origin, self.request_id.as_deref())
    }

    pub fn reply_options(&self, generator: &Generator) -> ReplyOptions {
        let flags = &generator.frontend.options;
        let asked = self.stream_options.unwrap_or_default();
        let wants_usage = asked.include_usage == Some(true);
        let wants_running_usage = wants_usage && asked.continuous_usage_stats == Some(true);
        let stream_usage = if wants_running_usage || flags.enable_force_include_usage {
            StreamUsage::InEveryChunk
        } else if wants_usage {
            StreamUsage::AtTheEnd
        } else {
            StreamUsage::Never
        };
        ReplyOptions {
            is_streamed: self.stream == Some(true),
            stream_usage,
            return_metrics: flags.enable_per_request_metrics || self.return_metrics == Some(true),
            return_cached_tokens: flags.enable_prompt_tokens_details,
        }
    }

    /// A request with these parameters, and with the body's sampling and constraint. The route adds its own.
    ///
    /// `own_constraint` is from a parameter that only the route has.
    pub fn into_request(
        self,
        id: String,
        input: Input,
        own_constraint: Option<Constraint>,
        body: &JsonBody,
        generator: &Generator,
    ) -> Result<GenerateRequest, ApiError> {
        let prompt_logprobs = count_within("prompt_logprobs", self.prompt_logprobs, 0..=generator.max_logprobs())?;
        if prompt_logprobs.is_some() && self.stream == Some(true) {
            return Err(ApiError::invalid("prompt_logprobs", "prompt_logprobs cannot be streamed"));
        }
        let strings = match self.stop {
            Some(Stop::One(string)) => vec![string],
            Some(Stop::Many(strings)) => strings,
            None => Vec::new(),
        };
        Ok(GenerateRequest {
            lora: generator.frontend.lora_named(self.model.as_deref())?,
            constraint: body.parse::<StructuredParams>()?.constraint(own_constraint, body)?,
            token_filter: body.parse()?,
            truncation: body.parse::<TruncationParams>()?.check(generator.engine.limits.max_model_len)?,
            return_token_ids: self.return_token_ids.unwrap_or(false),
            n: count_within("n", self.n, 1..=MAX_CHOICES_PER_PROMPT)?.unwrap_or(1),
            // Clients send both signed and unsigned 64-bit seeds.
            seed: self.seed.map(|seed| seed as u64),
            sampling: body.parse()?,
            stop: StopSpec {
                min_tokens: self.min_tokens,
                strings,
                tokens: self.stop_token_ids.unwrap_or_default(),
                include_stop: self.include_stop_str_in_output.unwrap_or(false),
                ignore_eos: self.ignore_eos.unwrap_or(false),
            },
            prompt_logprobs,
            skip_special_tokens: self.skip_special_tokens.unwrap_or(true),
            priority: self.priority.unwrap_or(0),
            cache_salt: self.cache_salt,
            ..GenerateRequest::new(id, input)
        })
    }
}
