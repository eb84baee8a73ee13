//! What only the CPU promises: the same bits, whatever the batch or the number of threads.

use std::num::NonZeroUsize;

use inflight_kernels::{Cpu, Dtype, Heads, Precision, Reference};

use crate::THREADS;
use crate::attention::{Layer, attend};
use crate::dense::{Linear, linear};
use crate::inputs::{assert_close, values};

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
        let layer = Layer { heads: Heads { query, kv: 2, dim }, window, qk_norm: true };
        let [whole, ..] = attend(&mut Cpu::new(THREADS), layer, &[[70, 0, 0]]);
        let [token_by_token, ..] = attend(&mut Cpu::narrow(NonZeroUsize::MIN), layer, &[[1, 0, 0]; 70]);
        let [in_company, ..] = attend(&mut Cpu::new(THREADS), layer, &[[13, 5, 0], [40, 1, 33], [17, 1, 1]]);
        assert_eq!(token_by_token, whole);
        assert_eq!(in_company, whole);
        assert_close(&whole, &attend(&mut Reference::default(), layer, &[[70, 0, 0]])[0], 2e-3, layer);
    }
}
