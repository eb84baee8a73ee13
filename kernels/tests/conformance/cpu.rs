//! What only the CPU promises: the same bits, whatever the batch or the number of threads.

use std::num::NonZeroUsize;

use inflight_kernels::{Backend, Cpu, DeltaNetShape, Dtype, Heads, HostMatrix, KvDtype, PlainActivation};
use inflight_kernels::{Precision, Reference};

use crate::attention::{Layer, attend};
use crate::delta_net::{Chunk, recur};
use crate::dense::{Linear, linear};
use crate::experts::{self, mix, prompt};
use crate::inputs::{assert_close, batch_of, buffer, encode, values};
use crate::{THREADS, adapters, encoder, quantized};

#[test]
fn a_row_of_a_linear_layer_is_the_same_alone_and_in_a_batch() {
    // Thirds, so that the sums round and their order matters.
    let input: Vec<f32> = values(50 * 333, 1).iter().map(|value| value / 3.0).collect();
    let layer = Linear { inputs: 333, outputs: 100, dtype: Dtype::Bf16, bias: true, precision: Precision::Single };
    for make in [Cpu::new, Cpu::narrow, Cpu::portable] {
        let together = linear(&mut make(THREADS), layer, &input);
        let mut single = make(NonZeroUsize::MIN);
        let alone: Vec<f32> = input.chunks(333).flat_map(|row| linear(&mut single, layer, row)).collect();
        assert_eq!(alone, together);
        assert_close(&together, &linear(&mut Reference::default(), layer, &input), 1e-5, "an odd depth");
    }
}

#[test]
fn attention_is_the_same_however_a_sequence_is_chunked() {
    for (window, query, dim) in [(None, 6, 64), (Some(21), 2, 80)] {
        let layer = Layer { window, qk_norm: true, has_extras: true, ..Layer::plain(query, 2, dim) };
        let [whole, ..] = attend(&mut Cpu::new(THREADS), layer, &[[70, 0, 0]]);
        let [token_by_token, ..] = attend(&mut Cpu::narrow(NonZeroUsize::MIN), layer, &[[1, 0, 0]; 70]);
        let [in_company, ..] = attend(&mut Cpu::new(THREADS), layer, &[[13, 5, 0], [40, 1, 33], [17, 1, 1]]);
        assert_eq!(token_by_token, whole);
        assert_eq!(in_company, whole);
        assert_close(&whole, &attend(&mut Reference::default(), layer, &[[70, 0, 0]])[0], 2e-3, layer);
    }
}

/// The keys are taken 512 at a time, and the window leaves some queries of a tile nothing in the first of those chunks.
#[test]
fn attention_is_the_same_in_any_tile_across_chunks_of_keys() {
    let f32_or_bf16: [fn(Cpu) -> Cpu; 2] = [|cpu| cpu, Cpu::bf16];
    for (set_up, tolerance) in f32_or_bf16.into_iter().zip([2e-3, 2e-2]) {
        for window in [None, Some(7)] {
            let layer = Layer { window, has_extras: true, ..Layer::plain(2, 1, 32) };
            let [whole, ..] = attend(&mut set_up(Cpu::new(THREADS)), layer, &[[505, 0, 0], [24, 3, 0]]);
            let steps = [&[[505, 0, 0]][..], &[[1, 0, 0]; 24]].concat();
            let [token_by_token, ..] = attend(&mut set_up(Cpu::narrow(NonZeroUsize::MIN)), layer, &steps);
            let [expected, ..] = attend(&mut Reference::default(), layer, &[[505, 0, 0], [24, 0, 0]]);
            assert_eq!(token_by_token, whole);
            assert_close(&whole, &expected, tolerance, layer);
        }
    }
}

/// One thread takes a key head's chunks in turn. Several threads share them out, and merge the results.
#[test]
fn attention_of_one_long_stream_is_the_same_on_any_number_of_threads() {
    let steps = [[1600, 0, 0], [1, 0, 0], [5, 1, 0], [30, 1, 0]];
    let f32_or_bf16: [fn(Cpu) -> Cpu; 2] = [|cpu| cpu, Cpu::bf16];
    for set_up in f32_or_bf16 {
        for window in [None, Some(580)] {
            let layer = Layer { window, has_extras: true, ..Layer::plain(6, 2, 80) };
            let in_turn = attend(&mut set_up(Cpu::new(NonZeroUsize::MIN)), layer, &steps);
            assert_eq!(attend(&mut set_up(Cpu::new(THREADS)), layer, &steps), in_turn);
        }
    }
}

#[test]
fn bf16_is_the_same_in_any_batch_and_where_it_is_emulated() {
    let input: Vec<f32> = values(50 * 333, 1).iter().map(|value| value / 3.0).collect();
    let layer = Linear { inputs: 333, outputs: 100, dtype: Dtype::F16, bias: true, precision: Precision::Single };
    let together = linear(&mut Cpu::new(THREADS).bf16(), layer, &input);
    let mut single = Cpu::narrow(NonZeroUsize::MIN).bf16();
    assert_eq!(Vec::from_iter(input.chunks(333).flat_map(|row| linear(&mut single, layer, row))), together);
    assert_ne!(linear(&mut Cpu::new(THREADS), layer, &input), together);
    assert_close(&together, &linear(&mut Reference::default(), layer, &input), 5e-3, layer);
}

#[test]
fn int4_is_close_to_the_reference_and_the_same_in_any_batch() {
    const INPUTS: usize = 100;
    const OUTPUTS: usize = 37;
    fn multiply<B: Backend>(backend: &mut B, input: &[f32]) -> Vec<f32> {
        // Blocks of unequal size, so that one with another's scale would show.
        let scaled = |(index, weight): (usize, &f32)| weight * (1 + index % INPUTS / 32) as f32;
        let bytes = encode(&Vec::from_iter(values(OUTPUTS * INPUTS, 2).iter().enumerate().map(scaled)), Dtype::Bf16);
        let parts = [HostMatrix { dtype: Dtype::Bf16, columns: INPUTS, bytes: &bytes }];
        let pack = if B::ROUNDS_TO_INT4 { B::int4_matrices } else { B::expert_matrices };
        let weights = pack(backend, 1, &parts, Some(&values(OUTPUTS, 5))).unwrap();
        let rows = input.len() / INPUTS;
        let input = buffer(backend, input, INPUTS, Precision::Half);
        let mut out = backend.buffer(rows, OUTPUTS, Precision::Single).unwrap();
        backend.forward(&batch_of(&vec![0; rows]), |device| device.linear(&input, &weights, &mut out)).unwrap();
        backend.read(&out).unwrap()
    }
    let input = values(23 * INPUTS, 1);
    let together = multiply(&mut Cpu::new(THREADS), &input);
    let mut single = Cpu::narrow(NonZeroUsize::MIN);
    assert_eq!(Vec::from_iter(input.chunks(INPUTS).flat_map(|row| multiply(&mut single, row))), together);
    assert_close(&multiply(&mut Cpu::portable(THREADS), &input), &together, 1e-6, "portable");
    assert_close(&together, &multiply(&mut Reference::default(), &input), 0.12, "unrounded");
}

/// Or the other tests would pass on the portable kernels.
#[cfg(target_arch = "aarch64")]
#[test]
fn arm64_gets_the_neon_kernels() {
    assert_eq!(Cpu::new(THREADS).instruction_set(), "neon");
}

#[test]
fn a_token_gets_the_same_from_its_experts_alone_and_in_a_batch() {
    let layer = experts::Layer::new(5, 3, 136, 72);
    let one_by_one = Vec::from_iter((0..90).map(|token| batch_of(&[token])));
    assert_eq!(
        mix(&mut Cpu::narrow(NonZeroUsize::MIN), layer, &one_by_one),
        mix(&mut Cpu::new(THREADS), layer, &[prompt(90)])
    );

    let in_int8 = mix(&mut Cpu::new(THREADS).int8(), layer, &[prompt(90)]);
    assert_eq!(mix(&mut Cpu::narrow(NonZeroUsize::MIN).int8(), layer, &one_by_one), in_int8);
    assert_close(&in_int8, &mix(&mut Reference::default(), layer, &[prompt(90)]), 3e-2, layer);
}

#[test]
fn a_state_is_the_same_however_a_sequence_is_chunked_and_a_repeated_row_changes_nothing() {
    use Chunk::{Absent, InAnotherSlot, Repeat, Rows};
    let shape = DeltaNetShape { key_heads: 2, value_heads: 4, key_dim: 128, value_dim: 80, taps: 4 };
    let [whole, ..] = recur(&mut Cpu::new(THREADS), shape, &[[Rows(30), Absent, Absent]]);
    let [token_by_token, ..] = recur(&mut Cpu::narrow(NonZeroUsize::MIN), shape, &[[Rows(1), Absent, Absent]; 30]);
    assert_eq!(token_by_token, whole);

    let steps = [[Rows(2), Rows(5), Absent], [Repeat, Rows(1), Rows(9)], [InAnotherSlot(28), Absent, Rows(1)]];
    let [in_company, ..] = recur(&mut Cpu::new(THREADS), shape, &steps);
    let width = shape.value_width();
    assert_eq!(in_company, [&whole[..2 * width], &whole[width..]].concat());
}

#[test]
fn int8_is_close_to_the_reference_and_the_same_in_any_batch_and_on_any_instructions() {
    for (rows, inputs, outputs, dtype) in
        [(1, 8, 5, Dtype::F32), (23, 333, 100, Dtype::Bf16), (70, 128, 47, Dtype::F16)]
    {
        let (input, layer) =
            (values(rows * inputs, 1), Linear { inputs, outputs, dtype, bias: true, precision: Precision::Single });
        let together = linear(&mut Cpu::new(THREADS).int8(), layer, &input);
        let mut single = Cpu::narrow(NonZeroUsize::MIN).int8();
        assert_eq!(input.chunks(inputs).flat_map(|row| linear(&mut single, layer, row)).collect::<Vec<_>>(), together);
        assert_eq!(linear(&mut Cpu::narrow(THREADS).int8(), layer, &input), together);
        assert_close(&linear(&mut Cpu::portable(THREADS).int8(), layer, &input), &together, 1e-6, layer);
        assert_close(&together, &linear(&mut Reference::default(), layer, &input), 1.5e-2, layer);
    }
}

#[test]
fn int8_sums_do_not_saturate_and_a_nan_is_not_rounded_away() {
    for make in [Cpu::new, Cpu::narrow, Cpu::portable] {
        let mut cpu = make(THREADS).int8();
        let bytes = encode(&[1.0; 64], Dtype::Bf16);
        let ones = cpu.matrix(&[HostMatrix { dtype: Dtype::Bf16, columns: 64, bytes: &bytes }], None).unwrap();
        let mut rows = [[1.0; 64], [-1.0; 64], [0.0; 64], [1.0; 64]];
        rows[3][9] = f32::NAN;
        let (input, mut out) =
            (buffer(&cpu, rows.as_flattened(), 64, Precision::Half), cpu.buffer(4, 1, Precision::Single).unwrap());
        cpu.forward(&batch_of(&[0; 4]), |device| device.linear(&input, &ones, &mut out)).unwrap();
        let sums = cpu.read(&out).unwrap();
        assert_close(&sums[..3], &[64.0, -64.0, 0.0], 1e-2, cpu.instruction_set());
        assert!(sums[3].is_nan());
    }
}

#[test]
fn a_row_of_a_quantized_layer_is_the_same_in_any_batch_and_on_avx2() {
    let input: Vec<f32> = values(23 * 288, 1).iter().map(|value| value / 3.0).collect();
    for scheme in quantized::SCHEMES {
        let together = quantized::linear(&mut Cpu::new(THREADS), scheme, [100, 288], &input);
        let mut single = Cpu::narrow(NonZeroUsize::MIN);
        let alone = input.chunks(288).flat_map(|row| quantized::linear(&mut single, scheme, [100, 288], row));
        assert_eq!(Vec::from_iter(alone), together, "{scheme:?}");
    }
}

#[test]
fn a_row_gets_the_same_from_its_adapter_in_any_batch_and_on_avx2() {
    let seeds = Vec::from_iter(0..39);
    let (mut cpu, mut single) = (Cpu::new(THREADS), Cpu::narrow(NonZeroUsize::MIN));
    let together = adapters::Layer::new(&cpu, Precision::Half).run(&mut cpu, &[(Some(1), &seeds)]);
    let mut layer = adapters::Layer::new(&single, Precision::Half);
    let alone = seeds.iter().flat_map(|&seed| layer.run(&mut single, &[(Some(1), &[seed])]));
    assert_eq!(Vec::from_iter(alone), together);
}

#[test]
fn attention_over_an_fp8_cache_is_the_same_however_a_sequence_is_chunked() {
    let layer = Layer { dtype: KvDtype::Fp8, ..Layer::plain(6, 2, 64) };
    let [token_by_token, ..] = attend(&mut Cpu::narrow(NonZeroUsize::MIN), layer, &[[1, 0, 0]; 40]);
    assert_eq!(token_by_token, attend(&mut Cpu::new(THREADS), layer, &[[40, 3, 0]])[0]);
}

#[test]
fn an_encoders_sequence_is_the_same_alone_and_in_a_batch_for_any_size_of_head() {
    let heads = Heads { query: 2, kv: 2, dim: 26 };
    let qkv: Vec<f32> = values(90 * heads.qkv_width(), 1).iter().map(|value| value / 3.0).collect();
    let own = &qkv[70 * heads.qkv_width()..];
    let alone = encoder::attend(&mut Cpu::narrow(NonZeroUsize::MIN), heads, &[20], own);
    assert_eq!(encoder::attend(&mut Cpu::new(THREADS), heads, &[70, 20], &qkv)[70 * heads.query_width()..], alone);
    assert_close(&alone, &encoder::attend(&mut Reference::default(), heads, &[20], own), 1e-5, heads);
}

/// The tolerance of the other cases would let the approximation by tanh pass.
#[test]
fn gelu_is_that_of_the_error_function() {
    let inputs = [-3.0, -2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 3.0];
    let of_normal_table = [0.0013499, 0.0227501, 0.1586553, 0.3085375, 0.6914625, 0.8413447, 0.9772499, 0.9986501];
    let expected = Vec::from_iter(inputs.iter().zip(of_normal_table).map(|(input, share)| input * share));
    assert_close(&encoder::activate(&Cpu::new(THREADS), PlainActivation::Gelu, &inputs), &expected, 1e-6, "CPU");
    assert_close(&encoder::activate(&Reference::default(), PlainActivation::Gelu, &inputs), &expected, 1e-6, "scalar");
}
