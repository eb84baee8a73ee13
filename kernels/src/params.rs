//! What the operations take besides their buffers. `V` is a backend's vector.

/// Attention's geometry. A row of a QKV buffer holds the query heads, then the key heads, then the value heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub query: usize,
    pub kv: usize,
    pub dim: usize,
}

impl Heads {
    /// How many query heads share one key and value head.
    pub fn group(self) -> usize {
        self.query / self.kv
    }

    pub fn query_width(self) -> usize {
        self.query * self.dim
    }

    pub fn kv_width(self) -> usize {
        self.kv * self.dim
    }

    pub fn qkv_width(self) -> usize {
        self.query_width() + 2 * self.kv_width()
    }
}

/// RMS normalisation followed by a weight for each element.
pub struct Norm<V> {
    pub weight: V,
    pub epsilon: f32,
}

/// What a sublayer adds to the residual stream: `residual = (residual + values * scale) * sum_scale`.
pub struct Update<'a, Buffer> {
    pub values: &'a Buffer,
    pub scale: f32,
    pub sum_scale: f32,
}

impl<'a, Buffer> Update<'a, Buffer> {
    pub fn unscaled(values: &'a Buffer) -> Self {
        Self { values, scale: 1.0, sum_scale: 1.0 }
    }
}

/// How a gate scales a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `value * sigmoid(gate)`.
    Sigmoid,
    /// `value * gate * sigmoid(gate)`.
    Silu,
    /// `value * gelu(gate)`, with GELU approximated by tanh.
    GeluTanh,
    /// `(value + 1) * gate * sigmoid(alpha * gate)`, with the gate at most `limit`, and the value within ±`limit`.
    ClampedSilu { alpha: f32, limit: f32 },
}

/// Rotary embedding. With `n` frequencies, elements `i` and `i + n` of a head turn by `position * frequencies[i]`.
/// Those from `2 * n` on stay as they are.
pub struct Rope<V> {
    pub frequencies: V,
    /// Multiplies both the cosine and the sine.
    pub magnitude: f32,
}

/// A layer's keys and values are divided by these on their way into the cache, to suit the range of FP8.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheScales {
    pub key: f32,
    pub value: f32,
}

impl CacheScales {
    pub const ONE: Self = Self { key: 1.0, value: 1.0 };
}

/// All that one layer's attention needs between its projections.
pub struct AttentionParams<V> {
    /// Which layer of the [`crate::KvLayout`] has its keys and values.
    pub cache_layer: usize,
    pub cache_scales: CacheScales,
    /// These three apply to each head, before it is rotated.
    pub query_norm: Option<Norm<V>>,
    pub key_norm: Option<Norm<V>>,
    pub value_norm: Option<Norm<V>>,
    pub rope: Rope<V>,
    /// Multiplies the scores. It is positive.
    pub scale: f32,
    /// For each query head, one more score, which is not scaled and has no value.
    pub sinks: Option<V>,
}

impl<V> AttentionParams<V> {
    /// Llama's, on the cache's first layer.
    pub fn plain(heads: Heads, rope: Rope<V>) -> Self {
        let scale = (heads.dim as f32).sqrt().recip();
        Self {
            cache_layer: 0,
            cache_scales: CacheScales::ONE,
            query_norm: None,
            key_norm: None,
            value_norm: None,
            rope,
            scale,
            sinks: None,
        }
    }
}

/// Each token goes to the `top_k` experts with the highest logits. Among equals the lower index wins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Routing {
    pub num_experts: usize,
    pub top_k: usize,
}

/// How a chosen expert's logit becomes its weight.
pub struct RouterParams<V> {
    /// Whether the softmax is over the chosen experts alone, and not over all.
    pub renormalises: bool,
    /// A factor for each expert, applied after the softmax.
    pub expert_scales: Option<V>,
}

/// What the input of the experts' linear layer has a row for. A route is one token's way to one expert.
#[derive(Clone, Copy, PartialEq)]
pub enum ExpertInput {
    Tokens,
    Routes,
}

/// Gated DeltaNet's geometry. A row of its QKV buffer holds all queries, then all keys, then all values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeltaNetShape {
    /// There are as many query heads.
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
    /// How many positions the convolution sees, a token's own included.
    pub taps: usize,
}

impl DeltaNetShape {
    pub fn key_width(self) -> usize {
        self.key_heads * self.key_dim
    }

    pub fn value_width(self) -> usize {
        self.value_heads * self.value_dim
    }

    pub fn qkv_width(self) -> usize {
        2 * self.key_width() + self.value_width()
    }

    /// The head whose queries and keys a value head uses.
    pub fn key_head_of(self, value_head: usize) -> usize {
        value_head / (self.value_heads / self.key_heads)
    }

    /// The numbers in one sequence's matrices, of which each value head has one.
    pub fn matrix_numbers(self) -> usize {
        self.key_dim * self.value_width()
    }

    /// The numbers in one sequence's latest inputs to the convolution. Position `p` lies in row `p % taps`.
    pub fn history_numbers(self) -> usize {
        self.taps * self.qkv_width()
    }
}

pub struct DeltaNetParams<V> {
    /// A row of `qkv_width` weights for each tap, the earliest position's first.
    pub convolution: V,
    /// For each value head. Its state decays by `exp(-decay_rate * softplus(a + decay_bias))` with each token.
    pub decay_rates: V,
    pub decay_biases: V,
}
