//! Quantizes a matrix at load: to 8 bits with a scale for each output, or to 4 with one for each group of its inputs.

use inflight_kernels::minifloat::{E4M3_MAX, to_e4m3};
use inflight_kernels::{Encoding, HostMatrix, QuantizedFormat, QuantizedMatrix, round_row_to_int4};
use rayon::prelude::*;

/// `encoding` is FP8, int8 or int4.
pub fn round(matrix: HostMatrix, encoding: Encoding) -> QuantizedMatrix<'static> {
    if encoding == Encoding::Int4 { round_to_int4(matrix) } else { round_to_8_bits(matrix, encoding) }
}

fn round_to_8_bits(matrix: HostMatrix, encoding: Encoding) -> QuantizedMatrix<'static> {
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

fn round_to_int4(matrix: HostMatrix) -> QuantizedMatrix<'static> {
    let format = QuantizedFormat::ROUNDED_INT4;
    let (row_bytes, num_groups) = (format.row_bytes(matrix.columns), format.num_groups(matrix.columns));
    let mut codes = vec![0; matrix.rows().len() * row_bytes];
    let mut group_scales = vec![0.0; matrix.rows().len() * num_groups];
    let outputs = codes.par_chunks_mut(row_bytes).zip(group_scales.par_chunks_mut(num_groups));
    let row_scales = outputs.zip(matrix.bytes.par_chunks(matrix.columns * matrix.dtype.size())).map_init(
        || vec![0.0; matrix.columns],
        |values, ((codes, group_scales), row)| {
            matrix.dtype.decode_all(row, values);
            round_row_to_int4(values, codes, group_scales)
        },
    );
    QuantizedMatrix {
        row_scales: row_scales.collect(),
        format,
        columns: matrix.columns,
        codes: codes.into(),
        group_scales,
        zeros: Vec::new(),
        input_order: None,
    }
}
