use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const BLOCK: usize = 4;
const PLAIN: SequenceOptions = SequenceOptions { priority: 0, cache_salt: None, scores_prompt: false };

fn scheduler(max_num_seqs: usize, budget: usize, num_blocks: usize) -> Scheduler {
    Scheduler::new(max_num_seqs, budget, KvBlocks::new(num_blocks, BLOCK, true))
}

/// Schedules a step and answers each sequence that catches up with token 9.
fn step(scheduler: &mut Scheduler) -> Step {
    let step = scheduler.schedule(usize::MAX);
    for &(id, num_tokens) in &step.chunks {
        let caught_up = num_tokens == scheduler.pending(id).tokens.len();
        scheduler.advance(id, num_tokens, caught_up.then_some(9));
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
    (1..=3).for_each(|id| scheduler.add(id, vec![id as u32; 2], PLAIN));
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
    scheduler.add(3, vec![3; 4], SequenceOptions { priority: -1, ..PLAIN });
    assert_eq!(step(&mut scheduler).chunks, [(3, 4), (1, 4)]);
    assert_eq!(step(&mut scheduler).preempted, [1]);
}

#[test]
fn a_prompt_that_is_ahead_of_a_stream_leaves_it_its_token() {
    let mut scheduler = scheduler(4, 8, 100);
    scheduler.add(1, vec![1; 3], PLAIN);
    step(&mut scheduler);
    scheduler.add(2, vec![2; 30], SequenceOptions { priority: -1, ..PLAIN });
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
    (1..=2).for_each(|id| scheduler.add(id, vec![1; 70], SequenceOptions { scores_prompt: true, ..PLAIN }));
    scheduler.add(3, vec![3; 99], PLAIN);
    assert_eq!(step(&mut scheduler).chunks, [(1, 64), (3, 99)]);
    assert_eq!(step(&mut scheduler).chunks, [(1, 6), (2, 58), (3, 1)]);
}

#[derive(Clone, Debug)]
struct Job {
    prompt: Vec<u32>,
    options: SequenceOptions,
    max_tokens: usize,
    arrives_at: usize,
    cancelled_after: Option<usize>,
}

fn jobs() -> impl Strategy<Value = Vec<Job>> {
    // Two token values make shared prefixes common.
    let job = (prop::collection::vec(0..2u32, 1..20), 1..12usize, 0..30usize, prop::option::weighted(0.2, 0..9usize));
    let options = (-1..2i64, prop::option::weighted(0.2, 0..2u8), prop::bool::weighted(0.2));
    let options = options.prop_map(|(priority, salt, scores_prompt)| SequenceOptions {
        priority,
        cache_salt: salt.map(|salt| blake3::hash(&[salt])),
        scores_prompt,
    });
    let job = (job, options).prop_map(|((prompt, max_tokens, arrives_at, cancelled_after), options)| Job {
        prompt,
        options,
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
                    scheduler.add(id, job.prompt.clone(), job.options);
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
            let step = scheduler.schedule(1 + now % 32);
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
