//! The case of a mixture of experts.

use super::inputs::{batch, filled, matrices, numbers};
use crate::Precision::{Half, Single};
use crate::{Backend, Encoding, ExpertInput, Result, RouterParams, Routing};

const INPUTS: usize = 160;
const OUTPUTS: usize = 16;

pub fn route_and_combine<B: Backend>(
    backend: &mut B,
    routing: Routing,
    rows: usize,
    encoding: Option<Encoding>,
) -> Result<Vec<f32>> {
    let params =
        RouterParams { renormalises: true, expert_scales: Some(backend.vector(&numbers(routing.num_experts))?) };
    let weights = matrices(backend, routing.num_experts, [OUTPUTS, INPUTS], encoding)?;
    let (logits, input) = (filled(backend, rows, routing.num_experts, Single)?, filled(backend, rows, INPUTS, Half)?);
    let mut routes = backend.routes(rows, routing)?;
    let mut of_routes = backend.buffer_of_routes(rows, routing, OUTPUTS)?;
    let mut out = backend.buffer(rows, OUTPUTS, Half)?;
    backend.forward(&batch(0, rows), |device| {
        device.route(&logits, &params, &mut routes)?;
        device.expert_linear(&input, ExpertInput::Tokens, &routes, &weights, &mut of_routes)?;
        device.combine(&of_routes, &routes, &mut out)
    })?;
    backend.read(&out)
}
