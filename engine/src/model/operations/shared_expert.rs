//! Routed experts, and one more that every token uses: `routed + sigmoid(gate) * shared`.

use inflight_kernels::{Activation, Backend, Result};

use super::experts::Experts;
use super::mlp::Mlp;
use super::{ExpertsSpec, ForwardContext, MlpSpec, Operation};
use crate::model::linear::Linear;
use crate::model::loader::Loader;
use crate::model::scratch::BufferId;
use crate::model::tensor_spec::LinearSpec;

pub struct SharedExpertSpec {
    pub routed: ExpertsSpec,
    pub shared: MlpSpec,
    /// It has one output.
    pub gate: LinearSpec,
}

pub struct SharedExpert<B: Backend> {
    routed: Experts<B>,
    shared: Mlp<B>,
    shared_result: BufferId,
    to_gate: Linear<B>,
    gate: BufferId,
}

impl SharedExpertSpec {
    pub(super) fn load<B: Backend>(&self, loader: &mut Loader<B>) -> anyhow::Result<SharedExpert<B>> {
        Ok(SharedExpert {
            routed: self.routed.load(loader)?,
            shared: self.shared.load(loader)?,
            shared_result: loader.buffer(self.shared.down.outputs()),
            to_gate: loader.unrounded_linear(&self.gate)?,
            gate: loader.buffer(1),
        })
    }
}

impl<B: Backend> Operation<B> for SharedExpert<B> {
    fn forward(&mut self, context: &mut ForwardContext<B>, input: &B::Buffer, out: &mut B::Buffer) -> Result<()> {
        let ForwardContext { device, scratch, .. } = *context;
        let (shared_result, gate) = (&mut *scratch.get(self.shared_result), &mut *scratch.get(self.gate));
        self.routed.forward(context, input, out)?;
        self.shared.forward(context, input, shared_result)?;
        context.linear(input, &self.to_gate, gate)?;
        device.gate(gate, Activation::Sigmoid, shared_result)?;
        device.add(shared_result, out)
    }
}
