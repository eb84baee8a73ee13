//! Every operation on every backend, against the scalar reference.

mod attention;
mod cpu;
mod dense;
mod inputs;
mod pick;

use std::num::NonZeroUsize;

use inflight_kernels::Cpu;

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
                pick::greedy_takes_the_lowest_id_among_equals,
                pick::sampling_follows_temperature_top_k_and_top_p,
                pick::sampling_matches_over_a_large_vocabulary,
                pick::logprobs_come_from_the_unscaled_logits,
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
conformance!(portable_cpu, Some(Cpu::portable(THREADS)), 2e-3);
