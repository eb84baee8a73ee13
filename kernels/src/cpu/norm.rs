//! The residual sum and RMS normalisation.

use super::buffer::{Buffer, SharedRows};
use super::math::sum_of_squares;
use super::rows::{RowOperation, for_each_row};
use super::simd::{Kernel, Simd};
use super::split::Split;
use super::workers::Workers;
use crate::{Norm, Update};

pub fn add_norm(
    workers: &Workers,
    residual: &mut Buffer,
    update: Option<Update<Buffer>>,
    norm: Option<&Norm<Vec<f32>>>,
    out: &mut Buffer,
) {
    assert!(norm.is_none_or(|norm| norm.weight.len() == residual.width));
    let rows = Split::rows(residual.rows);
    let residual = residual.share(rows.items);
    let out = out.share(rows.items);
    workers.run(rows.parts, &AddNorm { residual, update, norm, out, rows });
}

pub fn normalise_pieces(workers: &Workers, norm: &Norm<Vec<f32>>, values: &mut Buffer) {
    assert!(values.width.is_multiple_of(norm.weight.len()));
    for_each_row(workers, values.rows, values, NormalisePieces { norm });
}

#[inline(always)]
pub fn normalise(values: &mut [f32], norm: &Norm<Vec<f32>>) {
    let scale = (sum_of_squares(values) / values.len() as f32 + norm.epsilon).sqrt().recip();
    for (value, weight) in values.iter_mut().zip(&norm.weight) {
        *value *= scale * weight;
    }
}

struct AddNorm<'a> {
    residual: SharedRows<'a>,
    update: Option<Update<'a, Buffer>>,
    norm: Option<&'a Norm<Vec<f32>>>,
    out: SharedRows<'a>,
    rows: Split,
}

impl Kernel for AddNorm<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, _simd: S, task: usize) {
        for row in self.rows.part(task) {
            // SAFETY: this task alone has this row.
            let (residual, out) = unsafe { (self.residual.row(row), self.out.row(row)) };
            if let Some(Update { values, scale, sum_scale }) = self.update {
                for (sum, addend) in residual.iter_mut().zip(values.row(row)) {
                    *sum = (*sum + addend * scale) * sum_scale;
                }
            }
            out.copy_from_slice(residual);
            if let Some(norm) = self.norm {
                normalise(out, norm);
            }
        }
    }
}

struct NormalisePieces<'a> {
    norm: &'a Norm<Vec<f32>>,
}

impl RowOperation for NormalisePieces<'_> {
    #[inline(always)]
    fn apply<S: Simd>(&self, _simd: S, _row: usize, values: &mut [f32]) {
        for piece in values.chunks_exact_mut(self.norm.weight.len()) {
            normalise(piece, self.norm);
        }
    }
}
