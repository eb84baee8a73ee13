//! A gated feed-forward: `down(activation(gate) * up)`.

use inflight_kernels::{Activation, Backend, Result};

use super::{ForwardContext, Operation};
use crate::model::linear::Linear;
use crate::model::loader::Loader;
use crate::model::scratch::BufferId;
use crate::model::tensor_spec::LinearSpec;

pub struct MlpSpec {
    /// Its outputs are the gate, then the up projection.
    pub gate_up: LinearSpec,
    pub activation: Activation,
    pub down: LinearSpec,
}

pub struct Mlp<B: Backend> {
    to_gate_up: Linear<B>,
    gate_up: BufferId,
    activation: Activation,
    activated: BufferId,
    down: Linear<B>,
}

impl MlpSpec {
    pub fn set_bias(&mut self, has_bias: bool) {
        self.gate_up.has_bias = has_bias;
        self.down.has_bias = has_bias;
    }

    pub(super) fn load<B: Backend>(&self, loader: &mut Loader<B>) -> anyhow::Result<Mlp<B>> {
        Ok(Mlp {
            to_gate_up: loader.linear(&self.gate_up)?,
            gate_up: loader.buffer(self.gate_up.outputs()),
            activation: self.activation,
            activated: loader.buffer(self.down.inputs),
            down: loader.linear(&self.down)?,
        })
    }
}

impl<B: Backend> Operation<B> for Mlp<B> {
    fn forward(&mut self, context: &mut ForwardContext<B>, input: &B::Buffer, out: &mut B::Buffer) -> Result<()> {
        let ForwardContext { device, scratch, .. } = *context;
        let (gate_up, activated) = (&mut *scratch.get(self.gate_up), &mut *scratch.get(self.activated));
        context.linear(input, &self.to_gate_up, gate_up)?;
        device.glu(gate_up, self.activation, activated)?;
        context.linear(activated, &self.down, out)
    }
}
