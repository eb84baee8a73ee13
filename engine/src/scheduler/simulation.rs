//! Random work for the scheduler, with a model that checks all that each row reads.

use inflight_kernels::{CacheGroup, CacheSlots};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::tests::{BLOCK, shaped};
use super::*;
use crate::kv::CacheShape;

#[derive(Clone, Debug)]
struct Job {
    prompt: Vec<u32>,
    options: SequenceOptions,
    /// It may stop before its `max_tokens`.
    stops_after: usize,
    arrives_at: usize,
    cancelled_after: Option<usize>,
}

fn jobs() -> impl Strategy<Value = Vec<Job>> {
    // Two token values make shared prefixes common.
    let job = (prop::collection::vec(0..2u32, 1..20), 1..12usize, 0..30usize, prop::option::weighted(0.2, 0..9usize));
    let options = (-1..2i64, prop::option::weighted(0.2, 0..2u8), prop::bool::weighted(0.2), 1..12usize);
    let options = (options, prop::option::weighted(0.6, 0..4u64));
    let options = options.prop_map(|((priority, salt, scores_prompt, max_tokens), lora)| SequenceOptions {
        lora,
        priority,
        cache_salt: salt.map(|salt| blake3::hash(&[salt])),
        scores_prompt,
        max_tokens,
    });
    let job = (job, options).prop_map(|((prompt, stops_after, arrives_at, cancelled_after), options)| Job {
        prompt,
        options,
        stops_after: stops_after.min(options.max_tokens),
        arrives_at,
        cancelled_after,
    });
    prop::collection::vec(job, 1..25)
}

fn shapes() -> impl Strategy<Value = CacheShape> {
    let group = (prop::option::of(1..12usize), 1..4usize);
    let groups =
        prop::collection::vec(group.prop_map(|(window, pages_per_block)| CacheGroup { window, pages_per_block }), 1..3);
    (groups, prop_oneof![Just(0), 2..12usize]).prop_map(|(groups, num_states)| CacheShape { groups, num_states })
}

/// A group, and which of a block's pages.
type Layer = (usize, usize);

/// Whose keys and values a slot has: a layer's, under an adapter, after these tokens.
type SlotContents = (Layer, Option<LoraId>, Vec<u32>);

struct Simulation<'a> {
    scheduler: Scheduler,
    jobs: &'a [Job],
    shape: CacheShape,
    /// By page and token. Like real keys and values, a slot depends on its layer, its adapter and every token up to its own.
    slots: HashMap<(u32, usize), SlotContents>,
    /// By slot.
    loras: HashMap<usize, Option<LoraId>>,
    /// The tokens that each has taken in.
    states: HashMap<u32, Vec<u32>>,
    open: HashMap<SequenceId, Vec<u32>>,
    /// The started pick's sequences and tokens.
    picks: Vec<(SequenceId, u32)>,
}

impl Simulation<'_> {
    /// Returns whether the chunk catches up.
    fn compute(&mut self, id: SequenceId, num_tokens: usize) -> bool {
        let (pending, mut tokens) = (self.scheduler.pending(id), self.open[&id].clone());
        if let Some(index) = pending.pick_index {
            assert_eq!(self.picks[index].0, id);
            tokens.push(self.picks[index].1);
        }
        let (first, end, cache) = (pending.first_position, pending.first_position + num_tokens, pending.cache.slots());
        let lora = pending.lora_slot.and_then(|slot| self.loras[&slot]);
        assert_eq!(lora, self.jobs[id as usize].options.lora);
        self.attend(&cache, lora, &tokens[..end], first);
        if let Some(state) = cache.state {
            let before = state.source.map_or(&[][..], |slot| &self.states[&slot]);
            assert_eq!(before, &tokens[..first + usize::from(state.repeats_row)]);
            assert!(!state.repeats_row || num_tokens == 1);
            self.states.insert(state.target, tokens[..end].to_vec());
        }
        end == tokens.len()
    }

    fn attend(&mut self, cache: &CacheSlots, lora: Option<LoraId>, tokens: &[u32], first_new: usize) {
        for (index, (group, table)) in self.shape.groups.iter().zip(&cache.tables).enumerate() {
            let first_seen = group.window.map_or(0, |window| (first_new + 1).saturating_sub(window));
            for position in first_seen..tokens.len() {
                let pages = &table.pages[position / BLOCK * group.pages_per_block - table.num_freed_pages..];
                for (page_index, &page) in pages[..group.pages_per_block].iter().enumerate() {
                    let expected = ((index, page_index), lora, tokens[..=position].to_vec());
                    if position >= first_new {
                        self.slots.insert((page, position % BLOCK), expected);
                    } else {
                        assert_eq!(self.slots[&(page, position % BLOCK)], expected);
                    }
                }
            }
        }
    }

    fn finish_pick(&mut self) {
        for (id, token) in std::mem::take(&mut self.picks) {
            let Some(tokens) = self.open.get_mut(&id) else { continue };
            tokens.push(token);
            self.scheduler.commit(id, token);
            let job = &self.jobs[id as usize];
            if tokens.len() == job.prompt.len() + job.stops_after {
                self.end(id);
            }
        }
    }

    fn end(&mut self, id: SequenceId) {
        self.scheduler.remove(id);
        self.open.remove(&id);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 600, ..Default::default() })]

    #[test]
    fn every_sequence_reads_its_own_history_and_finishes_and_no_block_is_lost(
        jobs in jobs(), max_num_seqs in 1..8usize, budget in 1..24usize, num_blocks in 8..20usize, runs_ahead: bool,
        shape in shapes(), num_lora_slots in 1..4usize,
    ) {
        let mut it = Simulation {
            scheduler: shaped(&shape, max_num_seqs, budget, num_blocks).with_lora_slots(num_lora_slots),
            loras: HashMap::new(),
            jobs: &jobs,
            shape,
            slots: HashMap::new(),
            states: HashMap::new(),
            open: HashMap::new(),
            picks: Vec::new(),
        };
        for now in 0..2000 {
            for (id, job) in (0..).zip(&jobs) {
                if job.arrives_at == now {
                    it.scheduler.add(id, job.prompt.clone(), job.options);
                    it.open.insert(id, job.prompt.clone());
                }
                if job.cancelled_after.is_some_and(|after| job.arrives_at + after == now) {
                    it.end(id);
                }
            }
            if it.open.is_empty() && now > 30 {
                break;
            }
            let step = it.scheduler.schedule(1 + now % 32);
            prop_assert!(!step.chunks.is_empty() || it.open.is_empty() || !it.picks.is_empty());
            prop_assert!(step.chunks.len() <= max_num_seqs);
            prop_assert!(step.chunks.iter().map(|chunk| chunk.1).sum::<usize>() <= budget);
            it.loras.extend(step.lora_writes.iter().map(|&(slot, id)| (slot, jobs[id as usize].options.lora)));
            let caught_up: Vec<bool> = step.chunks.iter().map(|&(id, num_tokens)| it.compute(id, num_tokens)).collect();

            it.finish_pick();
            for ((id, num_tokens), caught_up) in step.chunks.into_iter().zip(caught_up) {
                let mask_is_late = caught_up && (now + id as usize).is_multiple_of(5);
                if it.open.contains_key(&id) && mask_is_late {
                    it.scheduler.advance_all_but_last(id, num_tokens);
                } else if it.open.contains_key(&id) {
                    it.scheduler.advance(id, num_tokens, caught_up.then_some(it.picks.len()));
                    it.picks.extend(caught_up.then_some((id, now as u32 % 2)));
                }
            }
            if !runs_ahead {
                it.finish_pick();
            }
        }
        prop_assert!(it.open.is_empty(), "starved: {:?}", it.open);
        prop_assert_eq!(it.scheduler.kv_cache_usage(), 0.0);
    }
}
