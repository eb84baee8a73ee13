//! Which kernels a model needs, so that only those are checked at its start.

use std::collections::BTreeSet;

use super::launch_log::Variant;
use super::quantized::KernelSource;
use super::{adapters, attention, delta_net, dense, elementwise, encoder, experts, linear, pick};
use crate::{DeltaNetShape, Encoding, Heads, Result, Routing};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelSet {
    /// What every model uses.
    Common,
    Attention(Heads),
    /// `gate`, `add`, `normalise` and `softcap`, none of which Llama's layout has.
    Extras,
    Experts(Routing),
    DeltaNet(DeltaNetShape),
    Quantized(Encoding),
    QuantizedExperts(Encoding),
    Adapters,
    Encoder {
        head_dim: usize,
    },
}

impl KernelSet {
    /// The names of the kernels in `sets`. One that can split its sums is there twice.
    pub fn variants(sets: &[Self]) -> BTreeSet<String> {
        sets.iter().flat_map(|set| set.own_variants()).map(|variant| variant.to_string()).collect()
    }

    fn own_variants(self) -> Vec<Variant> {
        let whole = |names: &[&[&'static str]]| Vec::from_iter(names.concat().into_iter().map(Variant::whole));
        match self {
            Self::Common => [whole(&[&dense::KERNELS, &[elementwise::GLU, pick::KERNEL]]), linear::variants()].concat(),
            Self::Attention(heads) => attention::variants(heads),
            Self::Extras => whole(&[&elementwise::OTHER_KERNELS, &dense::NORMALISE_KERNELS]),
            Self::Experts(_) => whole(&[&experts::ROUTING_KERNELS, &[experts::GEMM]]),
            Self::Quantized(encoding) => linear::gemm_variants(&KernelSource::of(encoding).tiles),
            Self::QuantizedExperts(encoding) => {
                whole(&[&experts::ROUTING_KERNELS, &[KernelSource::of(encoding).experts]])
            }
            Self::Adapters => whole(&[&adapters::KERNELS]),
            Self::Encoder { head_dim } => whole(&[&encoder::kernel_names(head_dim)]),
            Self::DeltaNet(_) => whole(&[&delta_net::KERNELS]),
        }
    }

    /// Needs no GPU.
    pub fn ensure_is_supported(self) -> Result<()> {
        match self {
            Self::Common | Self::Extras | Self::Quantized(_) | Self::QuantizedExperts(_) | Self::Adapters => Ok(()),
            Self::Attention(heads) => attention::ensure_heads_are_supported(heads),
            Self::Experts(routing) => experts::ensure_routing_is_supported(routing),
            Self::Encoder { head_dim } => encoder::ensure_head_is_supported(head_dim),
            Self::DeltaNet(shape) => delta_net::ensure_shape_is_supported(shape),
        }
    }

    /// Between them, these have every kernel.
    pub fn all() -> Vec<Self> {
        let delta_net = DeltaNetShape { key_heads: 16, value_heads: 32, key_dim: 128, value_dim: 128, taps: 4 };
        let routing = Routing { num_experts: 128, top_k: 8 };
        let mut sets = vec![Self::Common, Self::Extras, Self::Experts(routing), Self::DeltaNet(delta_net)];
        sets.extend(
            attention::tiling::KERNELS.map(|kernels| Self::Attention(Heads { query: 4, kv: 1, dim: kernels.dim })),
        );
        sets.extend(Encoding::ALL.map(Self::Quantized));
        sets.extend(Encoding::ALL.map(Self::QuantizedExperts));
        sets.push(Self::Adapters);
        sets.extend(encoder::ATTENTION_KERNELS.map(|(head_dim, _)| Self::Encoder { head_dim }));
        sets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tests of coverage go by `variants`, so a kernel that is missing there would escape them.
    #[test]
    fn the_variants_name_every_kernel_in_the_ptx() {
        let mut in_ptx = BTreeSet::new();
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/cuda/ptx")).unwrap() {
            let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
            in_ptx.extend(text.split(".entry ").skip(1).map(|entry| entry.split('(').next().unwrap().to_owned()));
        }
        let mut variants = KernelSet::variants(&KernelSet::all());
        variants.retain(|name| !name.ends_with(" (split)"));
        assert_eq!(variants, in_ptx);
    }
}
