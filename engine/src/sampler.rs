//! Turns a request's sampling settings into the [`Choice`] that the device carries out for each token.

use std::collections::BTreeMap;
use std::sync::Arc;

use inflight_kernels::{Choice, LogitEdit, TokenMask};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Below this, dividing by the temperature loses all precision, and the outcome is greedy anyway.
const MIN_TEMPERATURE: f32 = 1e-5;
/// Finite, so that even a request which rules out every token leaves one to pick.
const RULED_OUT: f32 = -1e9;

#[derive(Clone, Debug)]
pub struct SamplingParams {
    pub temperature: f32,
    pub top_p: f32,
    pub top_k: Option<usize>,
    pub min_p: f32,
    /// On tokens that the reply has so far: once, and for each time.
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// On tokens of the prompt and of the reply.
    pub repetition_penalty: f32,
    pub logit_bias: Arc<[(u32, f32)]>,
    pub filter: TokenFilter,
    pub seed: u64,
    pub num_logprobs: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct TokenFilter {
    pub allowed: Option<Arc<TokenMask>>,
    /// The last token of each is ruled out where the reply ends in all the others.
    pub bad_sequences: Arc<[Vec<u32>]>,
}

impl TokenFilter {
    fn ruled_out_after(&self, reply: &[u32]) -> impl Iterator<Item = u32> {
        let split = self.bad_sequences.iter().filter_map(|sequence| sequence.split_last());
        split.filter(|(_, start)| reply.ends_with(start)).map(|(&last, _)| last)
    }
}

/// The biases, and the penalties that a prompt's tokens have earned, in the order of the tokens. All the choices of a
/// prompt share them.
#[derive(Clone, Default)]
pub struct PromptEdits(Arc<[LogitEdit]>);

impl PromptEdits {
    pub fn new(params: &SamplingParams, prompt: &[u32]) -> Self {
        let mut edits = BTreeMap::new();
        for &(token, bias) in params.logit_bias.iter() {
            edits.insert(token, LogitEdit { bias, ..LogitEdit::neutral(token) });
        }
        if params.repetition_penalty != 1.0 {
            for &token in prompt {
                edits.entry(token).or_insert(LogitEdit::neutral(token)).repetition = params.repetition_penalty;
            }
        }
        Self(edits.into_values().collect())
    }

    fn position(&self, token: u32) -> Option<usize> {
        self.0.binary_search_by_key(&token, |edit| edit.token).ok()
    }
}

/// Each sequence draws from its own generator, once for each token, so a seed gives the same tokens in any batch.
#[derive(Clone)]
pub struct Sampler {
    params: SamplingParams,
    generator: Xoshiro256PlusPlus,
    /// The draw for the next token.
    random: f32,
    prompt_edits: PromptEdits,
    /// How often the reply has each token. Empty unless there is a penalty.
    counts: BTreeMap<u32, u32>,
    reply: Vec<u32>,
}

impl Sampler {
    pub fn new(params: SamplingParams, prompt_edits: PromptEdits) -> Self {
        let mut generator = Xoshiro256PlusPlus::seed_from_u64(params.seed);
        Self { random: generator.random(), generator, params, prompt_edits, counts: BTreeMap::new(), reply: Vec::new() }
    }

    pub fn next_choice(&self, ruled_out: &[u32]) -> Choice {
        let SamplingParams { temperature, top_p, top_k, min_p, num_logprobs, .. } = self.params;
        let temperature = if temperature < MIN_TEMPERATURE { 0.0 } else { temperature };
        let banned = ruled_out.iter().copied().chain(self.params.filter.ruled_out_after(&self.reply));
        let mut edits: Vec<_> =
            banned.map(|token| LogitEdit { bias: RULED_OUT, ..LogitEdit::neutral(token) }).collect();
        // The sort is stable, so a token's ban comes before its other edit, and is the one that is kept.
        edits.extend(self.edits());
        edits.sort_by_key(|edit| edit.token);
        edits.dedup_by_key(|edit| edit.token);
        let allowed = self.params.filter.allowed.as_deref().cloned();
        Choice { temperature, top_k, top_p, min_p, random: self.random, num_logprobs, edits, allowed, forced: None }
    }

    pub fn record(&mut self, token: u32) {
        self.random = self.generator.random();
        self.reply.push(token);
        let SamplingParams { presence_penalty, frequency_penalty, repetition_penalty, .. } = self.params;
        if presence_penalty == 0.0 && frequency_penalty == 0.0 && repetition_penalty == 1.0 {
            return;
        }
        *self.counts.entry(token).or_default() += 1;
    }

    /// The prompt's, with the penalties of the reply's tokens, in the order of the tokens.
    fn edits(&self) -> Vec<LogitEdit> {
        let SamplingParams { presence_penalty, frequency_penalty, repetition_penalty, .. } = self.params;
        let mut edits = self.prompt_edits.0.to_vec();
        for (&token, &count) in &self.counts {
            let index = self.prompt_edits.position(token).unwrap_or(edits.len());
            if index == edits.len() {
                edits.push(LogitEdit::neutral(token));
            }
            edits[index].repetition = repetition_penalty;
            edits[index].penalty = presence_penalty + frequency_penalty * count as f32;
        }
        // Two sorted runs, which this sort only merges.
        edits.sort_by_key(|edit| edit.token);
        edits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_repetition_penalty_counts_the_prompt() {
        let params = SamplingParams {
            temperature: 1.0,
            top_p: 1.0,
            top_k: None,
            min_p: 0.0,
            presence_penalty: 0.5,
            frequency_penalty: 0.25,
            repetition_penalty: 2.0,
            logit_bias: [(3, 7.0), (4, 1.0)].into(),
            filter: TokenFilter::default(),
            seed: 0,
            num_logprobs: None,
        };
        let mut sampler = Sampler::new(params.clone(), PromptEdits::new(&params, &[1, 2, 2]));
        for token in [2, 3, 3] {
            sampler.record(token);
        }
        let edits = sampler.next_choice(&[4, 0, 4]).edits;
        let edits: Vec<_> = edits.iter().map(|edit| (edit.token, edit.bias, edit.repetition, edit.penalty)).collect();
        let expected = [
            (0, RULED_OUT, 1.0, 0.0),
            (1, 0.0, 2.0, 0.0),
            (2, 0.0, 2.0, 0.75),
            (3, 7.0, 2.0, 1.0),
            (4, RULED_OUT, 1.0, 0.0),
        ];
        assert_eq!(edits, expected);
    }
}
