//! Turns a request's sampling settings into the [`Choice`] that the device carries out for each token.

use inflight_kernels::Choice;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Below this, dividing by the temperature loses all precision, and the outcome is greedy anyway.
const MIN_TEMPERATURE: f32 = 1e-5;

#[derive(Clone, Debug)]
pub struct SamplingParams {
    pub temperature: f32,
    pub top_p: f32,
    pub top_k: Option<usize>,
    pub seed: Option<u64>,
    pub num_logprobs: Option<usize>,
}

/// Each sequence draws from its own generator, once for each token, so a seed gives the same tokens in any batch.
pub struct Sampler {
    params: SamplingParams,
    generator: Xoshiro256PlusPlus,
}

impl Sampler {
    pub fn new(params: SamplingParams) -> Self {
        Self { generator: Xoshiro256PlusPlus::seed_from_u64(params.seed.unwrap_or_else(rand::random)), params }
    }

    pub fn next_choice(&mut self) -> Choice {
        let SamplingParams { temperature, top_p, top_k, num_logprobs, .. } = self.params;
        let temperature = if temperature < MIN_TEMPERATURE { 0.0 } else { temperature };
        Choice { temperature, top_k, top_p, random: self.generator.random(), num_logprobs, ..Choice::GREEDY }
    }
}
