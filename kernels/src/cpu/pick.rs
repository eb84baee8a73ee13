//! Token choice, a task for each row.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use super::buffer::Buffer;
use super::math::{exp, exponentiate, max, max_of_long, sum, sum_from};
use super::simd::{Kernel, Simd};
use super::workers::Workers;
use crate::{Choice, Error, Logprobs, Pick, Result, TokenMask};

/// Searches test this many values at once, and look closer only where one matters.
const STRETCH: usize = 128;
/// The same for sums, whose lanes take longer to bring together.
const SUMMED_STRETCH: usize = 1024;
/// Copying out this many scattered weights costs about as much as one more pass over them all.
const WORTH_COPYING: f32 = 64.0;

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
        if let Some(mask) = &choice.allowed {
            rule_out(edited.to_mut(), mask);
        }
        let highest = max_of_long(&edited);
        if !highest.is_finite() {
            return;
        }
        let mut token = choice.forced;
        if token.is_none() && choice.temperature > 0.0 {
            token = sample(simd, &edited, highest, choice);
        }
        let mut pick =
            Pick { token: if let Some(token) = token { token } else { first(&edited, highest) }, logprobs: None };
        if let Some(count) = choice.num_logprobs {
            pick.logprobs = Some(score(simd, logits, logits[pick.token as usize], count));
        }
        self.picks[row].get_or_init(|| pick);
    }
}

#[inline(always)]
fn rule_out(logits: &mut [f32], mask: &TokenMask) {
    let (lines, tail) = logits.as_chunks_mut::<32>();
    for (line, &word) in lines.iter_mut().zip(&mask.0) {
        for (bit, logit) in line.iter_mut().enumerate() {
            *logit = if word & 1 << bit == 0 { f32::NEG_INFINITY } else { *logit };
        }
    }
    for (token, logit) in (32 * lines.len()..).zip(tail) {
        *logit = if mask.allows(token) { *logit } else { f32::NEG_INFINITY };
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

/// The lowest index that holds `wanted`.
#[inline(always)]
fn first(values: &[f32], wanted: f32) -> u32 {
    let mut start = 0;
    for stretch in values.chunks(STRETCH) {
        if stretch.iter().fold(false, |any, &value| any | (value == wanted)) {
            break;
        }
        start += STRETCH;
    }
    (start + values[start..].iter().take_while(|&&value| value != wanted).count()) as u32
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
fn sample(simd: impl Simd, logits: &[f32], highest: f32, choice: &Choice) -> Option<u32> {
    let mut least = highest + choice.temperature * choice.min_p.ln();
    if let Some(top_k) = choice.top_k.filter(|&top_k| top_k < logits.len()) {
        least = least.max(top(logits, top_k).last()?.1);
    }
    let (mut weights, scale) = (vec![0.0; logits.len()], choice.temperature.recip());
    for (weight, &logit) in weights.iter_mut().zip(logits) {
        let kept = exp(simd, (logit - highest) * scale);
        *weight = if logit < least { 0.0 } else { kept };
    }
    let edge = if choice.top_p < 1.0 { nucleus_edge(&weights, choice.top_p) } else { 0.0 };

    let mut sums = Vec::new();
    for stretch in weights.chunks(SUMMED_STRETCH) {
        sums.push(sum_from(stretch, edge));
    }
    let mut left = choice.random * sum(&sums);
    for ((start, stretch), held) in (0..).step_by(SUMMED_STRETCH).zip(weights.chunks(SUMMED_STRETCH)).zip(sums) {
        if left >= held {
            left -= held;
            continue;
        }
        for (token, &weight) in (start..).zip(stretch) {
            left -= weight * f32::from(weight >= edge);
            if left < 0.0 {
                return Some(token);
            }
        }
    }
    None
}

/// The least weight among the fewest weights that hold `top_p` of the total. The highest weight is 1.
#[inline(always)]
fn nucleus_edge(weights: &[f32], top_p: f32) -> f32 {
    let total = sum_from(weights, 0.0);
    // All the weights below this floor together hold less than the share that is cut off.
    let floor = (1.0 - top_p) * total / weights.len() as f32;
    // Positive floats order as their bits do, so the edge is found by narrowing the range between two of them.
    let (mut low, mut high) = (floor.to_bits(), 1f32.to_bits() + 1);
    let (mut searched, mut wanted) = (Cow::Borrowed(weights), top_p * total);
    let (mut held_from_low, mut held_from_high) = (total, 0.0);
    let mut passes = 0;
    while high - low > 1 {
        let between = held_from_low - held_from_high;
        if searched.len() == weights.len() && between < WORTH_COPYING * f32::from_bits(low) {
            searched = within(weights, f32::from_bits(low)..f32::from_bits(high)).into();
            wanted -= std::mem::take(&mut held_from_high);
        }
        // What is held falls smoothly with the logarithm, so a straight line aims well. Aiming a little past the edge,
        // away from the nearer end, brings the farther end in.
        passes += 1;
        let line = (held_from_low - wanted) / between;
        let is_aimed = searched.len() == weights.len() && (3..12).contains(&passes) && (0.0..=1.0).contains(&line);
        let share = if is_aimed { 0.04 + 0.92 * line } else { 0.5 };
        let middle = (low + ((high - low) as f32 * share) as u32).clamp(low + 1, high - 1);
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
