//! The cases of the operations that treat each row alone.

use super::inputs::{batch, filled, matrices, norm, numbers};
use crate::Precision::{Half, Single};
use crate::{Activation, Backend, Batch, CacheSlots, Choice, Encoding, LogitEdit, Result, Update};

const ROWS: usize = 3;
pub const WIDTH: usize = 72;

/// Two known tokens, and one that is still being picked.
pub fn embed<B: Backend>(backend: &mut B) -> Result<Vec<f32>> {
    let (table, mut out) = (matrices(backend, 1, [9, WIDTH], None)?, backend.buffer(3, WIDTH, Single)?);
    let mut logits = filled(backend, 1, 9, Single)?;
    backend.start_pick(&mut logits, &[Choice { forced: Some(7), ..Choice::GREEDY }])?;
    let mut batch = batch(0, 2);
    batch.push_picked(0, 0, CacheSlots::of_blocks(&[1]));
    backend.forward(&batch, |device| device.embed(&table, 1.5, &mut out))?;
    backend.finish_pick()?;
    backend.read(&out)
}

pub fn gather<B: Backend>(backend: &mut B) -> Result<Vec<f32>> {
    let (input, mut out) = (filled(backend, ROWS, WIDTH, Half)?, backend.buffer(2, WIDTH, Half)?);
    let batch = Batch { scored_rows: vec![2, 0], ..batch(0, ROWS) };
    backend.forward(&batch, |device| device.gather(&input, &mut out))?;
    backend.read(&out)
}

pub fn add_norm<B: Backend>(backend: &B) -> Result<Vec<f32>> {
    let (mut residual, values) = (filled(backend, ROWS, WIDTH, Single)?, filled(backend, ROWS, WIDTH, Half)?);
    let (norm, mut out) = (norm(backend, WIDTH)?, backend.buffer(ROWS, WIDTH, Half)?);
    let update = Update { values: &values, scale: 0.5, sum_scale: 1.25 };
    backend.add_norm(&mut residual, Some(update), Some(&norm), &mut out)?;
    Ok([backend.read(&residual)?, backend.read(&out)?].concat())
}

pub fn glu<B: Backend>(backend: &B, activation: Activation) -> Result<Vec<f32>> {
    let mut out = backend.buffer(ROWS, WIDTH, Half)?;
    backend.glu(&filled(backend, ROWS, 2 * WIDTH, Half)?, activation, &mut out)?;
    backend.read(&out)
}

pub fn gate<B: Backend>(backend: &B, gates_width: usize) -> Result<Vec<f32>> {
    let mut values = filled(backend, ROWS, WIDTH, Half)?;
    backend.gate(&filled(backend, ROWS, gates_width, Half)?, Activation::Sigmoid, &mut values)?;
    backend.read(&values)
}

pub fn add<B: Backend>(backend: &B) -> Result<Vec<f32>> {
    let mut sum = filled(backend, ROWS, WIDTH, Half)?;
    backend.add(&filled(backend, ROWS + 1, WIDTH, Half)?, &mut sum)?;
    backend.read(&sum)
}

pub fn normalise<B: Backend>(backend: &B, width: usize) -> Result<Vec<f32>> {
    let mut values = filled(backend, ROWS, 2 * width, Half)?;
    backend.normalise(&norm(backend, width)?, &mut values)?;
    backend.read(&values)
}

pub fn softcap<B: Backend>(backend: &B) -> Result<Vec<f32>> {
    let mut logits = filled(backend, ROWS, WIDTH - 1, Single)?;
    backend.softcap(0.5, &mut logits)?;
    backend.read(&logits)
}

/// Layers write bf16, and the logits f32.
pub fn linear<B: Backend>(
    backend: &B,
    rows: usize,
    shape @ [outputs, inputs]: [usize; 2],
    encoding: Option<Encoding>,
) -> Result<Vec<f32>> {
    let (weights, input) = (matrices(backend, 1, shape, encoding)?, filled(backend, rows, inputs, Half)?);
    let mut results = Vec::new();
    for precision in [Half, Single] {
        let mut out = backend.buffer(rows, outputs, precision)?;
        backend.linear(&input, &weights, &mut out)?;
        results.extend(backend.read(&out)?);
    }
    Ok(results)
}

/// Returns each token as 32 values of 0 or 1, so that a wrong one always exceeds the tolerance, and then its
/// log-probability.
pub fn pick<B: Backend>(backend: &mut B) -> Result<Vec<f32>> {
    // A few likely tokens, far enough apart that no rounding can move a draw from one to the next.
    let mut row = numbers(1500);
    for (token, logit) in [(7, 11.0), (640, 12.0), (1033, 10.0), (1499, 11.5)] {
        row[token] = logit;
    }
    let greedy = Choice { num_logprobs: Some(0), ..Choice::GREEDY };
    let choices = [
        Choice { edits: vec![LogitEdit { penalty: 2.0, ..LogitEdit::neutral(640) }], ..greedy.clone() },
        Choice { temperature: 1.0, top_k: Some(3), top_p: 0.7, random: 0.7, ..greedy.clone() },
        greedy,
    ];
    let mut logits = backend.buffer(choices.len(), row.len(), Single)?;
    backend.write(&row.repeat(choices.len()), &mut logits)?;
    let mut results = Vec::new();
    for pick in backend.pick(&mut logits, &choices)? {
        results.extend((0..u32::BITS).map(|bit| (pick.token >> bit & 1) as f32));
        results.extend(pick.logprobs.map(|logprobs| logprobs.picked));
    }
    Ok(results)
}
