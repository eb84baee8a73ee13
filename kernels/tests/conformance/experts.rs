//! Routing, both linear layers and the weighted sum together, since the order of the routes is the backend's own.

use inflight_kernels::Precision::{Half, Single};
use inflight_kernels::{
    Activation, Backend, Batch, CacheSlots, Dtype, ExpertInput, HostMatrix, Reference, RouterParams, Routing,
};

use crate::inputs::{assert_close, batch_of, encode, values};
use crate::quantized::Scheme;

#[derive(Clone, Copy, Debug)]
pub struct Layer {
    pub routing: Routing,
    pub hidden: usize,
    pub intermediate: usize,
    /// Also a factor for each expert, and a softmax over the chosen ones alone.
    pub has_bias: bool,
    /// The experts from this one on have weights of NaN, and logits too low to be chosen.
    pub first_idle: usize,
    /// Without one the weights are bf16.
    pub scheme: Option<Scheme>,
}

impl Layer {
    pub fn new(num_experts: usize, top_k: usize, hidden: usize, intermediate: usize) -> Self {
        Self {
            routing: Routing { num_experts, top_k },
            hidden,
            intermediate,
            has_bias: true,
            first_idle: num_experts,
            scheme: None,
        }
    }

    fn matrices<B: Backend>(self, backend: &B, inputs: usize, outputs: usize) -> B::Matrix {
        let num_experts = self.routing.num_experts;
        let bias = self.has_bias.then(|| values(num_experts * outputs, 1));
        if let Some(scheme) = self.scheme {
            let parts =
                Vec::from_iter((0..2 * num_experts).map(|part| scheme.random([outputs / 2, inputs], part, part / 2)));
            return backend.quantized_matrices(num_experts, &parts, bias.as_deref()).unwrap();
        }
        let mut weights: Vec<f32> =
            values(num_experts * outputs * inputs, outputs).iter().map(|value| value / 4.0).collect();
        weights[self.first_idle * outputs * inputs..].fill(f32::NAN);
        let bytes = encode(&weights, Dtype::Bf16);
        let parts = [HostMatrix { dtype: Dtype::Bf16, columns: inputs, bytes: &bytes }];
        backend.expert_matrices(num_experts, &parts, bias.as_deref()).unwrap()
    }

    /// They have few values, so some are equal.
    fn logits(self, token: u32) -> Vec<f32> {
        let mut logits: Vec<f32> =
            values(self.routing.num_experts, token as usize).iter().map(|value| (value * 8.0).round() / 4.0).collect();
        logits[self.first_idle..].fill(-9.0);
        logits
    }
}

/// Runs each batch, whose tokens are the seeds of its rows, and returns all the rows.
pub fn mix<B: Backend>(backend: &mut B, layer: Layer, batches: &[Batch]) -> Vec<f32> {
    let Layer { routing, hidden, intermediate, has_bias, .. } = layer;
    let max_rows = batches.iter().map(|batch| batch.tokens.len()).max().unwrap();
    let expert_scales = has_bias.then(|| backend.vector(&values(routing.num_experts, 2)).unwrap());
    let params = RouterParams { renormalises: has_bias, expert_scales };
    let (to_gate_up, down) =
        (layer.matrices(backend, hidden, 2 * intermediate), layer.matrices(backend, intermediate, hidden));
    let mut routes = backend.routes(max_rows, routing).unwrap();
    let [mut gate_up, mut activated, mut results] = [2 * intermediate, intermediate, hidden]
        .map(|width| backend.buffer_of_routes(max_rows, routing, width).unwrap());
    let [mut input, mut out] = [hidden; 2].map(|width| backend.buffer(max_rows, width, Half).unwrap());
    let mut logits = backend.buffer(max_rows, routing.num_experts, Single).unwrap();

    let mut rows = Vec::new();
    for batch in batches {
        // A GPU computes rows that only pad a decode step, so those must hold something.
        let mut tokens = batch.tokens.clone();
        if B::IS_ASYNCHRONOUS && !batch.scored_rows.is_empty() {
            tokens.resize(tokens.len().next_power_of_two(), 0);
        }
        backend
            .write(&Vec::from_iter(tokens.iter().flat_map(|&token| values(hidden, token as usize))), &mut input)
            .unwrap();
        backend.write(&Vec::from_iter(tokens.iter().flat_map(|&token| layer.logits(token))), &mut logits).unwrap();
        let operations = |device: &B| {
            device.route(&logits, &params, &mut routes)?;
            device.expert_linear(&input, ExpertInput::Tokens, &routes, &to_gate_up, &mut gate_up)?;
            device.glu(&gate_up, Activation::Silu, &mut activated)?;
            device.expert_linear(&activated, ExpertInput::Routes, &routes, &down, &mut results)?;
            device.combine(&results, &routes, &mut out)
        };
        backend.forward(batch, operations).unwrap();
        rows.extend(backend.read(&out).unwrap());
    }
    rows
}

fn compare(backend: &mut impl Backend, layer: Layer, batches: &[Batch], tolerance: f32) {
    assert_close(&mix(backend, layer, batches), &mix(&mut Reference::default(), layer, batches), tolerance, layer);
}

pub fn prompt(num_tokens: u32) -> Batch {
    batch_of(&Vec::from_iter(0..num_tokens))
}

pub fn experts_match_at_ragged_sizes(backend: &mut impl Backend, tolerance: f32) {
    for (layer, num_tokens) in [
        (Layer::new(1, 1, 8, 8), 1),
        (Layer::new(4, 4, 40, 24), 7),
        (Layer { has_bias: false, ..Layer::new(3, 2, 136, 72) }, 150),
        (Layer::new(70, 8, 264, 16), 33),
    ] {
        compare(backend, layer, &[prompt(num_tokens)], tolerance);
    }
}

pub fn the_weights_of_idle_experts_have_no_effect(backend: &mut impl Backend, tolerance: f32) {
    compare(backend, Layer { first_idle: 3, ..Layer::new(8, 2, 40, 24) }, &[prompt(20)], tolerance);
}

/// A GPU replays these steps, and pads them.
pub fn decode_steps_follow_new_routes_each_time(backend: &mut impl Backend, tolerance: f32) {
    let step = |(first, size): (u32, u32)| {
        let mut batch = Batch { scored_rows: (0..size as usize).collect(), ..Batch::default() };
        for token in first..first + size {
            batch.push(&[token], 0, CacheSlots::of_blocks(&[token]));
        }
        batch
    };
    compare(
        backend,
        Layer::new(9, 2, 40, 24),
        &[(0, 3), (10, 4), (20, 1), (30, 3), (40, 8), (50, 1)].map(step),
        tolerance,
    );
}
