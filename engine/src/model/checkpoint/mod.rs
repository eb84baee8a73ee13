//! A module's weights, decoded from their stored format into the forms that the kernels know.
//!
//! `tensors` gives the checkpoint's tensors as they are stored. `float` and the files in `formats` know which tensors a
//! module has and what their bytes mean. Nothing here knows a family.

mod cache_scales;
mod experts;
pub(super) mod float;
mod float_matrix;
mod formats;
mod parts;
mod rounding;
pub(super) mod tensors;
mod transpose;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use inflight_kernels::{Encoding, QuantizedMatrix};
use tracing::warn;

pub use self::experts::Projection;
pub use self::float_matrix::FloatMatrix;
use self::formats::Module;
pub use self::formats::Quantization;
use self::parts::sliced_rows;
pub use self::parts::{Matrices, Parts};
use self::tensors::Tensors;
use super::tensor_spec::{LinearSpec, Part, Slice};
use super::unsupported::unsupported;
use super::{EncoderConfig, ModelConfig, ModelFolder, OperationSpec};

pub struct Weights {
    tensors: Tensors,
    quantization: Option<Arc<Quantization>>,
    /// What the layers' unquantized projections are rounded to as they are loaded.
    pub rounding: Option<Encoding>,
}

impl Weights {
    /// Corrects `config` where the tensors contradict it.
    pub fn open(folder: &ModelFolder, config: &mut ModelConfig) -> Result<Self> {
        let weights = Self {
            tensors: Tensors::open(folder, config.renames)?,
            quantization: config.quantization.clone(),
            rounding: None,
        };
        // A compressed-tensors config has no encoding if it quantizes only the KV cache.
        if let Some(Quantization { method, format }) = config.quantization.as_deref()
            && !format.encodings().is_empty()
        {
            let has_quantized_tensor = weights.tensors.quantized_names().next().is_some();
            ensure!(has_quantized_tensor, "its quantization_config says {method}, but no tensor is quantized");
        }
        weights.resolve_tie(config)?;
        let num_layers = config.layers.len();
        if weights.tensors.is_stored(&format!("model.layers.{num_layers}.input_layernorm.weight")) {
            warn!("num_hidden_layers is {num_layers}, but the weights have more layers, which are not used");
        }
        Ok(weights)
    }

    /// Random if there is no folder.
    pub fn of_encoder(folder: Option<&ModelFolder>, config: &EncoderConfig) -> Result<Self> {
        let tensors = match folder {
            Some(folder) => Tensors::open(folder, config.renames)?,
            None => Tensors::random(config.largest_tensor()),
        };
        Ok(Self { tensors, quantization: None, rounding: None })
    }

    /// As in transformers, a tied matrix may be stored under either name, and two that differ are both used.
    fn resolve_tie(&self, config: &mut ModelConfig) -> Result<()> {
        let Some(lm_head) = config.tied_lm_head.take_if(|lm_head| self.has(lm_head)) else { return Ok(()) };
        if !self.has(&config.embedding) {
            config.embedding = lm_head;
        } else if !self.are_equal(&config.embedding, &lm_head)? {
            warn!("config.json has tie_word_embeddings, but the weights have an lm_head that differs, which is used");
            config.lm_head = Some(lm_head);
        }
        Ok(())
    }

    fn has(&self, spec: &LinearSpec) -> bool {
        spec.parts.iter().all(|part| float::has_matrix(&self.tensors, &part.module))
    }

    fn are_equal(&self, one: &LinearSpec, other: &LinearSpec) -> Result<bool> {
        let (Matrices::Float(one), Matrices::Float(other)) = (self.parts(one)?.matrices, self.parts(other)?.matrices)
        else {
            return Ok(false);
        };
        for (first, second) in one.iter().map(FloatMatrix::host).zip(other.iter().map(FloatMatrix::host)) {
            let has_same_bytes = first.dtype == second.dtype && first.bytes == second.bytes;
            if !has_same_bytes && !first.values().eq(second.values()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The same on every call, for `--load-format dummy`.
    pub fn random(config: &ModelConfig) -> Self {
        let mut largest_tensor = 0;
        for matrix in config.operations().flat_map(OperationSpec::matrices).chain([&config.embedding]) {
            for part in &matrix.parts {
                largest_tensor = largest_tensor.max(part.stored_shape(matrix.inputs).iter().product());
            }
        }
        for experts in config.operations().filter_map(OperationSpec::experts) {
            largest_tensor = largest_tensor.max(experts.matrices.weights_of_one_expert());
        }
        Self { tensors: Tensors::random(largest_tensor), quantization: None, rounding: None }
    }

    /// About what the matrices take on the device, if one that stays unquantized takes `float_bytes` for each weight.
    pub fn num_bytes(&self, config: &ModelConfig, float_bytes: usize) -> usize {
        let per_layer_tables = config.operations().filter_map(OperationSpec::embedding);
        let in_tables: usize = per_layer_tables.map(LinearSpec::num_weights).sum();
        let in_projections = config.layer_weights(|experts| experts.matrices.num_experts) - in_tables;
        let projection_bytes = match (&self.quantization, self.rounding) {
            (Some(_), _) => self.stored_layer_bytes(),
            // Half a byte, and two bytes of scale for every 32.
            (None, Some(Encoding::Int4)) => in_projections / 16 * 9,
            (None, Some(_)) => in_projections,
            (None, None) => in_projections.saturating_mul(float_bytes),
        };
        let outside: usize = [&config.embedding].into_iter().chain(&config.lm_head).map(LinearSpec::num_weights).sum();
        (outside + in_tables).saturating_mul(float_bytes).saturating_add(projection_bytes)
    }

    /// A CPU widens scales of one byte to two, so those count twice.
    fn stored_layer_bytes(&self) -> usize {
        let narrow_scales: HashSet<&str> =
            self.tensors.quantized_names().filter(|name| name.contains("scale")).collect();
        let in_layers = self.tensors.sizes().into_iter().filter(|(name, _)| name.starts_with("model.layers."));
        in_layers.map(|(name, size)| if narrow_scales.contains(name) { 2 * size } else { size }).sum()
    }

    /// The matrices of a linear layer or an embedding, which must have the shapes that `spec` gives.
    pub(super) fn parts(&self, spec: &LinearSpec) -> Result<Parts<'_>> {
        self.stacked_parts(spec, 1)
    }

    fn stacked_parts(&self, spec: &LinearSpec, num_experts: usize) -> Result<Parts<'_>> {
        let quantized = spec.parts.iter().map(|part| self.quantized(part, spec.inputs)).collect::<Result<Vec<_>>>()?;
        ensure_can_be_stacked(&spec.parts, &quantized, num_experts)?;
        let float = |part: &Part| {
            Ok(float::matrix(&self.tensors, &part.module, part.stored_shape(spec.inputs))?.sliced(part.slice))
        };
        let matrices = match quantized.into_iter().collect() {
            Some(all) => Matrices::Quantized(all),
            None => Matrices::Float(spec.parts.iter().map(float).collect::<Result<_>>()?),
        };
        let mut bias = Vec::new();
        for part in spec.parts.iter().filter(|_| spec.has_bias) {
            let [outputs, _] = part.stored_shape(spec.inputs);
            bias.extend(
                part.slice.rows_only().of(&self.values(&format!("{}.bias", part.module), &[outputs])?, outputs),
            );
        }
        Ok(Parts { matrices, bias: spec.has_bias.then_some(bias) })
    }

    /// `None` if it is not.
    fn quantized(&self, part: &Part, inputs: usize) -> Result<Option<QuantizedMatrix<'_>>> {
        let Some(quantization) = &self.quantization else { return Ok(None) };
        let [outputs, inputs] = part.stored_shape(inputs);
        let module = Module { tensors: &self.tensors, name: part.module.clone(), outputs, inputs };
        match (quantization.format.decode(&module)?, part.slice) {
            (Some(_), Slice::Columns { .. }) => Err(unsupported(format!("{} is quantized", part.module))),
            (Some(matrix), Slice::Rows { .. }) => Ok(Some(sliced_rows(&matrix, part.slice))),
            (None, _) => module.ensure_has_no_scale().map(|()| None),
            (whole, _) => Ok(whole),
        }
    }

    /// All the numbers of a small tensor, which must have this shape.
    pub(super) fn values(&self, tensor: &str, shape: &[usize]) -> Result<Vec<f32>> {
        float::values(&self.tensors, tensor, shape)
    }
}

/// One pass of a kernel serves all parts, and one reading of the input all those of an expert.
fn ensure_can_be_stacked(parts: &[Part], quantized: &[Option<QuantizedMatrix>], num_experts: usize) -> Result<()> {
    let format = |index: usize| quantized[index].as_ref().map(|matrix| matrix.format);
    let order = |index: usize| quantized[index].as_ref().map(|matrix| &matrix.input_order);
    let parts_per_expert = parts.len() / num_experts;
    for (index, Part { module, .. }) in parts.iter().enumerate() {
        if format(index) != format(0) {
            return Err(unsupported(format!(
                "{module} is not quantized as {} is, with which it is computed",
                parts[0].module
            )));
        }
        let first = index - index % parts_per_expert;
        if order(index) != order(first) {
            return Err(unsupported(format!(
                "{module} and {} read one input, but differ in g_idx",
                parts[first].module
            )));
        }
    }
    Ok(())
}
