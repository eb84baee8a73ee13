//! Linear layers and experts whose weights are quantized.

use inflight_kernels::Precision::{Half, Single};
use inflight_kernels::minifloat::{from_e4m3, is_e4m3_nan};
use inflight_kernels::{Backend, Encoding, QuantizedFormat, QuantizedMatrix, Reference};
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::experts::{self, mix, prompt};
use crate::inputs::{assert_close, batch_of, buffer, generator, values};

#[derive(Clone, Copy, Debug)]
pub struct Scheme {
    pub format: QuantizedFormat,
    pub has_order: bool,
}

const fn scheme(encoding: Encoding, group_size: Option<usize>, has_zeros: bool, has_order: bool) -> Scheme {
    Scheme { format: QuantizedFormat { encoding, group_size, has_zeros }, has_order }
}

pub const SCHEMES: [Scheme; 12] = [
    scheme(Encoding::Int4, None, false, false),
    scheme(Encoding::Int4, Some(32), false, true),
    scheme(Encoding::Int4, Some(96), true, false),
    scheme(Encoding::Int4, Some(256), true, true),
    scheme(Encoding::Int8, None, false, false),
    scheme(Encoding::Int8, Some(32), true, true),
    scheme(Encoding::Int8, Some(128), false, false),
    scheme(Encoding::Fp8, None, false, false),
    scheme(Encoding::Fp8, Some(32), false, false),
    scheme(Encoding::Fp8, Some(128), false, false),
    scheme(Encoding::Mxfp4, Some(32), false, false),
    scheme(Encoding::Nvfp4, Some(16), false, false),
];

impl Scheme {
    /// Weights of up to about 1. Matrices with one `order_seed` have one order.
    pub fn random(self, [rows, columns]: [usize; 2], seed: usize, order_seed: usize) -> QuantizedMatrix<'static> {
        let (format, mut random) = (self.format, generator(seed));
        let num_groups = rows * format.num_groups(columns);
        let largest_value = match format.encoding {
            Encoding::Int4 | Encoding::Mxfp4 | Encoding::Nvfp4 => 8.0,
            Encoding::Int8 => 128.0,
            Encoding::Fp8 => 256.0,
        };
        let scales: &[f32] = if format.encoding == Encoding::Mxfp4 { &[0.25, 0.5, 1.0] } else { &[0.3125, 0.5, 1.125] };
        let mut order = Vec::from_iter(0..columns as u16);
        order.shuffle(&mut generator(order_seed));
        let without_nan = |code: u8| if format.encoding == Encoding::Fp8 && is_e4m3_nan(code) { 0 } else { code };
        QuantizedMatrix {
            format,
            columns,
            codes: (0..rows * format.row_bytes(columns)).map(|_| without_nan(random.random())).collect(),
            row_scales: (0..rows).map(|_| random.random_range(0.3..1.0) / largest_value).collect(),
            group_scales: (0..num_groups).map(|_| scales[random.random_range(0..3)]).collect(),
            zeros: (0..num_groups * usize::from(format.has_zeros))
                .map(|_| random.random::<u8>() >> (8 - format.encoding.bits()))
                .collect(),
            input_order: self.has_order.then_some(order),
        }
    }

    /// For one matrix.
    fn tolerance(self, of_backend: f32) -> f32 {
        match (self.format.encoding, self.format.group_size) {
            // The CPU gives these 8-bit inputs.
            (Encoding::Int8, None) => 1.5e-2,
            // With its group's scale, such a weight has more bits than a GPU's bf16.
            (Encoding::Int8, Some(_)) => of_backend,
            _ => of_backend / 4.0,
        }
    }
}

fn multiply(backend: &mut impl Backend, parts: &[QuantizedMatrix], bias: Option<&[f32]>, input: &[f32]) -> Vec<f32> {
    let (inputs, outputs) = (parts[0].columns, parts.iter().map(|part| part.row_scales.len()).sum());
    let (weights, rows) = (backend.quantized_matrices(1, parts, bias).unwrap(), input.len() / inputs);
    let (input, mut out) = (buffer(backend, input, inputs, Half), backend.buffer(rows, outputs, Single).unwrap());
    backend.forward(&batch_of(&vec![0; rows]), |device| device.linear(&input, &weights, &mut out)).unwrap();
    backend.read(&out).unwrap()
}

pub fn linear(backend: &mut impl Backend, scheme: Scheme, [outputs, inputs]: [usize; 2], input: &[f32]) -> Vec<f32> {
    let parts = [outputs / 3, outputs - outputs / 3].map(|rows| scheme.random([rows, inputs], rows, 1));
    multiply(backend, &parts, Some(&values(outputs, 3)), input)
}

pub fn quantized_layers_match_at_ragged_sizes(backend: &mut impl Backend, tolerance: f32) {
    for scheme in SCHEMES {
        for (rows, shape) in [(1, [5, 32]), (7, [150, 288]), (13, [47, 1120]), (37, [33, 544]), (131, [140, 96])] {
            let input = values(rows * shape[1], rows);
            let expected = linear(&mut Reference::default(), scheme, shape, &input);
            let actual = linear(backend, scheme, shape, &input);
            assert_close(&actual, &expected, scheme.tolerance(tolerance), (scheme, rows, shape));
        }
    }
}

pub fn quantized_experts_match_each_with_its_own_order_of_inputs(backend: &mut impl Backend, tolerance: f32) {
    for scheme in SCHEMES {
        let layer = experts::Layer { scheme: Some(scheme), ..experts::Layer::new(3, 2, 160, 32) };
        let batches = [prompt(1), prompt(110)];
        let expected = mix(&mut Reference::default(), layer, &batches);
        assert_close(&mix(backend, layer, &batches), &expected, 4.0 * scheme.tolerance(tolerance), layer);
    }
}

/// Each weight of `matrix`, as the backend multiplies by it.
fn weights_of(backend: &mut impl Backend, matrix: QuantizedMatrix) -> Vec<f32> {
    let (rows, columns) = (matrix.row_scales.len(), matrix.columns);
    let identity = Vec::from_iter((0..columns * columns).map(|index| f32::from(index / columns == index % columns)));
    let transposed = multiply(backend, &[matrix], None, &identity);
    (0..rows * columns).map(|index| transposed[index % columns * rows + index / columns]).collect()
}

#[track_caller]
fn assert_each_is_exact(actual: &[f32], expected: &[f32]) {
    assert_eq!(actual.len(), expected.len());
    let largest_in_row =
        |index: usize| expected[index / 32 * 32..][..32].iter().fold(0.0, |most: f32, it| most.max(it.abs()));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= 1e-6 * largest_in_row(index), "[{index}] is {actual}, not {expected}");
    }
}

fn plain(format: QuantizedFormat, codes: Vec<u8>, group_scales: Vec<f32>) -> QuantizedMatrix<'static> {
    let row_scales = vec![1.0; codes.len() / format.row_bytes(32)];
    QuantizedMatrix {
        format,
        columns: 32,
        codes: codes.into(),
        row_scales,
        group_scales,
        zeros: Vec::new(),
        input_order: None,
    }
}

pub fn every_fp8_code_has_its_value(backend: &mut impl Backend, _tolerance: f32) {
    let codes: Vec<u8> = (0..=255).map(|code| if is_e4m3_nan(code) { 0 } else { code }).collect();
    let expected: Vec<f32> = codes.iter().copied().map(from_e4m3).collect();
    assert_eq!(
        weights_of(backend, plain(QuantizedFormat::with_row_scales(Encoding::Fp8), codes, Vec::new())),
        expected
    );
}

pub fn every_fp4_code_has_its_value_under_every_scale(backend: &mut impl Backend, _tolerance: f32) {
    const VALUES: [f32; 16] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];
    const CODES: [u8; 8] = [0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe];
    // Beyond these powers of two, a weight or its product with a 16-bit input would leave the range of f32.
    let of_mxfp4: Vec<f32> = (-100..=100).map(|exponent| 2f32.powi(exponent)).collect();
    let of_nvfp4: Vec<f32> = (0..0x7f).flat_map(|code| [from_e4m3(code); 2]).collect();
    for (format, scales) in [(QuantizedFormat::MXFP4, of_mxfp4), (QuantizedFormat::NVFP4, of_nvfp4)] {
        let group = VALUES.repeat(format.group_size.unwrap() / 16);
        let expected: Vec<f32> = scales.iter().flat_map(|scale| group.iter().map(move |value| value * scale)).collect();
        assert_each_is_exact(&weights_of(backend, plain(format, CODES.repeat(expected.len() / 16), scales)), &expected);
    }
}

pub fn the_largest_codes_and_inputs_do_not_overflow_and_a_nan_is_not_rounded_away(
    backend: &mut impl Backend,
    _tolerance: f32,
) {
    let format = QuantizedFormat { encoding: Encoding::Int8, group_size: Some(1024), has_zeros: true };
    let matrix = QuantizedMatrix {
        columns: 1024,
        row_scales: vec![1.0],
        zeros: vec![0],
        ..plain(format, vec![255; 1024], vec![1.0])
    };
    let mut rows = [[1.0; 1024], [-1.0; 1024], [0.0; 1024], [1.0; 1024]];
    rows[3][9] = f32::NAN;
    let sums = multiply(backend, &[matrix], None, rows.as_flattened());
    assert_close(&sums[..3], &[261_120.0, -261_120.0, 0.0], 1e-6, "1024 times 255");
    assert!(sums[3].is_nan());
}
