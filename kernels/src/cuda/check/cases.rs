//! The cases of the start-up check, written once for any backend.

use super::{adapters, attention, delta_net, dense, encoder, experts};
use crate::cuda::KernelSet;
use crate::cuda::attention::tiling::WARP_QUERIES;
use crate::{Activation, DeltaNetShape, EncoderBackend, Encoding, Heads, KvDtype, KvLayout, Result, Routing};
use crate::{PlainActivation, Pooling};

#[derive(Clone, Copy, Debug)]
pub enum Case {
    Embed,
    Gather,
    AddNorm,
    Glu(Activation),
    Gate {
        width: usize,
    },
    Add,
    Normalise {
        width: usize,
    },
    Softcap,
    Linear {
        rows: usize,
        inputs: usize,
        outputs: usize,
        encoding: Option<Encoding>,
    },
    Adapters,
    /// The queries that it rotates in place. Only attention can read what it writes to the cache.
    Rope {
        heads: Heads,
    },
    Attention {
        heads: Heads,
        window: Option<usize>,
        cached: usize,
        rows: usize,
        dtype: KvDtype,
    },
    /// Only the last of its kernels leaves something that can be read.
    Experts {
        routing: Routing,
        rows: usize,
        encoding: Option<Encoding>,
    },
    Convolve(DeltaNetShape),
    DeltaRule(DeltaNetShape),
    Pick,
    AddPositions,
    AddLayerNorm,
    Activate(PlainActivation),
    BidirectionalAttention {
        head_dim: usize,
    },
    Pool(Pooling),
}

/// With so few, some have several tiles.
const FEW_EXPERTS: Routing = Routing { num_experts: 3, top_k: 2 };

/// On two multiprocessors these reach every kernel of the set, first whole and then split.
pub fn for_set(set: KernelSet) -> Vec<Case> {
    match set {
        KernelSet::Common => common_cases(),
        KernelSet::Attention(heads) => attention_cases(heads),
        KernelSet::Extras => {
            let norms = [128, 520].map(|width| Case::Normalise { width });
            [&[Case::Gate { width: 1 }, Case::Gate { width: dense::WIDTH }, Case::Add, Case::Softcap], &norms[..]]
                .concat()
        }
        KernelSet::Experts(routing) => vec![
            Case::Experts { routing, rows: 2, encoding: None },
            Case::Experts { routing: FEW_EXPERTS, rows: 110, encoding: None },
        ],
        KernelSet::Quantized(encoding) => [(5, 160, 250), (70, 160, 100), (13, 544, 100), (20, 544, 100)]
            .map(|(rows, inputs, outputs)| Case::Linear { rows, inputs, outputs, encoding: Some(encoding) })
            .to_vec(),
        KernelSet::QuantizedExperts(encoding) => {
            vec![Case::Experts { routing: FEW_EXPERTS, rows: 30, encoding: Some(encoding) }]
        }
        KernelSet::Adapters => vec![Case::Adapters],
        KernelSet::Encoder { head_dim } => {
            let mut cases = vec![Case::AddPositions, Case::AddLayerNorm, Case::BidirectionalAttention { head_dim }];
            cases.extend([PlainActivation::Gelu, PlainActivation::Tanh].map(Case::Activate));
            cases.extend(Pooling::ALL.map(Case::Pool));
            cases
        }
        KernelSet::DeltaNet(shape) => {
            let shape = DeltaNetShape { key_heads: 2, value_heads: 4, ..shape };
            vec![Case::Convolve(shape), Case::DeltaRule(shape)]
        }
    }
}

fn common_cases() -> Vec<Case> {
    let mut cases = vec![Case::Pick, Case::Embed, Case::Gather, Case::AddNorm];
    cases.extend(
        [Activation::Silu, Activation::GeluTanh, Activation::ClampedSilu { alpha: 1.7, limit: 0.5 }].map(Case::Glu),
    );
    let gemv = [(5, 264, 40), (13, 264, 40)];
    let whole = [(20, 136, 250), (40, 136, 250), (70, 136, 250), (70, 72, 500)];
    let split = [(20, 520, 100), (40, 520, 100), (70, 520, 100), (65, 512, 520)];
    for (rows, inputs, outputs) in [&gemv[..], &whole, &split].concat() {
        cases.push(Case::Linear { rows, inputs, outputs, encoding: None });
    }
    cases
}

fn attention_cases(heads: Heads) -> Vec<Case> {
    let with_key_heads = |kv: usize| Heads { query: kv * heads.group(), kv, dim: heads.dim };
    // The fewest rows that take the prefill kernel.
    let prefill_rows = WARP_QUERIES / heads.group() + 1;
    let mut cases = vec![Case::Rope { heads: with_key_heads(2) }];
    for (kv, cached, window) in [(2, 7, None), (2, 20, None), (1, 400, None), (1, 100, Some(7))] {
        let heads = with_key_heads(kv);
        cases.extend([1, prefill_rows].map(|rows| Case::Attention {
            heads,
            window,
            cached,
            rows,
            dtype: KvDtype::Half,
        }));
    }
    let heads = with_key_heads(2);
    cases.extend([1, prefill_rows].map(|rows| Case::Attention {
        heads,
        window: None,
        cached: 20,
        rows,
        dtype: KvDtype::Fp8,
    }));
    cases
}

impl Case {
    pub fn run<B: EncoderBackend>(self, backend: &mut B) -> Result<Vec<f32>> {
        match self {
            Self::Embed => dense::embed(backend),
            Self::Gather => dense::gather(backend),
            Self::AddNorm => dense::add_norm(backend),
            Self::Glu(activation) => dense::glu(backend, activation),
            Self::Gate { width } => dense::gate(backend, width),
            Self::Add => dense::add(backend),
            Self::Normalise { width } => dense::normalise(backend, width),
            Self::Softcap => dense::softcap(backend),
            Self::Linear { rows, inputs, outputs, encoding } => {
                dense::linear(backend, rows, [outputs, inputs], encoding)
            }
            Self::Adapters => adapters::add(backend),
            Self::Rope { heads } => attention::rope(backend, heads),
            Self::Attention { heads, window, cached, rows, dtype } => {
                attention::attend(backend, &KvLayout::of_one_layer(heads, window).with_dtype(dtype), cached, rows)
            }
            Self::Experts { routing, rows, encoding } => experts::route_and_combine(backend, routing, rows, encoding),
            Self::Convolve(shape) => delta_net::convolve(backend, shape),
            Self::DeltaRule(shape) => delta_net::delta_rule(backend, shape),
            Self::Pick => dense::pick(backend),
            Self::AddPositions => encoder::add_positions(backend),
            Self::AddLayerNorm => encoder::add_layer_norm(backend),
            Self::Activate(activation) => encoder::activate(backend, activation),
            Self::BidirectionalAttention { head_dim } => encoder::attend(backend, head_dim),
            Self::Pool(pooling) => encoder::pool(backend, pooling),
        }
    }
}
