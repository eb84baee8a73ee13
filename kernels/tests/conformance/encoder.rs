//! An encoder's operations, on sequences that lie end to end.

use inflight_kernels::Precision::{Half, Single};
use inflight_kernels::{Batch, EncoderBackend, EncoderRow, Heads, LayerNorm, PlainActivation, Pooling, Reference};

use crate::inputs::{assert_close, buffer, norm, values};

/// Around the edges of a panel and of a tile.
const LENGTHS: [usize; 7] = [1, 17, 130, 2, 64, 7, 65];
const ROWS: usize = 286;

fn batch(lengths: &[usize]) -> Batch {
    let mut batch = Batch::default();
    for &len in lengths {
        let row = |index: usize| EncoderRow { position: index as u32 + 2, token_type: (index > len / 2).into() };
        batch.push_whole(&vec![0; len], (0..len).map(row));
    }
    batch
}

pub fn attend<B: EncoderBackend>(backend: &mut B, heads: Heads, lengths: &[usize], qkv: &[f32]) -> Vec<f32> {
    let qkv = buffer(backend, qkv, heads.qkv_width(), Half);
    let mut out = backend.buffer(lengths.iter().sum(), heads.query_width(), Half).unwrap();
    backend.forward(&batch(lengths), |device| device.bidirectional_attention(&qkv, heads, &mut out)).unwrap();
    backend.read(&out).unwrap()
}

pub fn each_row_attends_to_all_of_its_own_sequence<B: EncoderBackend>(backend: &mut B, tolerance: f32) {
    for dim in [8, 32, 40, 64] {
        let heads = Heads { query: 3, kv: 3, dim };
        // Doubled, so that the weights differ by much.
        let qkv: Vec<f32> = values(ROWS * heads.qkv_width(), dim).iter().map(|value| value * 2.0).collect();
        let expected = attend(&mut Reference::default(), heads, &LENGTHS, &qkv);
        assert_close(&attend(backend, heads, &LENGTHS, &qkv), &expected, tolerance, heads);
    }
}

pub fn a_nan_in_one_sequence_reaches_no_other<B: EncoderBackend>(backend: &mut B, tolerance: f32) {
    let heads = Heads { query: 2, kv: 2, dim: 24 };
    let sound = values(5 * heads.qkv_width(), 1);
    let damaged = vec![f32::NAN; 20 * heads.qkv_width()];
    let together = attend(backend, heads, &[20, 5, 20], &[&damaged[..], &sound, &damaged].concat());
    let expected = attend(&mut Reference::default(), heads, &[5], &sound);
    assert_close(&together[20 * heads.query_width()..][..expected.len()], &expected, tolerance, heads);
    assert!(together[0].is_nan());
}

pub fn positions_and_layer_norms_match_even_around_a_large_mean<B: EncoderBackend>(backend: &mut B, tolerance: f32) {
    fn run<B: EncoderBackend>(backend: &mut B, width: usize) -> Vec<f32> {
        let around_100: Vec<f32> = values(ROWS * width, 1).iter().map(|value| value + 100.0).collect();
        let mut residual = buffer(backend, &around_100, width, Single);
        let update = buffer(backend, &values(ROWS * width, 2), width, Half);
        let [positions, token_types, bias] =
            [132, 2, 1].map(|rows| backend.vector(&values(rows * width, rows)).unwrap());
        let norm = LayerNorm { weight: norm(backend, width, 3).weight, bias, epsilon: 0.01 };
        let mut out = backend.buffer(ROWS, width, Half).unwrap();
        let operations = |device: &B| {
            device.add_positions(&positions, &token_types, &mut residual)?;
            device.add_layer_norm(&mut residual, None, &norm, &mut out)?;
            device.add_layer_norm(&mut residual, Some(&update), &norm, &mut out)
        };
        backend.forward(&batch(&LENGTHS), operations).unwrap();
        [backend.read(&residual).unwrap(), backend.read(&out).unwrap()].concat()
    }
    for width in [24, 1032] {
        assert_close(&run(backend, width), &run(&mut Reference::default(), width), tolerance, width);
    }
}

pub fn activate<B: EncoderBackend>(backend: &B, activation: PlainActivation, inputs: &[f32]) -> Vec<f32> {
    let mut values = buffer(backend, inputs, 8, Half);
    backend.activate(activation, &mut values).unwrap();
    backend.read(&values).unwrap()
}

pub fn plain_activations_match_even_at_extremes<B: EncoderBackend>(backend: &mut B, tolerance: f32) {
    let usual: Vec<f32> = values(256, 1).iter().map(|value| value * 4.0).collect();
    for activation in [PlainActivation::Gelu, PlainActivation::Tanh] {
        for inputs in [&usual[..], &[0.0, -0.0, 30.0, -30.0, 256.0, -256.0, 65536.0, -65536.0]] {
            let expected = activate(&Reference::default(), activation, inputs);
            assert_close(&activate(backend, activation, inputs), &expected, tolerance, activation);
        }
    }
}

pub fn each_pooling_takes_its_own_sequences_rows<B: EncoderBackend>(backend: &mut B, tolerance: f32) {
    fn run<B: EncoderBackend>(backend: &mut B, pooling: Pooling) -> Vec<f32> {
        let input = buffer(backend, &values(ROWS * 40, 1), 40, Single);
        let mut results = Vec::new();
        for precision in [Half, Single] {
            let mut out = backend.buffer(LENGTHS.len(), 40, precision).unwrap();
            backend.forward(&batch(&LENGTHS), |device| device.pool(&input, pooling, &mut out)).unwrap();
            results.extend(backend.read(&out).unwrap());
        }
        results
    }
    for pooling in Pooling::ALL {
        assert_close(&run(backend, pooling), &run(&mut Reference::default(), pooling), tolerance, pooling);
    }
}
