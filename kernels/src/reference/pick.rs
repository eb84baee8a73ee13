//! [`Choice`] as its documentation words it, with a full sort and `f64`.

use crate::{Choice, Error, Logprobs, Pick, Result};

pub fn pick(logits: &[f32], choice: &Choice) -> Result<Pick> {
    let mut ranked: Vec<usize> = (0..logits.len()).collect();
    ranked.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let highest = f64::from(logits[ranked[0]]);
    if !highest.is_finite() {
        return Err(Error::NotFinite);
    }
    let token = if choice.temperature == 0.0 { ranked[0] } else { sample(logits, &ranked, choice) };

    let log_total = highest + logits.iter().map(|&logit| (f64::from(logit) - highest).exp()).sum::<f64>().ln();
    let logprob = |token: usize| (f64::from(logits[token]) - log_total) as f32;
    let logprobs = choice.num_logprobs.map(|count| Logprobs {
        picked: logprob(token),
        top: ranked.iter().take(count).map(|&token| (token as u32, logprob(token))).collect(),
    });
    Ok(Pick { token: token as u32, logprobs })
}

fn sample(logits: &[f32], ranked: &[usize], choice: &Choice) -> usize {
    let weight = |token: usize| (f64::from(logits[token] - logits[ranked[0]]) / f64::from(choice.temperature)).exp();
    let as_likely_as = |edge: usize| (0..logits.len()).filter(move |&token| logits[token] >= logits[edge]);
    // The first of `tokens` at which the running weight passes `goal`.
    let passing = |tokens: &[usize], goal: f64| {
        let mut running = 0.0;
        tokens.iter().copied().find(|&token| {
            running += weight(token);
            running > goal
        })
    };

    let mut edge = ranked[choice.top_k.unwrap_or(usize::MAX).min(ranked.len()) - 1];
    if choice.top_p < 1.0 {
        let wanted = f64::from(choice.top_p) * as_likely_as(edge).map(weight).sum::<f64>();
        edge = passing(ranked, wanted.next_down()).unwrap_or(edge);
    }
    let kept: Vec<usize> = as_likely_as(edge).collect();
    let total: f64 = kept.iter().copied().map(weight).sum();
    passing(&kept, f64::from(choice.random) * total).unwrap_or(ranked[0])
}
