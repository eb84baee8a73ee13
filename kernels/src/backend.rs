use crate::{Activation, AttentionParams, Batch, CacheSlots, Choice, DeltaNetParams, DeltaNetShape, ExpertInput};
use crate::{AdapterShape, LowRank, QuantizedMatrix};
use crate::{HostMatrix, KvLayout, Norm, Pick, Picks, RouterParams, Routing, Update};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot allocate {bytes} bytes: {cause}")]
    OutOfMemory { bytes: usize, cause: String },
    #[error("{0}")]
    Unsupported(String),
    /// There is no GPU at all, as opposed to one that cannot be used.
    #[error("{0}")]
    NoGpu(String),
    #[error("the GPU reported {0}")]
    Device(String),
    #[error("the GPU kernel {kernels} failed its check: {cause}")]
    WrongKernel { kernels: String, cause: String },
    #[error("the model's scores are not finite numbers; its weights may be damaged")]
    NotFinite,
}

pub type Result<T> = std::result::Result<T, Error>;

/// The least precision that a buffer needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// May be kept in 16 bits.
    Half,
    /// For the residual stream, which gathers every layer's rounding, and for logits.
    Single,
}

/// A device that can run a decoder.
///
/// Data stays on the device. Operations may only be queued, and within a step only [`Backend::finish_pick`] waits.
/// An operation's output takes the row count of its input. Shapes that disagree are a bug in the caller and panic.
pub trait Backend: Send + 'static {
    /// Whether operations are queued, so that the host is free while the device works.
    const IS_ASYNCHRONOUS: bool = false;

    /// Whether it has [`Backend::int4_matrices`].
    const ROUNDS_TO_INT4: bool = false;

    /// Weights, packed as the backend likes them.
    type Matrix: Send;
    type Vector: Send;
    /// Activations, a row for each token.
    type Buffer: Send;
    /// Every layer's keys and values, as a [`KvLayout`] places them.
    type KvCache: Send;
    /// One DeltaNet layer's states, in slots that each hold a sequence's.
    type States: Send;
    /// Which experts each token of a step goes to, and with what weights.
    type Routes: Send;
    /// One linear layer's slots for adapters.
    type Adapters: Send;

    /// Packs `parts`, stacked one above the other, with a bias for each row if there is one.
    fn matrix(&self, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Self::Matrix>;
    /// The same for experts of equal size, whose rows follow one another in `parts`.
    fn expert_matrices(&self, _num_experts: usize, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Self::Matrix> {
        self.matrix(parts, bias)
    }
    /// Either of those, rounded to 4 bits in a way that suits the backend's kernels.
    fn int4_matrices(&self, _num_experts: usize, _parts: &[HostMatrix], _bias: Option<&[f32]>) -> Result<Self::Matrix> {
        Err(Error::Unsupported("this backend does not round to 4 bits by itself".into()))
    }
    /// Either of those for quantized weights, which stay narrow. A dense layer is one expert.
    ///
    /// All parts have one format, and those of an expert one order of inputs.
    fn quantized_matrices(
        &self,
        num_experts: usize,
        parts: &[QuantizedMatrix],
        bias: Option<&[f32]>,
    ) -> Result<Self::Matrix>;
    fn vector(&self, values: &[f32]) -> Result<Self::Vector>;
    fn buffer(&self, max_rows: usize, width: usize, precision: Precision) -> Result<Self::Buffer>;
    /// A row for each route of up to `max_rows` tokens.
    fn buffer_of_routes(&self, max_rows: usize, routing: Routing, width: usize) -> Result<Self::Buffer> {
        self.buffer(max_rows * routing.top_k, width, Precision::Half)
    }
    fn kv_cache(&mut self, layout: &KvLayout, num_pages: usize) -> Result<Self::KvCache>;
    fn states(&self, shape: DeltaNetShape, num_slots: usize) -> Result<Self::States>;
    fn routes(&self, max_rows: usize, routing: Routing) -> Result<Self::Routes>;
    /// The slots start empty.
    fn adapters(&self, shape: &AdapterShape) -> Result<Self::Adapters>;
    /// Replaces what `slot` holds, for the steps that start afterwards. A part that is `None` changes nothing.
    fn write_adapter(&self, slot: usize, parts: &[Option<LowRank>], adapters: &mut Self::Adapters) -> Result<()>;

    /// Ends loading. A backend that replays steps records `operations` now, for up to `max_sequences`. `example` has
    /// the tables and the state that a sequence of this model has.
    fn finish_loading(
        &mut self,
        _max_sequences: usize,
        _example: &CacheSlots,
        _operations: impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        Ok(())
    }

    /// Makes `batch` the one that operations see, and runs `operations`.
    ///
    /// `operations` must be the same on every call: a backend may replay what it recorded earlier instead.
    fn forward(&mut self, batch: &Batch, operations: impl FnOnce(&Self) -> Result<()>) -> Result<()>;

    /// Looks up the row of `table` for each of the batch's tokens, and multiplies it by `scale`.
    fn embed(&self, table: &Self::Matrix, scale: f32, out: &mut Self::Buffer) -> Result<()>;

    /// Adds `update` to `residual`, then normalises `residual` into `out`. Without a `norm` it is only copied.
    fn add_norm(
        &self,
        residual: &mut Self::Buffer,
        update: Option<Update<Self::Buffer>>,
        norm: Option<&Norm<Self::Vector>>,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    /// `out = input * transpose(weights) + bias`.
    fn linear(&self, input: &Self::Buffer, weights: &Self::Matrix, out: &mut Self::Buffer) -> Result<()>;

    /// Adds each row's adapter, if it has one, to what [`Backend::linear`] gave. `shrunk` is `f32` scratch space.
    fn add_adapters(
        &self,
        input: &Self::Buffer,
        adapters: &Self::Adapters,
        shrunk: &mut Self::Buffer,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    /// A gated linear unit. A row of `gate_up` is the gates followed by the values that they scale.
    fn glu(&self, gate_up: &Self::Buffer, activation: Activation, out: &mut Self::Buffer) -> Result<()>;

    /// Scales `values` by `gates`, which has one for each value, or one for each row.
    fn gate(&self, gates: &Self::Buffer, activation: Activation, values: &mut Self::Buffer) -> Result<()>;

    /// `sum += addend`.
    fn add(&self, addend: &Self::Buffer, sum: &mut Self::Buffer) -> Result<()>;

    /// Cuts each row into pieces as wide as `norm`, and normalises each piece.
    fn normalise(&self, norm: &Norm<Self::Vector>, values: &mut Self::Buffer) -> Result<()>;

    /// `logits = cap * tanh(logits / cap)`. What is not finite stays so.
    fn softcap(&self, cap: f32, logits: &mut Self::Buffer) -> Result<()>;

    /// Normalises and rotates the queries in place, and the keys on their way to `cache`, where the values go too.
    ///
    /// A layer that reads another's keys and values has only queries in `qkv`, here and in [`Backend::attention`].
    fn rope_and_store(
        &self,
        qkv: &mut Self::Buffer,
        params: &AttentionParams<Self::Vector>,
        cache: &mut Self::KvCache,
    ) -> Result<()>;

    /// Causal attention over `cache`. What a block holds beyond a sequence's end has no effect, even if it is NaN.
    fn attention(
        &self,
        qkv: &Self::Buffer,
        params: &AttentionParams<Self::Vector>,
        cache: &Self::KvCache,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    /// DeltaNet's causal convolution of each column, and SiLU. Each query and key head is then scaled to unit length,
    /// and the queries are divided by the square root of their size.
    fn convolve(
        &self,
        qkv: &Self::Buffer,
        params: &DeltaNetParams<Self::Vector>,
        states: &mut Self::States,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    /// The gated delta rule, on what [`Backend::convolve`] gave. A row of `gates` has `b` for each value head, and then
    /// `a`. For each token in turn, each value head's matrix `S` decays, and then:
    ///
    /// ```text
    /// S += outer(key, sigmoid(b) * (value - key * S))
    /// out = query * S
    /// ```
    fn delta_rule(
        &self,
        qkv: &Self::Buffer,
        gates: &Self::Buffer,
        params: &DeltaNetParams<Self::Vector>,
        states: &mut Self::States,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    /// Chooses each token's experts from its row of `logits`, and groups the routes by expert.
    fn route(
        &self,
        logits: &Self::Buffer,
        params: &RouterParams<Self::Vector>,
        routes: &mut Self::Routes,
    ) -> Result<()>;

    /// [`Backend::linear`] with each route's own expert. An expert that has no route is not read.
    ///
    /// `out` gets a row for each route, in an order that the backend chooses.
    fn expert_linear(
        &self,
        input: &Self::Buffer,
        input_rows: ExpertInput,
        routes: &Self::Routes,
        weights: &Self::Matrix,
        out: &mut Self::Buffer,
    ) -> Result<()>;

    /// Sums the rows of each token's routes by their weights, the likeliest expert's first.
    fn combine(&self, input: &Self::Buffer, routes: &Self::Routes, out: &mut Self::Buffer) -> Result<()>;

    /// Copies the batch's `scored_rows`.
    fn gather(&self, input: &Self::Buffer, out: &mut Self::Buffer) -> Result<()>;

    /// Starts picking a token from each row of `logits`, which end as they began.
    ///
    /// The next forward pass may start before this pick is finished, but the next pick may not.
    fn start_pick(&mut self, logits: &mut Self::Buffer, choices: &[Choice]) -> Result<()>;

    /// Waits for the pick that was started, and for nothing that was queued after it.
    fn finish_pick(&mut self) -> Result<Picks>;

    fn pick(&mut self, logits: &mut Self::Buffer, choices: &[Choice]) -> Result<Vec<Pick>> {
        self.start_pick(logits, choices)?;
        self.finish_pick()?.all_finite()
    }

    /// Fills `buffer` with whole rows from the host.
    fn write(&self, values: &[f32], buffer: &mut Self::Buffer) -> Result<()>;
    /// Copies the rows of `buffer` to the host.
    fn read(&self, buffer: &Self::Buffer) -> Result<Vec<f32>>;
}
