//! Every operation on every backend, against the scalar reference.

mod attention;
mod cpu;
mod dense;
mod inputs;
mod pick;
mod steps;

use std::io::Write;
use std::num::NonZeroUsize;

use inflight_kernels::{Cpu, Cuda, Error};

/// Three threads, so that work is split unevenly.
const THREADS: NonZeroUsize = NonZeroUsize::new(3).unwrap();

/// `$backend` gives the backend, or `None` to skip. `$tolerance` is a share of a result's largest value.
macro_rules! conformance {
    ($name:ident, $backend:expr, $tolerance:expr) => {
        mod $name {
            use super::*;
            conformance!(@each $backend, $tolerance;
                dense::embedding_returns_the_rows_of_the_table,
                dense::linear_layers_match_at_ragged_sizes,
                dense::add_norm_updates_the_residual_and_normalises_it,
                dense::swiglu_matches_even_at_extreme_gates,
                dense::gather_copies_the_scored_rows,
                attention::attention_matches_over_scattered_blocks,
                attention::attention_matches_with_a_window_and_normalised_heads,
                attention::attention_matches_far_into_a_sequence_with_the_largest_group,
                pick::greedy_takes_the_lowest_id_among_equals,
                pick::sampling_follows_temperature_top_k_and_top_p,
                pick::sampling_matches_over_a_large_vocabulary,
                pick::logprobs_come_from_the_unscaled_logits,
                pick::edits_change_the_pick_and_not_its_logprob,
                pick::a_mask_limits_the_pick_of_its_own_row_alone,
                steps::decode_steps_match_as_sequences_come_and_go,
                pick::scores_that_are_not_finite_are_an_error
            );
        }
    };
    (@each $backend:expr, $tolerance:expr; $($module:ident::$test:ident),*) => {
        $(#[test]
        fn $test() {
            if let Some(backend) = $backend {
                $module::$test(backend, $tolerance);
            }
        })*
    };
}

// The CPU's tolerance is set by its f16 KV cache.
conformance!(tuned_cpu, Some(Cpu::new(THREADS)), 2e-3);
conformance!(narrow_cpu, Some(Cpu::narrow(THREADS)), 2e-3);
conformance!(portable_cpu, Some(Cpu::portable(THREADS)), 2e-3);
// The GPU's is set by bf16, which rounds at 0.4% and does so several times in attention.
conformance!(cuda, gpu(), 2e-2);

/// The GPU, or the stand-in driver if it is on `LD_LIBRARY_PATH`.
fn gpu() -> Option<Cuda> {
    match Cuda::new() {
        Err(Error::NoGpu(cause)) if std::env::var_os("INFLIGHT_REQUIRE_CUDA").is_none() => {
            // Not `eprintln!`, which the test harness would hide.
            let _ = writeln!(std::io::stderr(), "SKIPPED, because {cause}; `make test` runs it on the emulator");
            None
        }
        opened => Some(opened.unwrap()),
    }
}
