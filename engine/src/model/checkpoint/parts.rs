//! The matrices that are to be stacked into one, and a bias for all their outputs.

use anyhow::Result;
use inflight_kernels::{Backend, Encoding, QUANTIZED_COLUMNS, QuantizedMatrix};

use super::float_matrix::FloatMatrix;
use super::rounding::round;
use crate::model::tensor_spec::Slice;

pub struct Parts<'a> {
    pub matrices: Matrices<'a>,
    pub bias: Option<Vec<f32>>,
}

pub enum Matrices<'a> {
    Float(Vec<FloatMatrix<'a>>),
    /// All have one format.
    Quantized(Vec<QuantizedMatrix<'a>>),
}

impl Parts<'_> {
    /// [`Self::move_to`], after quantizing them if they are not, and if their size allows it.
    pub fn round_and_move_to<B: Backend>(
        &self,
        backend: &B,
        num_experts: usize,
        encoding: Option<Encoding>,
    ) -> Result<B::Matrix> {
        let (Matrices::Float(floats), Some(encoding)) = (&self.matrices, encoding) else {
            return self.move_to(backend, num_experts);
        };
        let parts = Vec::from_iter(floats.iter().map(FloatMatrix::host));
        let bias = self.bias.as_deref();
        if encoding == Encoding::Int4 && B::ROUNDS_TO_INT4 {
            return Ok(backend.int4_matrices(num_experts, &parts, bias)?);
        }
        if !parts[0].columns.is_multiple_of(QUANTIZED_COLUMNS) {
            return self.move_to(backend, num_experts);
        }
        let rounded = Vec::from_iter(parts.into_iter().map(|matrix| round(matrix, encoding)));
        Ok(backend.quantized_matrices(num_experts, &rounded, bias)?)
    }

    /// A dense layer is one expert.
    pub fn move_to<B: Backend>(&self, backend: &B, num_experts: usize) -> Result<B::Matrix> {
        let bias = self.bias.as_deref();
        Ok(match &self.matrices {
            Matrices::Float(floats) => {
                backend.expert_matrices(num_experts, &Vec::from_iter(floats.iter().map(FloatMatrix::host)), bias)?
            }
            Matrices::Quantized(quantized) => backend.quantized_matrices(num_experts, quantized, bias)?,
        })
    }
}

/// `slice` takes whole rows.
pub fn sliced_rows<'a>(matrix: &QuantizedMatrix, slice: Slice) -> QuantizedMatrix<'a> {
    let num_rows = matrix.row_scales.len();
    QuantizedMatrix {
        format: matrix.format,
        columns: matrix.columns,
        codes: slice.of(&matrix.codes, num_rows).into(),
        row_scales: slice.of(&matrix.row_scales, num_rows),
        group_scales: slice.of(&matrix.group_scales, num_rows),
        zeros: slice.of(&matrix.zeros, num_rows),
        input_order: matrix.input_order.clone(),
    }
}
