//! The parameters that chat and completions share, checked and turned into the runner's requests.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Api;
use super::error::ApiError;
use super::json::JsonBody;
use crate::runner::{Request, StopConditions};
use crate::sampler::SamplingParams;

const MAX_N: i64 = 128;
/// Prompts times `n`.
pub const MAX_CHOICES: usize = 2048;
const MAX_LOGPROBS: i64 = 20;
const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

/// Parameters of OpenAI's or vLLM's that would change the reply and are not implemented, each with the JSON values
/// that ask for nothing. Ignoring one would give a wrong answer that looks right.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    ("allowed_token_ids", &[]),
    ("bad_words", &["[]"]),
    ("best_of", &["1"]),
    ("cache_salt", &[]),
    ("chat_template", &[]),
    ("continue_final_message", &["false"]),
    ("documents", &["[]"]),
    ("echo", &["false"]),
    ("frequency_penalty", &["0"]),
    ("functions", &["[]"]),
    ("guided_choice", &[]),
    ("guided_grammar", &[]),
    ("guided_json", &[]),
    ("guided_regex", &[]),
    ("logit_bias", &["{}"]),
    ("min_p", &["0"]),
    ("min_tokens", &["0"]),
    ("presence_penalty", &["0"]),
    ("priority", &["0"]),
    ("prompt_embeds", &[]),
    ("prompt_logprobs", &[]),
    ("repetition_penalty", &["1"]),
    ("response_format", &[r#"{"type": "text"}"#]),
    ("return_token_ids", &["false"]),
    ("return_tokens_as_token_ids", &["false"]),
    ("structured_outputs", &[]),
    ("suffix", &[r#""""#]),
    ("tool_choice", &[r#""none""#, r#""auto""#]),
    ("tools", &["[]"]),
    ("truncate_prompt_tokens", &[]),
    ("use_beam_search", &["false"]),
];

/// Null means the same as absent throughout.
#[derive(Deserialize)]
pub struct Params {
    model: Option<String>,
    n: Option<i64>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    top_k: Option<i64>,
    seed: Option<i128>,
    stop: Option<Stop>,
    stop_token_ids: Option<Vec<u32>>,
    include_stop_str_in_output: Option<bool>,
    ignore_eos: Option<bool>,
    skip_special_tokens: Option<bool>,
    pub stream: Option<bool>,
    pub stream_options: Option<StreamOptions>,
    pub return_metrics: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct StreamOptions {
    pub include_usage: Option<bool>,
    pub continuous_usage_stats: Option<bool>,
}

/// The parameters that the two routes name differently, each with the name that it was given under.
pub struct Prompts {
    pub param: &'static str,
    pub tokens: Vec<Vec<u32>>,
    /// `None` runs to the end of the context.
    pub max_tokens: (&'static str, Option<i64>),
    pub num_logprobs: (&'static str, Option<i64>),
}

impl Params {
    pub fn parse(body: &JsonBody, api: &Api) -> Result<Self, ApiError> {
        let params: Self = body.parse()?;
        if let Some(model) = params.model.as_ref().filter(|model| !model.is_empty() && !api.model.names.contains(model))
        {
            return Err(ApiError::unknown_model(model, &api.model.names));
        }
        refuse_unsupported(&body.parse()?)?;
        Ok(params)
    }

    /// `n` sequences for each prompt, in the order of the reply's choices.
    pub fn requests(
        &self,
        prompts: Prompts,
        api: &Api,
        id: &str,
        arrival_time: Instant,
    ) -> Result<Vec<Request>, ApiError> {
        let max_model_len = api.engine.limits.max_model_len;
        let n = within(("n", self.n), 1..=MAX_N)?.unwrap_or(1);
        let num_choices = prompts.tokens.len() * n;
        if num_choices > MAX_CHOICES {
            return Err(ApiError::invalid(
                "n",
                format!("{num_choices} choices in one call; the most is {MAX_CHOICES}"),
            ));
        }
        let max_tokens = within(prompts.max_tokens, 1..=max_model_len as i64)?.unwrap_or(max_model_len);
        let sampling = self.sampling(within(prompts.num_logprobs, 0..=MAX_LOGPROBS)?)?;
        let stop = self.stop_conditions(max_tokens, api)?;

        let mut requests = Vec::with_capacity(num_choices);
        for prompt in prompts.tokens {
            check_prompt(prompts.param, &prompt, api)?;
            for repeat in 0..n as u64 {
                requests.push(Request {
                    id: if num_choices == 1 { id.to_owned() } else { format!("{id}-{}", requests.len()) },
                    arrival_time,
                    sampling: SamplingParams { seed: sampling.seed.map(|seed| seed.wrapping_add(repeat)), ..sampling },
                    stop: StopConditions { max_tokens: max_tokens.min(max_model_len - prompt.len()), ..stop.clone() },
                    prompt: prompt.clone(),
                    skip_special_tokens: self.skip_special_tokens.unwrap_or(true),
                });
            }
        }
        Ok(requests)
    }

    pub fn choices_per_prompt(&self) -> usize {
        self.n.map_or(1, |n| n as usize)
    }

    fn sampling(&self, num_logprobs: Option<usize>) -> Result<SamplingParams, ApiError> {
        let (temperature, top_p) = (self.temperature.unwrap_or(1.0), self.top_p.unwrap_or(1.0));
        if !(temperature >= 0.0 && temperature.is_finite()) {
            return Err(ApiError::invalid("temperature", format!("temperature must be 0 or more, not {temperature}")));
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(ApiError::invalid("top_p", format!("top_p must be above 0 and at most 1, not {top_p}")));
        }
        // Both -1 and 0 mean the whole vocabulary.
        let top_k = within(("top_k", self.top_k.map(|k| if k == -1 { 0 } else { k })), 0..=i64::from(u32::MAX))?;
        let (top_k, seed) = (top_k.filter(|&k| k > 0), self.seed.map(|seed| seed as u64));
        Ok(SamplingParams { temperature, top_p, top_k, seed, num_logprobs })
    }

    fn stop_conditions(&self, max_tokens: usize, api: &Api) -> Result<StopConditions, ApiError> {
        let strings = match &self.stop {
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
        Ok(StopConditions {
            max_tokens,
            end_tokens: if self.ignore_eos.unwrap_or(false) {
                Arc::default()
            } else {
                Arc::clone(&api.model.end_tokens)
            },
            tokens: tokens.into(),
            // Forms send an empty string for a field that was left blank.
            strings: strings.iter().filter(|string| !string.is_empty()).cloned().collect(),
            include_stop: self.include_stop_str_in_output.unwrap_or(false),
        })
    }
}

fn refuse_unsupported(fields: &HashMap<String, &RawValue>) -> Result<(), ApiError> {
    let read =
        |json: &str| serde_json::from_str(json).map(|value: Value| value.as_f64().map_or(value, Value::from)).ok();
    for (name, neutral) in UNSUPPORTED {
        let Some(given) = fields.get(*name).map(|given| read(given.get())) else { continue };
        if !neutral.iter().chain(&["null"]).any(|neutral| read(neutral) == given) {
            return Err(ApiError::invalid(name, format!("{name} is not supported by this server; leave it out")));
        }
    }
    Ok(())
}

fn within((param, value): (&str, Option<i64>), range: RangeInclusive<i64>) -> Result<Option<usize>, ApiError> {
    match value {
        Some(value) if !range.contains(&value) => Err(ApiError::invalid(
            param,
            format!("{param} must be from {} to {}, not {value}", range.start(), range.end()),
        )),
        _ => Ok(value.map(|value| value as usize)),
    }
}

/// Tokenizes a prompt, unless its length alone rules it out.
pub fn encode(param: &str, text: &str, add_special_tokens: bool, api: &Api) -> Result<Vec<u32>, ApiError> {
    let tokenizer = &api.engine.tokenizer;
    check_length("at least ", tokenizer.fewest_tokens(text), api)?;
    tokenizer
        .encode(text, add_special_tokens)
        .map_err(|error| ApiError::invalid(param, format!("cannot tokenize: {error}")))
}

fn check_prompt(param: &str, prompt: &[u32], api: &Api) -> Result<(), ApiError> {
    let vocab_size = api.model.vocab_size;
    if prompt.is_empty() {
        return Err(ApiError::invalid(param, "the prompt is empty"));
    }
    if let Some(token) = prompt.iter().find(|&&token| token as usize >= vocab_size) {
        return Err(ApiError::invalid(param, format!("token id {token} is outside the vocabulary of {vocab_size}")));
    }
    check_length("", prompt.len(), api)
}

fn check_length(qualifier: &str, num_tokens: usize, api: &Api) -> Result<(), ApiError> {
    let limit = api.engine.limits.max_model_len;
    if num_tokens < limit {
        return Ok(());
    }
    // Client libraries recognise this error by the words "maximum context length".
    let message = format!(
        "the prompt has {qualifier}{num_tokens} tokens; this model's maximum context length is {limit} tokens, \
         the reply included (--max-model-len)"
    );
    Err(ApiError::invalid("input_tokens", message))
}
