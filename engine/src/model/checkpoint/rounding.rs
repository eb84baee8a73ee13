//! Quantizes a matrix to 8 bits at load: to the nearest code, with a scale for each output.

use inflight_kernels::minifloat::{E4M3_MAX, to_e4m3};
use inflight_kernels::{Encoding, HostMatrix, QuantizedFormat, QuantizedMatrix};
use rayon::prelude::*;

/// `encoding` is FP8 or int8.
pub fn round(matrix: HostMatrix, encoding: Encoding) -> QuantizedMatrix<'static> {
    let mut codes = vec![0; matrix.rows().len() * matrix.columns];
    let rows = codes.par_chunks_mut(matrix.columns).zip(matrix.bytes.par_chunks(matrix.columns * matrix.dtype.size()));
    let row_scales = rows.map_init(
        || vec![0.0; matrix.columns],
        |values, (codes, row)| {
            matrix.dtype.decode_all(row, values);
            match encoding {
                Encoding::Fp8 => round_row(values, codes, E4M3_MAX, to_e4m3),
                _ => round_row(values, codes, i8::MAX.into(), to_int8),
            }
        },
    );
    QuantizedMatrix {
        row_scales: row_scales.collect(),
        format: QuantizedFormat::with_row_scales(encoding),
        columns: matrix.columns,
        codes: codes.into(),
        group_scales: Vec::new(),
        zeros: Vec::new(),
        input_order: None,
    }
}

fn to_int8(value: f32) -> u8 {
    (value + f32::from(Encoding::Int8.default_zero()) + 0.5) as u8
}

/// Returns the scale. A weight that is not finite makes it so too, and is thus not hidden.
fn round_row(values: &[f32], codes: &mut [u8], largest_code: f32, encode: impl Fn(f32) -> u8) -> f32 {
    // Magnitudes have the order of their bits, with NaN above all.
    let largest = f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0));
    let factor = largest_code / largest.max(1e-30);
    for (code, value) in codes.iter_mut().zip(values) {
        *code = encode(value * factor);
    }
    largest / largest_code
}
