//! Which tensors of a checkpoint make up a matrix or a norm.
//!
//! They go by the names that transformers' text models have in memory. A module is named as in
//! `model.layers.0.mlp.up_proj`, and the checkpoint adds suffixes like `.weight`.

/// One matrix on the device. Modules that share an input are stacked into it, so that one pass serves them all.
#[derive(Clone)]
pub struct LinearSpec {
    pub inputs: usize,
    pub parts: Vec<Part>,
    pub has_bias: bool,
}

#[derive(Clone)]
pub struct Part {
    pub module: String,
    /// Of the slice.
    pub outputs: usize,
    pub slice: Slice,
}

/// Which share of a stored matrix is wanted: number `index` of `count` equal ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Slice {
    Whole,
    /// The shares take turns, with `run` rows each time.
    Rows {
        index: usize,
        count: usize,
        run: usize,
    },
    Columns {
        index: usize,
        count: usize,
    },
}

impl Slice {
    /// Of a list that has as many items for each of `num_rows`.
    pub fn of<T: Copy>(self, items: &[T], num_rows: usize) -> Vec<T> {
        let row_len = items.len() / num_rows;
        let (index, count, run_len) = match self {
            Self::Whole => return items.to_vec(),
            Self::Rows { index, count, run } => (index, count, run * row_len),
            Self::Columns { index, count } => (index, count, row_len / count),
        };
        Vec::from_iter(items.chunks(run_len.max(1)).skip(index).step_by(count)).concat()
    }

    /// What it takes of a list with an item for each output.
    pub fn rows_only(self) -> Self {
        if let Self::Columns { .. } = self { Self::Whole } else { self }
    }

    pub fn columns_only(self) -> Self {
        if let Self::Rows { .. } = self { Self::Whole } else { self }
    }
}

impl LinearSpec {
    /// Each module's name and its number of outputs. There is no bias.
    pub fn stacked(inputs: usize, modules: impl IntoIterator<Item = (String, usize)>) -> Self {
        let parts =
            modules.into_iter().map(|(module, outputs)| Part { module, outputs, slice: Slice::Whole }).collect();
        Self { inputs, parts, has_bias: false }
    }

    pub fn new(module: String, inputs: usize, outputs: usize) -> Self {
        Self::stacked(inputs, [(module, outputs)])
    }

    pub fn sliced(module: String, inputs: usize, outputs: usize, slice: Slice) -> Self {
        Self { inputs, parts: vec![Part { module, outputs, slice }], has_bias: false }
    }

    pub fn outputs(&self) -> usize {
        self.parts.iter().map(|part| part.outputs).sum()
    }

    pub fn num_weights(&self) -> usize {
        self.outputs().saturating_mul(self.inputs)
    }
}

impl Part {
    /// The outputs and inputs of the whole module, if the slice has `inputs`.
    pub fn stored_shape(&self, inputs: usize) -> [usize; 2] {
        match self.slice {
            Slice::Whole => [self.outputs, inputs],
            Slice::Rows { count, .. } => [self.outputs * count, inputs],
            Slice::Columns { count, .. } => [self.outputs, inputs * count],
        }
    }
}

/// RMS normalisation, and then a weight of `(stored + offset) * scale`.
pub struct NormSpec {
    /// Without one, `stored` is 1.
    pub tensor: Option<String>,
    pub width: usize,
    pub epsilon: f32,
    pub offset: f32,
    pub scale: f32,
}

/// The matrices of all of a layer's experts.
pub struct ExpertMatricesSpec {
    /// Under it are either `gate_up_proj` and `down_proj` for all experts, or a module for each, from `0`.
    pub module: String,
    pub num_experts: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub has_bias: bool,
    /// Whether the tensors for all experts have a row for each input, and gate and up columns that alternate.
    pub is_transposed_and_interleaved: bool,
}

impl ExpertMatricesSpec {
    pub fn weights_of_one_expert(&self) -> usize {
        3 * self.hidden_size * self.intermediate_size
    }
}
