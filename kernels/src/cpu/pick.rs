//! Token choice, a task for each row.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use super::buffer::Buffer;
use super::math::{exponentiate, max, sum, sum_from};
use super::simd::{Kernel, Simd};
use super::workers::Workers;
use crate::{Choice, Error, Logprobs, Pick, Result};

/// Searches test this many values at once, and look closer only where one matters.
const STRETCH: usize = 128;

pub fn pick(workers: &Workers, logits: &Buffer, choices: &[Choice]) -> Result<Vec<Pick>> {
    let kernel = PickTokens { logits, choices, picks: choices.iter().map(|_| OnceLock::new()).collect() };
    workers.run(choices.len(), &kernel);
    kernel.picks.into_iter().map(|pick| pick.into_inner().ok_or(Error::NotFinite)).collect()
}

struct PickTokens<'a> {
    logits: &'a Buffer,
    choices: &'a [Choice],
    picks: Vec<OnceLock<Pick>>,
}

impl Kernel for PickTokens<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, row: usize) {
        let (logits, choice) = (self.logits.row(row), &self.choices[row]);
        let mut edited = Cow::Borrowed(logits);
        choice.edits.iter().for_each(|edit| edit.apply(edited.to_mut()));
        let Some(&(likeliest, highest)) = top(&edited, 1).first().filter(|(_, logit)| logit.is_finite()) else {
            return;
        };
        let mut pick = Pick { token: choice.forced.unwrap_or(likeliest), logprobs: None };
        if choice.forced.is_none() && choice.temperature > 0.0 {
            pick.token = sample(simd, edited.into_owned(), highest, choice).unwrap_or(likeliest);
        }
        if let Some(count) = choice.num_logprobs {
            pick.logprobs = Some(score(simd, logits, logits[pick.token as usize], count));
        }
        self.picks[row].get_or_init(|| pick);
    }
}

#[inline(always)]
fn score(simd: impl Simd, logits: &[f32], picked: f32, count: usize) -> Logprobs {
    let (mut weights, highest) = (logits.to_vec(), max(logits));
    exponentiate(simd, &mut weights, highest, 1.0);
    let log_total = sum(&weights).ln();
    Logprobs {
        picked: picked - highest - log_total,
        rank: 1 + logits.iter().map(|&logit| u32::from(logit > picked)).sum::<u32>(),
        top: top(logits, count).into_iter().map(|(token, logit)| (token, logit - highest - log_total)).collect(),
    }
}

/// The `count` highest values with their indices, highest first and the lowest index first among equals.
#[inline(always)]
fn top(values: &[f32], count: usize) -> Vec<(u32, f32)> {
    let mut best: Vec<(u32, f32)> = Vec::new();
    let trim = |best: &mut Vec<(u32, f32)>| {
        best.sort_by(|a, b| b.1.total_cmp(&a.1));
        best.truncate(count);
    };
    let mut floor = f32::NEG_INFINITY;
    for (start, stretch) in (0..).step_by(STRETCH).zip(values.chunks(STRETCH)) {
        if max(stretch) > floor {
            best.extend((start..).zip(stretch.iter().copied()).filter(|&(_, value)| value > floor));
            if best.len() / 2 >= count {
                trim(&mut best);
                floor = best.last().map_or(f32::INFINITY, |&(_, value)| value);
            }
        }
    }
    trim(&mut best);
    best
}

#[inline(always)]
fn sample(simd: impl Simd, mut logits: Vec<f32>, highest: f32, choice: &Choice) -> Option<u32> {
    let mut least = highest + choice.temperature * choice.min_p.ln();
    if let Some(top_k) = choice.top_k.filter(|&top_k| top_k < logits.len()) {
        least = least.max(top(&logits, top_k).last()?.1);
    }
    drop_below(&mut logits, least, f32::NEG_INFINITY);
    exponentiate(simd, &mut logits, highest, choice.temperature.recip());
    let mut weights = logits;
    if choice.top_p < 1.0 {
        let edge = nucleus_edge(&weights, choice.top_p);
        drop_below(&mut weights, edge, 0.0);
    }

    let mut left = choice.random * sum(&weights);
    for (start, stretch) in (0..).step_by(STRETCH).zip(weights.chunks(STRETCH)) {
        let weight = sum(stretch);
        if left < weight {
            for (token, weight) in (start..).zip(stretch) {
                left -= weight;
                if left < 0.0 {
                    return Some(token);
                }
            }
        } else {
            left -= weight;
        }
    }
    None
}

#[inline(always)]
fn drop_below(values: &mut [f32], edge: f32, dropped: f32) {
    for value in values {
        *value = if *value < edge { dropped } else { *value };
    }
}

/// The least weight among the fewest weights that hold `top_p` of the total. The highest weight is 1.
#[inline(always)]
fn nucleus_edge(weights: &[f32], top_p: f32) -> f32 {
    let total = sum(weights);
    // All the weights below this floor together hold less than the share that is cut off.
    let floor = (1.0 - top_p) * total / weights.len() as f32;
    // Positive floats order as their bits do, so the edge is found by halving between two of them.
    let (mut low, mut high) = (floor.to_bits(), 1f32.to_bits() + 1);
    let (mut searched, mut wanted) = (Cow::Borrowed(weights), top_p * total);
    let (mut held_from_low, mut held_from_high) = (total, 0.0);
    while high - low > 1 {
        // A pass is vector work and a copy is not, so that waits until few weights can lie between the two.
        let most_between = (held_from_low - held_from_high) / f32::from_bits(low);
        if searched.len() == weights.len() && most_between < weights.len() as f32 / 32.0 {
            searched = within(weights, f32::from_bits(low)..f32::from_bits(high)).into();
            wanted -= std::mem::take(&mut held_from_high);
        }
        let middle = low + (high - low) / 2;
        let held = sum_from(&searched, f32::from_bits(middle));
        if held >= wanted {
            (low, held_from_low) = (middle, held);
        } else {
            (high, held_from_high) = (middle, held);
        }
    }
    f32::from_bits(low)
}

#[inline(always)]
fn within(values: &[f32], range: Range<f32>) -> Vec<f32> {
    let (mut found, is_within) = (Vec::new(), |value: &f32| (*value >= range.start) & (*value < range.end));
    for stretch in values.chunks(32) {
        if stretch.iter().fold(false, |any, value| any | is_within(value)) {
            found.extend(stretch.iter().copied().filter(is_within));
        }
    }
    found
}
