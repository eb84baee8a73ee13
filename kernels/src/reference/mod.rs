//! Every operation in plain scalar `f32`: the definition that the other backends are tested against.

mod adapters;
mod attention;
mod delta_net;
mod encoder;
mod experts;
mod pick;

use self::adapters::Adapters;
use self::attention::KvCache;
use self::delta_net::States;
use self::experts::Routes;
use crate::{Activation, AttentionParams, Backend, Batch, Choice, DeltaNetParams, DeltaNetShape, ExpertInput};
use crate::{AdapterShape, LowRank, QuantizedMatrix};
use crate::{HostMatrix, KvLayout, Norm, Pick, Picks, Precision, Result, RouterParams, Routing, Update};

type Rows = Vec<Vec<f32>>;

#[derive(Default)]
pub struct Reference {
    batch: Batch,
    picks: Vec<Option<Pick>>,
}

pub struct Matrix {
    rows: Rows,
    bias: Vec<f32>,
}

impl Matrix {
    fn new(values: &[f32], columns: usize, bias: Option<&[f32]>) -> Self {
        let rows: Rows = values.chunks(columns).map(<[f32]>::to_vec).collect();
        Self { bias: bias.map_or(vec![0.0; rows.len()], <[f32]>::to_vec), rows }
    }
}

pub struct Buffer {
    width: usize,
    rows: Rows,
}

impl Backend for Reference {
    type Matrix = Matrix;
    type Vector = Vec<f32>;
    type Buffer = Buffer;
    type KvCache = KvCache;
    type States = States;
    type Routes = Routes;
    type Adapters = Adapters;

    fn matrix(&self, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Matrix> {
        let values: Vec<f32> = parts.iter().flat_map(HostMatrix::values).collect();
        Ok(Matrix::new(&values, parts[0].columns, bias))
    }

    fn quantized_matrices(
        &self,
        _num_experts: usize,
        parts: &[QuantizedMatrix],
        bias: Option<&[f32]>,
    ) -> Result<Matrix> {
        let values: Vec<f32> = parts.iter().flat_map(QuantizedMatrix::values).collect();
        Ok(Matrix::new(&values, parts[0].columns, bias))
    }

    fn vector(&self, values: &[f32]) -> Result<Vec<f32>> {
        Ok(values.to_vec())
    }

    fn buffer(&self, _max_rows: usize, width: usize, _precision: Precision) -> Result<Buffer> {
        Ok(Buffer { width, rows: Rows::new() })
    }

    fn kv_cache(&mut self, layout: &KvLayout, _num_pages: usize) -> Result<KvCache> {
        Ok(KvCache::new(layout))
    }

    fn states(&self, shape: DeltaNetShape, num_slots: usize) -> Result<States> {
        Ok(States::new(shape, num_slots))
    }

    fn routes(&self, _max_rows: usize, routing: Routing) -> Result<Routes> {
        Ok(Routes::new(routing))
    }

    fn adapters(&self, shape: &AdapterShape) -> Result<Adapters> {
        Ok(Adapters::new(shape))
    }

    fn write_adapter(&self, slot: usize, parts: &[Option<LowRank>], adapters: &mut Adapters) -> Result<()> {
        adapters.write(slot, parts);
        Ok(())
    }

    fn forward(&mut self, batch: &Batch, operations: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.batch.clone_from(batch);
        self.batch.fill_picked_rows(&self.picks);
        operations(self)
    }

    fn embed(&self, table: &Matrix, scale: f32, out: &mut Buffer) -> Result<()> {
        let look_up = |&token: &u32| table.rows[token as usize].iter().map(|value| value * scale).collect();
        out.rows = self.batch.tokens.iter().map(look_up).collect();
        Ok(())
    }

    fn add_norm(
        &self,
        residual: &mut Buffer,
        update: Option<Update<Buffer>>,
        norm: Option<&Norm<Vec<f32>>>,
        out: &mut Buffer,
    ) -> Result<()> {
        if let Some(Update { values, scale, sum_scale }) = update {
            for (sum, addend) in residual.rows.iter_mut().flatten().zip(values.rows.iter().flatten()) {
                *sum = (*sum + addend * scale) * sum_scale;
            }
        }
        out.rows = residual.rows.clone();
        match norm {
            Some(norm) => self.normalise(norm, out),
            None => Ok(()),
        }
    }

    fn linear(&self, input: &Buffer, weights: &Matrix, out: &mut Buffer) -> Result<()> {
        out.rows = input.rows.iter().map(|row| project(row, &weights.rows, &weights.bias)).collect();
        Ok(())
    }

    fn add_adapters(&self, input: &Buffer, adapters: &Adapters, _shrunk: &mut Buffer, out: &mut Buffer) -> Result<()> {
        adapters.add(&self.batch, &input.rows, &mut out.rows);
        Ok(())
    }

    fn glu(&self, gate_up: &Buffer, activation: Activation, out: &mut Buffer) -> Result<()> {
        let activate_row = |row: &Vec<f32>| {
            let (gates, values) = row.split_at(row.len() / 2);
            gates.iter().zip(values).map(|(&gate, &value)| activate(activation, gate, value)).collect()
        };
        out.rows = gate_up.rows.iter().map(activate_row).collect();
        Ok(())
    }

    fn gate(&self, gates: &Buffer, activation: Activation, values: &mut Buffer) -> Result<()> {
        for (values, gates) in values.rows.iter_mut().zip(&gates.rows) {
            for (value, &gate) in values.iter_mut().zip(gates.iter().cycle()) {
                *value = activate(activation, gate, *value);
            }
        }
        Ok(())
    }

    fn add(&self, addend: &Buffer, sum: &mut Buffer) -> Result<()> {
        for (sum, addend) in sum.rows.iter_mut().flatten().zip(addend.rows.iter().flatten()) {
            *sum += addend;
        }
        Ok(())
    }

    fn normalise(&self, norm: &Norm<Vec<f32>>, values: &mut Buffer) -> Result<()> {
        for piece in values.rows.iter_mut().flat_map(|row| row.chunks_mut(norm.weight.len())) {
            normalise(piece, norm);
        }
        Ok(())
    }

    fn softcap(&self, cap: f32, logits: &mut Buffer) -> Result<()> {
        for logit in logits.rows.iter_mut().flatten().filter(|logit| logit.is_finite()) {
            *logit = cap * (*logit / cap).tanh();
        }
        Ok(())
    }

    fn rope_and_store(&self, qkv: &mut Buffer, params: &AttentionParams<Vec<f32>>, cache: &mut KvCache) -> Result<()> {
        attention::rope_and_store(&self.batch, &mut qkv.rows, params, cache);
        Ok(())
    }

    fn attention(
        &self,
        qkv: &Buffer,
        params: &AttentionParams<Vec<f32>>,
        cache: &KvCache,
        out: &mut Buffer,
    ) -> Result<()> {
        out.rows = attention::attention(&self.batch, &qkv.rows, params, cache);
        Ok(())
    }

    fn convolve(
        &self,
        qkv: &Buffer,
        params: &DeltaNetParams<Vec<f32>>,
        states: &mut States,
        out: &mut Buffer,
    ) -> Result<()> {
        out.rows = delta_net::convolve(&self.batch, &qkv.rows, params, states);
        Ok(())
    }

    fn delta_rule(
        &self,
        qkv: &Buffer,
        gates: &Buffer,
        params: &DeltaNetParams<Vec<f32>>,
        states: &mut States,
        out: &mut Buffer,
    ) -> Result<()> {
        out.rows = delta_net::delta_rule(&self.batch, &qkv.rows, &gates.rows, params, states);
        Ok(())
    }

    fn route(&self, logits: &Buffer, params: &RouterParams<Vec<f32>>, routes: &mut Routes) -> Result<()> {
        routes.choose(&logits.rows, params);
        Ok(())
    }

    fn expert_linear(
        &self,
        input: &Buffer,
        input_rows: ExpertInput,
        routes: &Routes,
        weights: &Matrix,
        out: &mut Buffer,
    ) -> Result<()> {
        out.rows = routes.linear(&input.rows, input_rows, weights);
        Ok(())
    }

    fn combine(&self, input: &Buffer, routes: &Routes, out: &mut Buffer) -> Result<()> {
        out.rows = routes.combine(&input.rows);
        Ok(())
    }

    fn gather(&self, input: &Buffer, out: &mut Buffer) -> Result<()> {
        out.rows = self.batch.scored_rows.iter().map(|&row| input.rows[row].clone()).collect();
        Ok(())
    }

    fn start_pick(&mut self, logits: &mut Buffer, choices: &[Choice]) -> Result<()> {
        let picks = logits.rows.iter().zip(choices).map(|(row, choice)| pick::pick(row, choice));
        self.picks = picks.collect();
        Ok(())
    }

    fn finish_pick(&mut self) -> Result<Picks> {
        Ok(Picks::just_made(std::mem::take(&mut self.picks)))
    }

    fn write(&self, values: &[f32], buffer: &mut Buffer) -> Result<()> {
        buffer.rows = values.chunks(buffer.width).map(<[f32]>::to_vec).collect();
        Ok(())
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        Ok(buffer.rows.concat())
    }
}

fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

fn normalise(row: &mut [f32], norm: &Norm<Vec<f32>>) {
    let root_mean_square = (dot(row, row) / row.len() as f32 + norm.epsilon).sqrt();
    for (value, weight) in row.iter_mut().zip(&norm.weight) {
        *value = *value / root_mean_square * weight;
    }
}

fn project(input: &[f32], weights: &[Vec<f32>], bias: &[f32]) -> Vec<f32> {
    weights.iter().zip(bias).map(|(row, bias)| dot(input, row) + bias).collect()
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn activate(activation: Activation, gate: f32, value: f32) -> f32 {
    match activation {
        Activation::Sigmoid => value * sigmoid(gate),
        Activation::Silu => value * gate * sigmoid(gate),
        Activation::GeluTanh => {
            let inner = std::f32::consts::FRAC_2_PI.sqrt() * (gate + 0.044715 * gate.powi(3));
            value * 0.5 * gate * (1.0 + inner.tanh())
        }
        Activation::ClampedSilu { alpha, limit } => {
            let gate = gate.clamp(f32::NEG_INFINITY, limit);
            (value.clamp(-limit, limit) + 1.0) * gate * sigmoid(alpha * gate)
        }
    }
}

fn softmax(scores: &[f32]) -> Vec<f32> {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weights: Vec<f32> = scores.iter().map(|score| (score - highest).exp()).collect();
    let total: f32 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}
