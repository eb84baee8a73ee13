//! Every operation on every backend, against the scalar reference.

/// Calls `$make_tests!` with the cases that every backend must pass, and any that follow.
///
/// A case takes the backend and its tolerance, which is a share of a result's largest value.
macro_rules! with_cases {
    ($make_tests:ident $(, $module:ident::$case:ident)*) => {
        $make_tests!(
            dense::embedding_returns_the_rows_of_the_table,
            dense::linear_layers_match_at_ragged_sizes,
            dense::add_norm_updates_the_residual_and_normalises_it,
            dense::each_activation_matches_even_at_extreme_gates,
            dense::gates_scale_their_own_value_or_a_whole_row,
            dense::sums_and_norms_of_pieces_match,
            dense::a_softcap_leaves_what_is_not_finite,
            dense::gather_copies_the_scored_rows,
            attention::attention_matches_over_scattered_blocks,
            attention::attention_matches_with_a_window_and_normalised_heads,
            attention::attention_matches_far_into_a_sequence_with_the_largest_group,
            attention::attention_matches_for_a_long_sequence_among_short_ones,
            attention::attention_matches_for_every_size_of_head_with_sinks_and_part_of_it_rotated,
            attention::a_sink_counts_once_however_the_keys_are_split,
            attention::layers_share_pages_and_go_on_without_the_blocks_that_left_their_window,
            attention::a_nan_left_in_a_block_does_not_reach_its_next_holder,
            experts::experts_match_at_ragged_sizes,
            experts::the_weights_of_idle_experts_have_no_effect,
            experts::decode_steps_follow_new_routes_each_time,
            attention::attention_matches_over_an_fp8_cache_with_scales,
            attention::an_fp8_cache_keeps_every_code_and_saturates_beyond_them,
            quantized::quantized_layers_match_at_ragged_sizes,
            quantized::quantized_experts_match_each_with_its_own_order_of_inputs,
            quantized::every_fp8_code_has_its_value,
            quantized::every_fp4_code_has_its_value_under_every_scale,
            quantized::the_largest_codes_and_inputs_do_not_overflow_and_a_nan_is_not_rounded_away,
            adapters::each_row_gets_its_own_adapter_or_none,
            adapters::decode_steps_follow_their_adapters_and_a_slot_that_is_written_again,
            delta_net::states_carry_over_chunks_slots_and_repeated_rows,
            encoder::each_row_attends_to_all_of_its_own_sequence,
            encoder::a_nan_in_one_sequence_reaches_no_other,
            encoder::positions_and_layer_norms_match_even_around_a_large_mean,
            encoder::plain_activations_match_even_at_extremes,
            encoder::each_pooling_takes_its_own_sequences_rows,
            pick::greedy_takes_the_lowest_id_among_equals,
            pick::sampling_follows_temperature_top_k_and_top_p,
            pick::sampling_matches_over_a_large_vocabulary,
            pick::logprobs_come_from_the_unscaled_logits,
            pick::edits_change_the_pick_and_not_its_logprob,
            pick::a_mask_limits_the_pick_of_its_own_row_alone,
            pick::scores_that_are_not_finite_fail_their_own_row_alone,
            steps::decode_steps_match_as_sequences_come_and_go,
            steps::a_step_can_start_on_tokens_that_are_still_being_picked
            $(, $module::$case)*
        );
    };
}

mod adapters;
mod attention;
mod cpu;
mod cuda;
mod delta_net;
mod dense;
mod encoder;
mod experts;
mod inputs;
mod large;
mod pick;
mod quantized;
mod steps;

use std::num::NonZeroUsize;

use inflight_kernels::Cpu;

type MakeCpu = fn(NonZeroUsize) -> Cpu;

/// Three threads, so that work is split unevenly.
const THREADS: NonZeroUsize = NonZeroUsize::new(3).unwrap();
/// Set by the CPU's f16 KV cache.
const CPU_TOLERANCE: f32 = 2e-3;

macro_rules! cpu_tests {
    ($($module:ident::$case:ident),*) => {
        $(#[test]
        fn $case() {
            crate::$module::$case(&mut MAKE(crate::THREADS), crate::CPU_TOLERANCE);
        })*
    };
}

mod tuned_cpu {
    use super::*;
    const MAKE: MakeCpu = Cpu::new;
    with_cases!(cpu_tests);
}

mod narrow_cpu {
    use super::*;
    const MAKE: MakeCpu = Cpu::narrow;
    with_cases!(cpu_tests);
}

mod bf16_cpu {
    use super::*;

    /// As on a GPU, whose products are in bf16 too.
    const TOLERANCE: f32 = 2e-2;

    macro_rules! bf16_tests {
        ($($module:ident::$case:ident),*) => {
            $(#[test]
            fn $case() {
                crate::$module::$case(&mut Cpu::new(THREADS).bf16(), TOLERANCE);
            })*
        };
    }
    with_cases!(bf16_tests);
}

mod portable_cpu {
    use super::*;
    const MAKE: MakeCpu = Cpu::portable;
    with_cases!(cpu_tests);
}
