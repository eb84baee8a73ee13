//! An encoder's operations.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use super::{Buffer, Reference, dot, softmax};
use crate::{Backend, EncoderBackend, Heads, LayerNorm, PlainActivation, Pooling, Result};

impl EncoderBackend for Reference {
    fn add_positions(&self, positions: &Vec<f32>, token_types: &Vec<f32>, residual: &mut Buffer) -> Result<()> {
        let width = residual.width;
        for (row, own) in residual.rows.iter_mut().zip(&self.batch.encoder_rows) {
            for (column, value) in row.iter_mut().enumerate() {
                *value += token_types[own.token_type as usize * width + column];
                *value += positions[own.position as usize * width + column];
            }
        }
        Ok(())
    }

    fn add_layer_norm(
        &self,
        residual: &mut Buffer,
        update: Option<&Buffer>,
        norm: &LayerNorm<Vec<f32>>,
        out: &mut Buffer,
    ) -> Result<()> {
        if let Some(update) = update {
            self.add(update, residual)?;
        }
        for row in &mut residual.rows {
            let len = row.len() as f32;
            let mean = row.iter().sum::<f32>() / len;
            let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / len;
            for (column, value) in row.iter_mut().enumerate() {
                *value = (*value - mean) / (variance + norm.epsilon).sqrt() * norm.weight[column] + norm.bias[column];
            }
        }
        out.rows = residual.rows.clone();
        Ok(())
    }

    fn activate(&self, activation: PlainActivation, values: &mut Buffer) -> Result<()> {
        for value in values.rows.iter_mut().flatten() {
            *value = match activation {
                PlainActivation::Gelu => *value * 0.5 * (1.0 + erf(f64::from(*value) / SQRT_2)) as f32,
                PlainActivation::Tanh => value.tanh(),
            };
        }
        Ok(())
    }

    fn bidirectional_attention(&self, qkv: &Buffer, heads: Heads, out: &mut Buffer) -> Result<()> {
        let part = |row: usize, index: usize| &qkv.rows[row][index * heads.dim..][..heads.dim];
        out.rows.clear();
        for span in &self.batch.spans {
            for row in span.rows.clone() {
                let mut attended = vec![0.0; heads.query_width()];
                for (head, sums) in attended.chunks_mut(heads.dim).enumerate() {
                    let score =
                        |other| dot(part(row, head), part(other, heads.query + head)) / (heads.dim as f32).sqrt();
                    let weights = softmax(&Vec::from_iter(span.rows.clone().map(score)));
                    for (other, weight) in span.rows.clone().zip(weights) {
                        for (sum, value) in sums.iter_mut().zip(part(other, 2 * heads.query + head)) {
                            *sum += weight * value;
                        }
                    }
                }
                out.rows.push(attended);
            }
        }
        Ok(())
    }

    fn pool(&self, input: &Buffer, pooling: Pooling, out: &mut Buffer) -> Result<()> {
        out.rows.clear();
        for span in &self.batch.spans {
            let column = |column: usize| Vec::from_iter(span.rows.clone().map(|row| input.rows[row][column]));
            out.rows.push((0..input.width).map(|index| pool_column(&column(index), pooling)).collect());
        }
        Ok(())
    }
}

fn pool_column(values: &[f32], pooling: Pooling) -> f32 {
    let (len, sum) = (values.len() as f32, values.iter().sum::<f32>());
    match pooling {
        Pooling::First => values[0],
        Pooling::Last => values[values.len() - 1],
        Pooling::Max => values.iter().copied().fold(values[0], f32::max),
        Pooling::Mean => sum / len,
        Pooling::MeanSqrtLen => sum / len.sqrt(),
        Pooling::WeightedMean => {
            let weights = Vec::from_iter((1..=values.len()).map(|weight| weight as f32));
            dot(values, &weights) / weights.iter().sum::<f32>()
        }
    }
}

/// By its Taylor series. Beyond 4 it is 1, as far as an `f32` can tell.
fn erf(x: f64) -> f64 {
    let x = x.clamp(-4.0, 4.0);
    let (mut sum, mut term) = (0.0, x);
    for n in (0..80).map(f64::from) {
        sum += term / (2.0 * n + 1.0);
        term *= -x * x / (n + 1.0);
    }
    FRAC_2_SQRT_PI * sum
}
