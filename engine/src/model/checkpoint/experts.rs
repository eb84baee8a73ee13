//! The matrices of a layer's experts, from a module for each expert or from tensors that hold them all.

use anyhow::Result;

use super::formats::Module;
use super::parts::{Matrices, sliced_rows};
use super::{Parts, Weights, float};
use crate::model::tensor_spec::{ExpertMatricesSpec, LinearSpec, Slice};

#[derive(Clone, Copy)]
pub enum Projection {
    /// Each expert's outputs are its gate, and then its up projection.
    GateUp,
    Down,
}

impl Weights {
    /// One expert after the other.
    pub(in crate::model) fn expert_parts(
        &self,
        spec: &ExpertMatricesSpec,
        projection: Projection,
    ) -> Result<Parts<'_>> {
        if float::has_matrix(&self.tensors, &format!("{}.0.down_proj", spec.module)) {
            self.of_each_expert(spec, projection)
        } else {
            self.of_all_experts(spec, projection)
        }
    }

    fn of_each_expert(&self, spec: &ExpertMatricesSpec, projection: Projection) -> Result<Parts<'_>> {
        let (names, inputs, outputs): (&[&str], _, _) = match projection {
            Projection::GateUp => (&["gate_proj", "up_proj"], spec.hidden_size, spec.intermediate_size),
            Projection::Down => (&["down_proj"], spec.intermediate_size, spec.hidden_size),
        };
        let mut modules = Vec::new();
        for expert in 0..spec.num_experts {
            modules.extend(names.iter().map(|name| (format!("{}.{expert}.{name}", spec.module), outputs)));
        }
        self.stacked_parts(
            &LinearSpec { has_bias: spec.has_bias, ..LinearSpec::stacked(inputs, modules) },
            spec.num_experts,
        )
    }

    fn of_all_experts(&self, spec: &ExpertMatricesSpec, projection: Projection) -> Result<Parts<'_>> {
        let (name, inputs, outputs) = match projection {
            Projection::GateUp => {
                (format!("{}.gate_up_proj", spec.module), spec.hidden_size, 2 * spec.intermediate_size)
            }
            Projection::Down => (format!("{}.down_proj", spec.module), spec.intermediate_size, spec.hidden_size),
        };
        let bias =
            spec.has_bias.then(|| self.values(&format!("{name}_bias"), &[spec.num_experts, outputs])).transpose()?;
        let stem = Module { tensors: &self.tensors, name: name.clone(), outputs, inputs };
        let quantized = match &self.quantization {
            Some(quantization) => quantization.format.decode_fused_experts(&stem, spec.num_experts)?,
            None => None,
        };
        let matrices = if let Some(experts) = quantized {
            Matrices::Quantized(experts)
        } else if spec.is_transposed_and_interleaved {
            let stored = float::matrices(&self.tensors, &name, spec.num_experts, [inputs, outputs])?;
            Matrices::Float(stored.into_iter().map(|matrix| matrix.transposed()).collect())
        } else {
            Matrices::Float(float::matrices(&self.tensors, &name, spec.num_experts, [outputs, inputs])?)
        };
        let parts = Parts { matrices, bias };
        let is_interleaved = spec.is_transposed_and_interleaved && matches!(projection, Projection::GateUp);
        Ok(if is_interleaved { separate_gate_from_up(parts, outputs) } else { parts })
    }
}

/// Each expert has `outputs`, of which the even ones are its gate.
fn separate_gate_from_up(interleaved: Parts, outputs: usize) -> Parts {
    let halves = [0, 1].map(|index| Slice::Rows { index, count: 2, run: 1 });
    let matrices = match interleaved.matrices {
        Matrices::Float(experts) => {
            Matrices::Float(experts.into_iter().flat_map(|both| halves.map(|half| both.clone().sliced(half))).collect())
        }
        Matrices::Quantized(experts) => Matrices::Quantized(
            experts.into_iter().flat_map(|both| halves.map(|half| sliced_rows(&both, half))).collect(),
        ),
    };
    let separate = |bias: Vec<f32>| {
        let mut separated = Vec::new();
        for of_expert in bias.chunks(outputs) {
            separated.extend(of_expert.iter().step_by(2).chain(of_expert.iter().skip(1).step_by(2)));
        }
        separated
    };
    Parts { matrices, bias: interleaved.bias.map(separate) }
}
