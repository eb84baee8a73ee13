use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const BLOCK: usize = 4;

fn scheduler(max_num_seqs: usize, budget: usize, num_blocks: usize) -> Scheduler {
    Scheduler::new(max_num_seqs, budget, KvBlocks::new(num_blocks, BLOCK, true))
}

/// Schedules a step and answers each sequence that catches up with token 9.
fn step(scheduler: &mut Scheduler) -> Step {
    let step = scheduler.schedule();
    for &(id, num_tokens) in &step.chunks {
        let caught_up = num_tokens == scheduler.pending(id).tokens.len();
        scheduler.advance(id, num_tokens, caught_up.then_some(9));
    }
    step
}

#[test]
fn a_long_prompt_is_chunked_beside_a_decoding_sequence() {
    let mut scheduler = scheduler(4, 8, 100);
    scheduler.add(1, vec![1; 3]);
    scheduler.add(2, vec![2; 20]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 3), (2, 5)]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 1), (2, 7)]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 1), (2, 7)]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 1), (2, 1)]);
}

#[test]
fn a_waiting_sequence_joins_as_soon_as_one_leaves() {
    let mut scheduler = scheduler(2, 100, 100);
    (1..=3).for_each(|id| scheduler.add(id, vec![id as u32; 2]));
    assert_eq!(step(&mut scheduler).chunks, [(1, 2), (2, 2)]);
    scheduler.remove(1);
    assert_eq!(step(&mut scheduler).chunks, [(2, 1), (3, 2)]);
}

#[test]
fn a_repeated_prompt_reuses_its_full_blocks_but_never_its_last_token() {
    let mut scheduler = scheduler(4, 100, 100);
    scheduler.add(1, (0..12).collect());
    step(&mut scheduler);
    scheduler.remove(1);
    scheduler.add(2, (0..12).collect());
    scheduler.add(3, (0..13).collect());
    scheduler.add(4, (4..12).collect());
    assert_eq!(step(&mut scheduler).admitted, [(2, 8), (3, 12), (4, 0)]);
}

#[test]
fn a_full_cache_preempts_the_newest_which_then_goes_first() {
    let mut scheduler = scheduler(4, 100, 3);
    scheduler.add(1, vec![1; 4]);
    scheduler.add(2, vec![2; 8]);
    scheduler.add(3, vec![3; 2]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 4), (2, 8)]);
    let full = step(&mut scheduler);
    assert_eq!((full.chunks, full.preempted), (vec![(1, 1)], vec![2]));
    scheduler.remove(1);
    assert_eq!(step(&mut scheduler).admitted, [(2, 4)]);
}

#[derive(Clone, Debug)]
struct Job {
    prompt: Vec<u32>,
    max_tokens: usize,
    arrives_at: usize,
    cancelled_after: Option<usize>,
}

fn jobs() -> impl Strategy<Value = Vec<Job>> {
    // Two token values make shared prefixes common.
    let job = (prop::collection::vec(0..2u32, 1..20), 1..12usize, 0..30usize, prop::option::weighted(0.2, 0..9usize));
    let job = job.prop_map(|(prompt, max_tokens, arrives_at, cancelled_after)| Job {
        prompt,
        max_tokens,
        arrives_at,
        cancelled_after,
    });
    prop::collection::vec(job, 1..25)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_sequence_reads_its_own_history_and_finishes_and_no_block_is_lost(
        jobs in jobs(), max_num_seqs in 1..8usize, budget in 1..24usize, num_blocks in 8..20usize,
    ) {
        let mut scheduler = scheduler(max_num_seqs, budget, num_blocks);
        // Like real keys and values, a slot depends on every token up to its own.
        let mut slots = vec![Vec::new(); num_blocks * BLOCK];
        let mut open: HashMap<SequenceId, Vec<u32>> = HashMap::new();
        for now in (0..).take_while(|&now| now < 2000) {
            for (id, job) in (0..).zip(&jobs) {
                if job.arrives_at == now {
                    scheduler.add(id, job.prompt.clone());
                    open.insert(id, job.prompt.clone());
                }
                let done = open.get(&id).is_some_and(|tokens| tokens.len() == job.prompt.len() + job.max_tokens);
                if done || job.cancelled_after.is_some_and(|after| job.arrives_at + after == now) {
                    scheduler.remove(id);
                    open.remove(&id);
                }
            }
            if open.is_empty() && now > 30 {
                break;
            }
            let step = scheduler.schedule();
            prop_assert_eq!(step.chunks.is_empty(), open.is_empty());
            prop_assert!(step.chunks.len() <= max_num_seqs);
            prop_assert!(step.chunks.iter().map(|chunk| chunk.1).sum::<usize>() <= budget);
            for (id, num_tokens) in step.chunks {
                let (pending, tokens) = (scheduler.pending(id), open.get_mut(&id).unwrap());
                for position in 0..pending.first_position + num_tokens {
                    let slot = &mut slots[pending.blocks[position / BLOCK] as usize * BLOCK + position % BLOCK];
                    if position >= pending.first_position {
                        *slot = tokens[..=position].to_vec();
                    }
                    prop_assert_eq!(&slot[..], &tokens[..=position]);
                }
                let new_token = (num_tokens == pending.tokens.len()).then_some(now as u32 % 2);
                tokens.extend(new_token);
                scheduler.advance(id, num_tokens, new_token);
            }
        }
        prop_assert!(open.is_empty(), "starved: {open:?}");
        prop_assert_eq!(scheduler.kv_cache_usage(), 0.0);
    }
}
