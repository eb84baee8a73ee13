//! What a sublayer can do between its norms. Each file has a description, how to load it, and its forward pass.

mod attention;
mod delta_net;
mod experts;
mod mlp;
mod mlp_beside_experts;
mod per_layer_input;
mod shared_expert;

use anyhow::Result;
use inflight_kernels::{Backend, DeltaNetShape, KernelSet};

pub use self::attention::AttentionSpec;
pub use self::delta_net::DeltaNetSpec;
pub use self::experts::ExpertsSpec;
pub use self::mlp::MlpSpec;
pub use self::mlp_beside_experts::MlpBesideExpertsSpec;
pub use self::per_layer_input::PerLayerInputSpec;
pub use self::shared_expert::SharedExpertSpec;
use super::linear::Linear;
use super::loader::Loader;
use super::scratch::Scratch;
use super::tensor_spec::LinearSpec;

pub enum OperationSpec {
    Attention(Box<AttentionSpec>),
    DeltaNet(Box<DeltaNetSpec>),
    Mlp(Box<MlpSpec>),
    Experts(Box<ExpertsSpec>),
    SharedExpert(Box<SharedExpertSpec>),
    MlpBesideExperts(Box<MlpBesideExpertsSpec>),
    PerLayerInput(Box<PerLayerInputSpec>),
}

/// An operation on the device.
pub trait Operation<B: Backend>: Send {
    /// `input` is the residual stream through the sublayer's input norm. `out` gets what is to be added to the stream.
    fn forward(
        &mut self,
        context: &mut ForwardContext<B>,
        input: &B::Buffer,
        out: &mut B::Buffer,
    ) -> inflight_kernels::Result<()>;
}

/// All that an operation may use besides its own weights.
pub struct ForwardContext<'a, B: Backend> {
    pub device: &'a B,
    pub scratch: &'a Scratch<B>,
    pub kv_cache: &'a mut B::KvCache,
    /// One for each recurrent layer.
    pub states: &'a mut [B::States],
    pub residual: &'a mut B::Buffer,
    /// The residual stream before the first layer, if the model has per-layer inputs.
    pub embedded: Option<&'a B::Buffer>,
    /// Empty until the slots are reserved.
    pub adapters: &'a [B::Adapters],
}

impl<B: Backend> ForwardContext<'_, B> {
    /// With each row's adapter.
    pub fn linear(&self, input: &B::Buffer, layer: &Linear<B>, out: &mut B::Buffer) -> inflight_kernels::Result<()> {
        self.device.linear(input, &layer.matrix, out)?;
        if let Some((index, shrunk)) = layer.lora
            && let Some(adapters) = self.adapters.get(index)
        {
            self.device.add_adapters(input, adapters, &mut self.scratch.get(shrunk), out)?;
        }
        Ok(())
    }
}

impl OperationSpec {
    pub(super) fn load<B: Backend>(&self, loader: &mut Loader<B>) -> Result<Box<dyn Operation<B>>> {
        Ok(match self {
            Self::Attention(spec) => Box::new(spec.load(loader)?),
            Self::DeltaNet(spec) => Box::new(spec.load(loader)?),
            Self::Mlp(spec) => Box::new(spec.load(loader)?),
            Self::Experts(spec) => Box::new(spec.load(loader)?),
            Self::SharedExpert(spec) => Box::new(spec.load(loader)?),
            Self::MlpBesideExperts(spec) => Box::new(spec.load(loader)?),
            Self::PerLayerInput(spec) => Box::new(spec.load(loader)?),
        })
    }

    /// All but those of its routed experts.
    pub(super) fn matrices(&self) -> Vec<&LinearSpec> {
        self.linear_layers().into_iter().chain(self.embedding()).collect()
    }

    pub(super) fn embedding(&self) -> Option<&LinearSpec> {
        if let Self::PerLayerInput(spec) = self { Some(&spec.embedding) } else { None }
    }

    /// Those that can have adapters.
    pub(super) fn linear_layers(&self) -> Vec<&LinearSpec> {
        match self {
            Self::Attention(spec) => [&spec.qkv, &spec.output].into_iter().chain(&spec.output_gate).collect(),
            Self::DeltaNet(spec) => vec![&spec.qkv, &spec.gates, &spec.output_gate, &spec.output],
            Self::Mlp(spec) => vec![&spec.gate_up, &spec.down],
            Self::Experts(spec) => vec![&spec.router],
            Self::SharedExpert(spec) => vec![&spec.routed.router, &spec.shared.gate_up, &spec.shared.down, &spec.gate],
            Self::MlpBesideExperts(spec) => vec![&spec.mlp.gate_up, &spec.mlp.down, &spec.experts.router],
            Self::PerLayerInput(spec) => vec![&spec.projection, &spec.gate, &spec.output],
        }
    }

    /// Besides [`KernelSet::Common`].
    pub(super) fn kernel_sets(&self) -> Vec<KernelSet> {
        let with_experts = |spec: &ExpertsSpec| vec![KernelSet::Experts(spec.routing()), KernelSet::Extras];
        match self {
            Self::Attention(spec) if spec.output_gate.is_some() => {
                vec![KernelSet::Attention(spec.shape.heads), KernelSet::Extras]
            }
            Self::Attention(spec) => vec![KernelSet::Attention(spec.shape.heads)],
            Self::DeltaNet(spec) => vec![KernelSet::DeltaNet(spec.shape), KernelSet::Extras],
            Self::Mlp(_) => Vec::new(),
            Self::Experts(spec) => vec![KernelSet::Experts(spec.routing())],
            Self::SharedExpert(spec) => with_experts(&spec.routed),
            Self::MlpBesideExperts(spec) => with_experts(&spec.experts),
            Self::PerLayerInput(_) => vec![KernelSet::Extras],
        }
    }

    pub fn attention(&self) -> Option<&AttentionSpec> {
        if let Self::Attention(spec) = self { Some(spec) } else { None }
    }

    pub(super) fn state_shape(&self) -> Option<DeltaNetShape> {
        if let Self::DeltaNet(spec) = self { Some(spec.shape) } else { None }
    }

    pub fn experts(&self) -> Option<&ExpertsSpec> {
        match self {
            Self::Experts(spec) => Some(spec),
            Self::SharedExpert(spec) => Some(&spec.routed),
            Self::MlpBesideExperts(spec) => Some(&spec.experts),
            _ => None,
        }
    }
}

/// Lets a family write `spec.into()`.
macro_rules! into_operation_spec {
    ($($variant:ident($spec:ty),)*) => {
        $(impl From<$spec> for OperationSpec {
            fn from(spec: $spec) -> Self {
                Self::$variant(Box::new(spec))
            }
        })*
    };
}

into_operation_spec! {
    Attention(AttentionSpec),
    DeltaNet(DeltaNetSpec),
    Mlp(MlpSpec),
    Experts(ExpertsSpec),
    SharedExpert(SharedExpertSpec),
    MlpBesideExperts(MlpBesideExpertsSpec),
    PerLayerInput(PerLayerInputSpec),
}
