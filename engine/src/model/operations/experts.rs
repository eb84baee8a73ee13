//! A mixture of experts: a router sends each token to a few of many feed-forwards, and their results are summed.

use inflight_kernels::{Activation, Backend, ExpertInput, Result, RouterParams, Routing};

use super::{ForwardContext, Operation};
use crate::model::checkpoint::Projection;
use crate::model::linear::Linear;
use crate::model::loader::Loader;
use crate::model::scratch::{BufferId, BufferShape};
use crate::model::tensor_spec::{ExpertMatricesSpec, LinearSpec};

pub struct ExpertsSpec {
    pub router: LinearSpec,
    pub top_k: usize,
    /// Whether the weights of a token's experts sum to 1.
    pub renormalises: bool,
    /// The tensor with a further factor for each expert's weight.
    pub expert_scales: Option<String>,
    pub matrices: ExpertMatricesSpec,
    pub activation: Activation,
}

pub struct Experts<B: Backend> {
    router: Linear<B>,
    logits: BufferId,
    params: RouterParams<B::Vector>,
    routes: B::Routes,
    to_gate_up: B::Matrix,
    gate_up: BufferId,
    activation: Activation,
    activated: BufferId,
    down: B::Matrix,
    results: BufferId,
}

impl ExpertsSpec {
    pub fn routing(&self) -> Routing {
        Routing { num_experts: self.matrices.num_experts, top_k: self.top_k }
    }

    pub(super) fn load<B: Backend>(&self, loader: &mut Loader<B>) -> anyhow::Result<Experts<B>> {
        let routing = self.routing();
        let ExpertMatricesSpec { hidden_size, intermediate_size, .. } = self.matrices;
        let [gate_up, activated, results] = [2 * intermediate_size, intermediate_size, hidden_size]
            .map(|width| loader.scratch.take(BufferShape::Routes { width, routing }));
        let expert_scales = self.expert_scales.as_ref().map(|tensor| loader.vector(tensor, routing.num_experts));
        Ok(Experts {
            router: loader.unrounded_linear(&self.router)?,
            // Rounding would flip more near ties.
            logits: loader.f32_buffer(routing.num_experts),
            params: RouterParams { renormalises: self.renormalises, expert_scales: expert_scales.transpose()? },
            routes: loader.backend.routes(loader.max_rows, routing)?,
            to_gate_up: loader.expert_matrices(&self.matrices, Projection::GateUp)?,
            gate_up,
            activation: self.activation,
            activated,
            down: loader.expert_matrices(&self.matrices, Projection::Down)?,
            results,
        })
    }
}

impl<B: Backend> Experts<B> {
    pub fn route(&mut self, context: &ForwardContext<B>, input: &B::Buffer) -> Result<()> {
        let logits = &mut *context.scratch.get(self.logits);
        context.linear(input, &self.router, logits)?;
        context.device.route(logits, &self.params, &mut self.routes)
    }

    /// Follows the routes that were chosen last.
    pub fn run_experts(&self, context: &ForwardContext<B>, input: &B::Buffer, out: &mut B::Buffer) -> Result<()> {
        let ForwardContext { device, scratch, .. } = *context;
        let (gate_up, activated) = (&mut *scratch.get(self.gate_up), &mut *scratch.get(self.activated));
        let results = &mut *scratch.get(self.results);
        device.expert_linear(input, ExpertInput::Tokens, &self.routes, &self.to_gate_up, gate_up)?;
        device.glu(gate_up, self.activation, activated)?;
        device.expert_linear(activated, ExpertInput::Routes, &self.routes, &self.down, results)?;
        device.combine(results, &self.routes, out)
    }
}

impl<B: Backend> Operation<B> for Experts<B> {
    fn forward(&mut self, context: &mut ForwardContext<B>, input: &B::Buffer, out: &mut B::Buffer) -> Result<()> {
        self.route(context, input)?;
        self.run_experts(context, input, out)
    }
}
