use inflight_kernels::CacheGroup;

use super::*;
use crate::kv::{CacheOptions, CacheShape};

pub const BLOCK: usize = 4;
const PLAIN: SequenceOptions =
    SequenceOptions { lora: None, priority: 0, cache_salt: None, scores_prompt: false, max_tokens: 999 };

fn scheduler(max_num_seqs: usize, budget: usize, num_blocks: usize) -> Scheduler {
    shaped(&CacheShape::full_attention(), max_num_seqs, budget, num_blocks)
}

pub fn shaped(shape: &CacheShape, max_num_seqs: usize, budget: usize, num_blocks: usize) -> Scheduler {
    let options = CacheOptions { num_blocks, block_tokens: BLOCK, max_chunk: budget, prefix_caching: true };
    Scheduler::new(max_num_seqs, budget, CacheManager::new(shape, options))
}

/// Schedules a step and answers each sequence that catches up with token 9.
fn step(scheduler: &mut Scheduler) -> Step {
    let step = scheduler.schedule(usize::MAX);
    for &(id, num_tokens) in &step.chunks {
        let caught_up = num_tokens == scheduler.pending(id).tokens.len();
        scheduler.advance(id, num_tokens, caught_up.then_some(0));
        if caught_up {
            scheduler.commit(id, 9);
        }
    }
    step
}

#[test]
fn a_long_prompt_is_chunked_beside_a_decoding_sequence() {
    let mut scheduler = scheduler(4, 8, 100);
    scheduler.add(1, vec![1; 3], PLAIN);
    scheduler.add(2, vec![2; 20], PLAIN);
    assert_eq!(step(&mut scheduler).chunks, [(1, 3), (2, 5)]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 1), (2, 7)]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 1), (2, 7)]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 1), (2, 1)]);
}

#[test]
fn a_waiting_sequence_joins_as_soon_as_one_leaves() {
    let mut scheduler = scheduler(2, 100, 100);
    for id in 1..=3 {
        scheduler.add(id, vec![id as u32; 2], PLAIN);
    }
    assert_eq!(step(&mut scheduler).chunks, [(1, 2), (2, 2)]);
    scheduler.remove(1);
    assert_eq!(step(&mut scheduler).chunks, [(2, 1), (3, 2)]);
}

#[test]
fn a_repeated_prompt_reuses_its_full_blocks_but_never_its_last_token() {
    let mut scheduler = scheduler(4, 100, 100);
    scheduler.add(1, (0..12).collect(), PLAIN);
    step(&mut scheduler);
    scheduler.remove(1);
    scheduler.add(2, (0..12).collect(), PLAIN);
    scheduler.add(3, (0..13).collect(), PLAIN);
    scheduler.add(4, (4..12).collect(), PLAIN);
    assert_eq!(step(&mut scheduler).admitted, [(2, 8), (3, 12), (4, 0)]);
}

#[test]
fn a_full_cache_preempts_the_newest_which_then_goes_first() {
    let mut scheduler = scheduler(4, 100, 3);
    scheduler.add(1, vec![1; 4], PLAIN);
    scheduler.add(2, vec![2; 8], PLAIN);
    scheduler.add(3, vec![3; 2], PLAIN);
    assert_eq!(step(&mut scheduler).chunks, [(1, 4), (2, 8)]);
    let full = step(&mut scheduler);
    assert_eq!((full.chunks, full.preempted), (vec![(1, 1)], vec![2]));
    scheduler.remove(1);
    assert_eq!(step(&mut scheduler).admitted, [(2, 4)]);
}

#[test]
fn an_urgent_sequence_goes_first_and_is_preempted_last() {
    let mut scheduler = scheduler(2, 100, 2);
    scheduler.add(1, vec![1; 4], PLAIN);
    scheduler.add(2, vec![2; 4], PLAIN);
    scheduler.add(3, vec![3; 4], SequenceOptions { lora: None, priority: -1, ..PLAIN });
    assert_eq!(step(&mut scheduler).chunks, [(3, 4), (1, 4)]);
    assert_eq!(step(&mut scheduler).preempted, [1]);
}

#[test]
fn a_prompt_that_is_ahead_of_a_stream_leaves_it_its_token() {
    let mut scheduler = scheduler(4, 8, 100);
    scheduler.add(1, vec![1; 3], PLAIN);
    step(&mut scheduler);
    scheduler.add(2, vec![2; 30], SequenceOptions { lora: None, priority: -1, ..PLAIN });
    assert_eq!(step(&mut scheduler).chunks, [(1, 1), (2, 7)]);
    assert_eq!(step(&mut scheduler).chunks, [(2, 7), (1, 1)]);
    assert_eq!(scheduler.schedule(4).chunks, [(2, 3), (1, 1)]);
}

#[test]
fn only_the_same_salt_shares_a_prefix_and_a_scored_prompt_shares_none() {
    let mut scheduler = scheduler(9, 100, 100);
    let salted = |salt: &[u8]| SequenceOptions { cache_salt: Some(blake3::hash(salt)), ..PLAIN };
    scheduler.add(1, vec![1; 5], salted(b"a"));
    step(&mut scheduler);
    for (id, options) in
        (2..).zip([salted(b"a"), salted(b"b"), PLAIN, SequenceOptions { scores_prompt: true, ..salted(b"a") }])
    {
        scheduler.add(id, vec![1; 5], options);
    }
    assert_eq!(step(&mut scheduler).admitted, [(2, 4), (3, 0), (4, 0), (5, 0)]);
}

#[test]
fn scored_prompts_share_a_smaller_budget_and_hold_up_nobody_else() {
    let mut scheduler = scheduler(9, 500, 100);
    for id in 1..=2 {
        scheduler.add(id, vec![1; 70], SequenceOptions { scores_prompt: true, ..PLAIN });
    }
    scheduler.add(3, vec![3; 99], PLAIN);
    assert_eq!(step(&mut scheduler).chunks, [(1, 64), (3, 99)]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 6), (2, 58), (3, 1)]);
}

/// Schedules a step that takes each sequence's whole prompt, and leaves their tokens being picked.
fn start_picking(scheduler: &mut Scheduler) {
    for (pick_index, (id, num_tokens)) in scheduler.schedule(usize::MAX).chunks.into_iter().enumerate() {
        scheduler.advance(id, num_tokens, Some(pick_index));
    }
}

#[test]
fn a_token_that_is_being_picked_is_scheduled_unless_it_is_the_last() {
    let mut scheduler = scheduler(4, 100, 100);
    scheduler.add(1, vec![1; 4], SequenceOptions { max_tokens: 1, ..PLAIN });
    scheduler.add(2, vec![2; 4], SequenceOptions { max_tokens: 2, ..PLAIN });
    start_picking(&mut scheduler);
    assert_eq!(scheduler.schedule(usize::MAX).chunks, [(2, 1)]);
    let pending = scheduler.pending(2);
    assert_eq!(
        (pending.pick_index, pending.first_position, pending.cache.slots().tables[0].pages.len()),
        (Some(1), 4, 2)
    );
}

#[test]
fn nobody_is_preempted_for_a_sequence_that_may_be_about_to_end() {
    let mut scheduler = scheduler(4, 100, 2);
    for id in 1..=2 {
        scheduler.add(id, vec![id as u32; 4], PLAIN);
    }
    start_picking(&mut scheduler);
    let ahead = scheduler.schedule(usize::MAX);
    assert!(ahead.chunks.is_empty() && ahead.preempted.is_empty());
    scheduler.remove(1);
    scheduler.commit(2, 9);
    assert_eq!(scheduler.schedule(usize::MAX).chunks, [(2, 1)]);
}

#[test]
fn a_sequence_waits_for_a_state_even_where_blocks_are_free() {
    let mut scheduler = shaped(&CacheShape { num_states: 2, ..CacheShape::full_attention() }, 9, 100, 100);
    for id in 1..=3 {
        scheduler.add(id, vec![id as u32; 2], PLAIN);
    }
    assert_eq!(step(&mut scheduler).chunks, [(1, 2), (2, 2)]);
    assert_eq!(scheduler.kv_cache_usage(), 1.0);
    scheduler.remove(1);
    assert_eq!(step(&mut scheduler).admitted, [(3, 0)]);
}

#[test]
fn a_preempted_sequence_goes_on_from_its_latest_snapshot() {
    let mut scheduler = shaped(&CacheShape { num_states: 6, ..CacheShape::full_attention() }, 9, 100, 7);
    scheduler.add(1, vec![1; 2], PLAIN);
    scheduler.add(2, vec![2; 7], PLAIN);
    while step(&mut scheduler).preempted.is_empty() {}
    scheduler.remove(1);
    assert_eq!(step(&mut scheduler).admitted, [(2, 16)]);
}

#[test]
fn a_long_sequence_keeps_only_its_window_and_is_still_a_hit() {
    let shape = CacheShape { groups: vec![CacheGroup { window: Some(8), pages_per_block: 1 }], num_states: 0 };
    let mut scheduler = shaped(&shape, 9, 4, 4);
    scheduler.add(1, (0..100).collect(), PLAIN);
    for _ in 0..25 {
        assert_eq!(step(&mut scheduler).chunks, [(1, 4)]);
    }
    assert_eq!(scheduler.kv_cache_usage(), 0.5);
    scheduler.remove(1);
    scheduler.add(2, (0..103).collect(), PLAIN);
    assert_eq!(step(&mut scheduler).admitted, [(2, 100)]);
}

#[test]
fn the_snapshots_of_running_replies_do_not_evict_that_of_a_finished_prompt() {
    let mut scheduler = shaped(&CacheShape { num_states: 8, ..CacheShape::full_attention() }, 6, 100, 200);
    scheduler.add(1, vec![1; 20], PLAIN);
    while scheduler.pending(1).tokens != [9] {
        step(&mut scheduler);
    }
    scheduler.remove(1);
    for id in 2..=6 {
        scheduler.add(id, vec![id as u32; 2], PLAIN);
    }
    for _ in 0..40 {
        step(&mut scheduler);
    }
    scheduler.add(7, [vec![1; 16], vec![7; 9]].concat(), PLAIN);
    assert_eq!(step(&mut scheduler).admitted, [(7, 12)]);
}

fn add_with_loras(scheduler: &mut Scheduler, sequences: &[(SequenceId, Option<LoraId>)]) {
    for &(id, lora) in sequences {
        scheduler.add(id, vec![1], SequenceOptions { lora, ..PLAIN });
    }
}

fn running_after_a_step(scheduler: &mut Scheduler) -> Vec<SequenceId> {
    let mut running = Vec::from_iter(step(scheduler).chunks.into_iter().map(|(id, _)| id));
    running.sort_unstable();
    running
}

#[test]
fn adapters_beyond_the_slots_take_turns_each_with_all_that_waited_and_the_base_never_waits() {
    let (mut scheduler, [a, b]) = (scheduler(8, 100, 100).with_lora_slots(1), [Some(7), Some(8)]);
    add_with_loras(&mut scheduler, &[(1, a), (2, b), (3, a), (4, b), (5, None)]);
    assert_eq!(running_after_a_step(&mut scheduler), [1, 3, 5]);
    // If this one joined, a steady stream for A would keep B waiting for ever.
    add_with_loras(&mut scheduler, &[(6, a), (7, None)]);
    scheduler.remove(1);
    assert_eq!(running_after_a_step(&mut scheduler), [3, 5, 7]);
    scheduler.remove(3);
    assert_eq!(running_after_a_step(&mut scheduler), [2, 4, 5, 7]);
    scheduler.remove(2);
    scheduler.remove(4);
    assert_eq!(running_after_a_step(&mut scheduler), [5, 6, 7]);
}

#[test]
fn a_waiting_adapter_closes_one_slot_and_takes_the_one_that_was_used_least_lately() {
    let (mut scheduler, [a, b, c]) = (scheduler(8, 100, 100).with_lora_slots(2), [7, 8, 9].map(Some));
    add_with_loras(&mut scheduler, &[(1, a), (2, b)]);
    assert_eq!(step(&mut scheduler).lora_writes, [(0, 1), (1, 2)]);
    add_with_loras(&mut scheduler, &[(3, c), (4, c), (5, a), (6, b)]);
    assert_eq!(running_after_a_step(&mut scheduler), [1, 2, 6]);

    for id in [2, 6, 3, 4, 5, 1] {
        scheduler.remove(id);
    }
    add_with_loras(&mut scheduler, &[(7, c), (8, a)]);
    assert_eq!(step(&mut scheduler).lora_writes, [(1, 7)]);
}
