//! An encoder's operations. All but `attention` treat each row of their output alone.

mod attention;

use super::Cpu;
use super::buffer::Buffer;
use super::elementwise::times_sigmoid;
use super::math::{gelu, sum, sum_of_squares};
use super::rows::{RowOperation, for_each_row};
use super::simd::Simd;
use crate::{EncoderBackend, EncoderRow, Heads, LayerNorm, PlainActivation, Pooling, Result, Span};

impl EncoderBackend for Cpu {
    fn add_positions(&self, positions: &Vec<f32>, token_types: &Vec<f32>, residual: &mut Buffer) -> Result<()> {
        let rows = &self.batch.encoder_rows;
        for_each_row(&self.workers, rows.len(), residual, AddPositions { rows, positions, token_types });
        Ok(())
    }

    fn add_layer_norm(
        &self,
        residual: &mut Buffer,
        update: Option<&Buffer>,
        norm: &LayerNorm<Vec<f32>>,
        out: &mut Buffer,
    ) -> Result<()> {
        assert!(norm.weight.len() == residual.width && norm.bias.len() == residual.width);
        for_each_row(&self.workers, residual.rows, residual, AddLayerNorm { update, norm });
        for_each_row(&self.workers, residual.rows, out, CopyRow(residual));
        Ok(())
    }

    fn activate(&self, activation: PlainActivation, values: &mut Buffer) -> Result<()> {
        for_each_row(&self.workers, values.rows, values, Activate(activation));
        Ok(())
    }

    fn bidirectional_attention(&self, qkv: &Buffer, heads: Heads, out: &mut Buffer) -> Result<()> {
        attention::attention(&self.workers, &self.batch.spans, qkv, heads, out);
        Ok(())
    }

    fn pool(&self, input: &Buffer, pooling: Pooling, out: &mut Buffer) -> Result<()> {
        let spans = &self.batch.spans;
        for_each_row(&self.workers, spans.len(), out, Pool { input, spans, pooling });
        Ok(())
    }
}

struct AddPositions<'a> {
    rows: &'a [EncoderRow],
    positions: &'a [f32],
    token_types: &'a [f32],
}

impl RowOperation for AddPositions<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, _simd: S, row: usize, values: &mut [f32]) {
        let (EncoderRow { position, token_type }, width) = (self.rows[row], values.len());
        add(values, &self.token_types[token_type as usize * width..][..width]);
        add(values, &self.positions[position as usize * width..][..width]);
    }
}

#[inline(always)]
fn add(sums: &mut [f32], addends: &[f32]) {
    for (sum, addend) in sums.iter_mut().zip(addends) {
        *sum += addend;
    }
}

struct AddLayerNorm<'a> {
    update: Option<&'a Buffer>,
    norm: &'a LayerNorm<Vec<f32>>,
}

impl RowOperation for AddLayerNorm<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, row: usize, values: &mut [f32]) {
        if let Some(update) = self.update {
            add(values, update.row(row));
        }
        let len = values.len() as f32;
        let mean = sum(values) / len;
        for value in values.iter_mut() {
            *value -= mean;
        }
        let scale = (sum_of_squares(values) / len + self.norm.epsilon).sqrt().recip();
        for ((value, &weight), &bias) in values.iter_mut().zip(&self.norm.weight).zip(&self.norm.bias) {
            *value = simd.fma(*value * scale, weight, bias);
        }
    }
}

struct CopyRow<'a>(&'a Buffer);

impl RowOperation for CopyRow<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, _simd: S, row: usize, out: &mut [f32]) {
        out.copy_from_slice(self.0.row(row));
    }
}

struct Activate(PlainActivation);

impl RowOperation for Activate {
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, _row: usize, values: &mut [f32]) {
        match self.0 {
            PlainActivation::Gelu => {
                for value in values {
                    *value = gelu(simd, *value);
                }
            }
            PlainActivation::Tanh => {
                for value in values {
                    *value = times_sigmoid(simd, 2.0, 2.0 * *value) - 1.0;
                }
            }
        }
    }
}

struct Pool<'a> {
    input: &'a Buffer,
    spans: &'a [Span],
    pooling: Pooling,
}

impl RowOperation for Pool<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, sequence: usize, out: &mut [f32]) {
        let all = self.spans[sequence].rows.clone();
        let rows = match self.pooling {
            Pooling::First => all.start..all.start + 1,
            Pooling::Last => all.end - 1..all.end,
            _ => all,
        };
        out.copy_from_slice(self.input.row(rows.start));
        for (index, row) in rows.clone().enumerate().skip(1) {
            let weight = if self.pooling == Pooling::WeightedMean { (index + 1) as f32 } else { 1.0 };
            for (pooled, &value) in out.iter_mut().zip(self.input.row(row)) {
                *pooled =
                    if self.pooling == Pooling::Max { pooled.max(value) } else { simd.fma(value, weight, *pooled) };
            }
        }
        let len = rows.len() as f32;
        let divisor = match self.pooling {
            Pooling::First | Pooling::Last | Pooling::Max => 1.0,
            Pooling::Mean => len,
            Pooling::MeanSqrtLen => len.sqrt(),
            Pooling::WeightedMean => len * (len + 1.0) / 2.0,
        };
        for pooled in out {
            *pooled /= divisor;
        }
    }
}
