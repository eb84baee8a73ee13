//! The parameters that chat and completions share, checked and turned into the runner's requests.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use axum::http::HeaderMap;
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Api;
use super::checks::{count_within, in_one_call, known_tokens, servable_prompt};
use super::json::JsonBody;
use super::sampling::Sampling;
use crate::cli::SchedulingPolicy;
use crate::constraint::Grammar;
use crate::parsers::{Calls, Thinking};
use crate::runner::{Request, StopConditions};
use crate::sampler::SamplingParams;
use crate::telemetry::CallInfo;

const MAX_N: usize = 128;
/// Prompts times `n`.
pub const MAX_CHOICES: usize = 2048;
pub const MAX_LOGPROBS: usize = 20;
const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;
/// These three count over all the choices of a call, since each choice has its own copy.
const MAX_PROMPT_TOKENS: usize = 16 << 20;
const MAX_BIASES: usize = 1 << 20;
const MAX_SCORES: usize = 4 << 20;

/// Null means the same as absent throughout.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    pub model: Option<String>,
    /// Choices for each prompt.
    n: Option<i64>,
    seed: Option<i128>,
    /// The reply cannot stop before it has this many tokens.
    min_tokens: Option<i64>,
    stop: Option<Stop>,
    stop_token_ids: Option<Vec<u32>>,
    include_stop_str_in_output: Option<bool>,
    ignore_eos: Option<bool>,
    skip_special_tokens: Option<bool>,
    /// Scores the prompt's own tokens, with this many of the likeliest beside each.
    pub prompt_logprobs: Option<i64>,
    /// Lower runs first, under `--scheduling-policy priority`.
    priority: Option<i64>,
    /// Only requests with the same salt share cached prefixes.
    cache_salt: Option<String>,
    /// Becomes part of the reply's id. The X-Request-Id header takes precedence.
    pub request_id: Option<String>,
    pub stream: Option<bool>,
    pub stream_options: Option<StreamOptions>,
    /// Adds the `metrics` object, with every inter-token latency.
    pub return_metrics: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct StreamOptions {
    pub include_usage: Option<bool>,
    pub continuous_usage_stats: Option<bool>,
}

/// What the two routes each read in their own way.
pub struct Prompts {
    /// The parameter that they came from.
    pub param: &'static str,
    pub tokens: Vec<Vec<u32>>,
    /// `None` leaves it to the model's default, and then to the context.
    pub max_tokens: Option<usize>,
    pub num_logprobs: Option<usize>,
    /// Each prompt's text, if the reply is to begin with it.
    pub echo: Option<Vec<String>>,
    pub form: Form,
}

/// What a reply is held to, and how it is taken apart.
#[derive(Default)]
pub struct Form {
    pub grammar: Grammar,
    pub thinking: Thinking,
    pub calls: Calls,
    pub hides_reasoning: bool,
}

impl Form {
    fn is_plain(&self) -> bool {
        self.grammar.is_empty() && self.thinking == Thinking::Off && matches!(self.calls, Calls::None)
    }
}

impl Params {
    /// `n` sequences for each prompt, in the order of the reply's choices.
    pub fn requests(
        &self,
        (body, headers): (&JsonBody, &HeaderMap),
        prompts: &Prompts,
        (id, arrival_time): (&str, Instant),
        api: &Api,
    ) -> Result<Vec<Request>, ApiError> {
        let max_model_len = api.engine.limits.max_model_len;
        let n = count_within("n", self.n, 1..=MAX_N)?.unwrap_or(1);
        let num_choices = prompts.tokens.len() * n;
        let sampling = body.parse::<Sampling>()?.resolve(&api.model.sampling_defaults, api.model.vocab_size)?;
        let max_tokens = prompts.max_tokens.or(api.model.default_max_tokens).unwrap_or(max_model_len);
        // Echoing alone still takes one step.
        let max_tokens = max_tokens.min(api.model.max_tokens_limit.unwrap_or(usize::MAX)).max(1);
        let stop = self.stop_conditions(max_tokens, &prompts.form, api)?;
        let (prompt_logprobs, priority) = (self.prompt_logprobs(prompts)?, self.priority(api)?);
        prompts.tokens.iter().try_for_each(|prompt| servable_prompt(prompts.param, prompt, api))?;

        // Before anything is copied for each choice. A call that an empty queue would refuse must not be retried.
        let (queue, prompt_tokens) = (api.queue_limits(), n * prompts.tokens.iter().map(Vec::len).sum::<usize>());
        let scores = |tokens: usize, likeliest: Option<usize>| likeliest.map_or(0, |count| tokens * (count + 1));
        let num_scores =
            scores(prompt_tokens, prompt_logprobs) + scores(num_choices * max_tokens, prompts.num_logprobs);
        in_one_call("n", num_choices, MAX_CHOICES.min(queue.sequences), "choices")?;
        in_one_call(prompts.param, prompt_tokens, MAX_PROMPT_TOKENS.min(queue.prompt_tokens), "prompt tokens")?;
        in_one_call("logit_bias", sampling.logit_bias.len() * num_choices, MAX_BIASES, "biases")?;
        in_one_call("logprobs", num_scores, MAX_SCORES, "log-probabilities")?;

        let seed = self.seed.map_or_else(|| api.next_seed(), |seed| seed as u64);
        let cache_salt = self.cache_salt.as_ref().map(|salt| blake3::hash(salt.as_bytes()));
        let header = |name: &str| Some((name.to_owned(), headers.get(name)?.to_str().ok()?.to_owned()));
        let call = Arc::new(CallInfo {
            arrived_at: SystemTime::now() - (api.engine.clock.now() - arrival_time),
            waited: super::headers::waited(headers),
            trace_headers: ["traceparent", "tracestate"].into_iter().filter_map(header).collect(),
            n,
            temperature: sampling.temperature,
            top_p: sampling.top_p,
        });

        let mut requests = Vec::with_capacity(num_choices);
        for (index, prompt) in (0..).zip(&prompts.tokens) {
            // With a seed each prompt gets what it would get alone. Without one, no two may share their draws.
            let first_seed = seed.wrapping_add(if self.seed.is_some() { 0 } else { index * n as u64 });
            for seed in (0..n as u64).map(|repeat| first_seed.wrapping_add(repeat)) {
                requests.push(Request {
                    id: if num_choices == 1 { id.to_owned() } else { format!("{id}-{}", requests.len()) },
                    arrival_time,
                    call: Arc::clone(&call),
                    prompt: prompt.clone(),
                    prompt_logprobs,
                    priority,
                    cache_salt,
                    sampling: SamplingParams { seed, num_logprobs: prompts.num_logprobs, ..sampling.clone() },
                    stop: StopConditions { max_tokens: max_tokens.min(max_model_len - prompt.len()), ..stop.clone() },
                    skip_special_tokens: self.skip_special_tokens.unwrap_or(true),
                    markers: if prompts.form.is_plain() { Arc::default() } else { Arc::clone(&api.dialect.markers) },
                    guide: None,
                });
            }
        }
        Ok(requests)
    }

    fn prompt_logprobs(&self, prompts: &Prompts) -> Result<Option<usize>, ApiError> {
        let asked = count_within("prompt_logprobs", self.prompt_logprobs, 0..=MAX_LOGPROBS)?;
        if asked.is_some() && self.stream == Some(true) {
            return Err(ApiError::invalid("prompt_logprobs", "prompt_logprobs cannot be streamed"));
        }
        Ok(asked.or(prompts.num_logprobs.filter(|_| prompts.echo.is_some())))
    }

    fn priority(&self, api: &Api) -> Result<i64, ApiError> {
        match self.priority.unwrap_or(0) {
            priority if priority == 0 || api.options.scheduling_policy == SchedulingPolicy::Priority => Ok(priority),
            _ => Err(ApiError::invalid("priority", "priority needs a server with --scheduling-policy priority")),
        }
    }

    fn stop_conditions(&self, max_tokens: usize, form: &Form, api: &Api) -> Result<StopConditions, ApiError> {
        let strings = match &self.stop {
            // They are meant for text, and would leave half a call.
            _ if matches!(form.calls, Calls::Forced(_)) => &[],
            Some(Stop::One(string)) => std::slice::from_ref(string),
            Some(Stop::Many(strings)) => strings,
            None => &[],
        };
        let tokens = self.stop_token_ids.as_deref().unwrap_or_default();
        if strings.len() > MAX_STOPS || strings.iter().any(|string| string.len() > MAX_STOP_BYTES) {
            let message = format!("stop takes at most {MAX_STOPS} strings of at most {MAX_STOP_BYTES} bytes");
            return Err(ApiError::invalid("stop", message));
        }
        if tokens.len() > MAX_STOPS {
            return Err(ApiError::invalid("stop_token_ids", format!("stop_token_ids takes at most {MAX_STOPS} ids")));
        }
        known_tokens("stop_token_ids", tokens.iter().copied(), api.model.vocab_size)?;
        let ignore_eos = self.ignore_eos.unwrap_or(false);
        Ok(StopConditions {
            min_tokens: count_within("min_tokens", self.min_tokens, 0..=max_tokens)?.unwrap_or(0),
            max_tokens,
            end_tokens: if ignore_eos { Arc::default() } else { Arc::clone(&api.model.end_tokens) },
            tokens: tokens.into(),
            // Forms send an empty string for a field that was left blank.
            strings: strings.iter().filter(|string| !string.is_empty()).cloned().collect(),
            include_stop: self.include_stop_str_in_output.unwrap_or(false),
        })
    }
}
