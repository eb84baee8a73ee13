//! The parameters that shape the choice of each token.

use std::collections::BTreeMap;

use inflight_protocol::lenient::{self, Lenient};
use inflight_serving::ApiError;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::frontend::checks::{known_tokens, within};
use crate::sampler::SamplingParams;

/// Beyond these a penalised logit could overflow.
const REPETITION_PENALTIES: std::ops::RangeInclusive<f32> = 0.01..=100.0;
/// Far beyond it, scaled logits are too close together to rank.
const MAX_TEMPERATURE: f32 = 100.0;
const MAX_BIAS: f32 = 100.0;

/// A request's fields, and under the same names the defaults in a model's `generation_config.json`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(rename = "Sampling")]
pub struct SamplingSpec {
    /// 0 always takes the likeliest token.
    #[serde(default, deserialize_with = "lenient::option")]
    pub temperature: Option<f32>,
    #[serde(default, deserialize_with = "lenient::option")]
    pub top_p: Option<f32>,
    /// 0 and -1 mean the whole vocabulary.
    #[serde(default, deserialize_with = "lenient::option")]
    pub top_k: Option<i64>,
    #[serde(default, deserialize_with = "lenient::option")]
    pub min_p: Option<f32>,
    #[serde(default, deserialize_with = "lenient::option")]
    pub presence_penalty: Option<f32>,
    #[serde(default, deserialize_with = "lenient::option")]
    pub frequency_penalty: Option<f32>,
    #[serde(default, deserialize_with = "lenient::option")]
    pub repetition_penalty: Option<f32>,
    /// From token ids to a number between -100 and 100 that is added to their logits.
    #[serde(default, deserialize_with = "lenient_biases")]
    pub logit_bias: Option<BTreeMap<u32, f32>>,
}

fn lenient_biases<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<BTreeMap<u32, f32>>, D::Error> {
    let biases = Option::<BTreeMap<u32, Lenient<f32>>>::deserialize(deserializer)?;
    Ok(biases.map(|biases| biases.into_iter().map(|(token, Lenient(bias))| (token, bias)).collect()))
}

impl SamplingSpec {
    /// With the lowest bias on each of `tokens` for which the request gives none.
    pub fn suppressing(mut self, tokens: &[u32]) -> Self {
        for &token in tokens {
            self.logit_bias.get_or_insert_default().entry(token).or_insert(-MAX_BIAS);
        }
        self
    }

    /// The seed is left at 0, and no log-probabilities are asked for.
    pub(crate) fn resolve(&self, defaults: &Self, vocab_size: usize) -> Result<SamplingParams, ApiError> {
        let temperature = self.temperature.or(defaults.temperature).unwrap_or(1.0);
        let top_p = self.top_p.or(defaults.top_p).unwrap_or(1.0);
        let top_k = self.top_k.or(defaults.top_k).unwrap_or(0);
        let min_p = self.min_p.or(defaults.min_p).unwrap_or(0.0);
        let presence_penalty = self.presence_penalty.or(defaults.presence_penalty).unwrap_or(0.0);
        let frequency_penalty = self.frequency_penalty.or(defaults.frequency_penalty).unwrap_or(0.0);
        let repetition_penalty = self.repetition_penalty.or(defaults.repetition_penalty).unwrap_or(1.0);

        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(ApiError::invalid("top_p", format!("top_p must be above 0 and at most 1, not {top_p}")));
        }
        within("top_k", top_k, -1..=i64::from(u32::MAX))?;
        let biases = self.logit_bias.iter().flatten().map(|(&token, bias)| (token, bias.clamp(-MAX_BIAS, MAX_BIAS)));
        known_tokens("logit_bias", biases.clone().map(|(token, _)| token), vocab_size)?;
        Ok(SamplingParams {
            temperature: within("temperature", temperature, 0.0..=MAX_TEMPERATURE)?,
            top_p,
            top_k: (top_k > 0).then_some(top_k as usize),
            min_p: within("min_p", min_p, 0.0..=1.0)?,
            presence_penalty: within("presence_penalty", presence_penalty, -2.0..=2.0)?,
            frequency_penalty: within("frequency_penalty", frequency_penalty, -2.0..=2.0)?,
            repetition_penalty: within("repetition_penalty", repetition_penalty, REPETITION_PENALTIES)?,
            logit_bias: biases.collect(),
            filter: Default::default(),
            seed: 0,
            num_logprobs: None,
        })
    }
}
