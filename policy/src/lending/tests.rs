use inflight_crds::PoolAutoscaling;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::*;
use crate::{Observations, Progress, Sample, Settings};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Its requests fill `demand` engines, and it wants them all.
fn busy(demand: u32) -> Claim {
    Claim { needed: demand, wanted: demand, demand: demand.into(), may_load: true, ..Claim::default() }
}

fn idle(wanted: u32) -> Claim {
    Claim { wanted, may_load: true, ..Claim::default() }
}

fn held_by(holder: ClaimIndex) -> PoolEngine {
    PoolEngine { holder: Some(holder), ..spare_with(holder) }
}

fn spare_with(model: ClaimIndex) -> PoolEngine {
    PoolEngine { model: Some(model), load_time: Some(seconds(2)), ..PoolEngine::default() }
}

fn counts(claims: &[Claim], holders: &[Option<ClaimIndex>]) -> Vec<usize> {
    (0..claims.len()).map(|claim| holders.iter().filter(|&&holder| holder == Some(claim)).count()).collect()
}

fn split(claims: &[Claim], num_engines: usize) -> Vec<usize> {
    counts(claims, &lend(claims, &vec![PoolEngine::default(); num_engines], seconds(0)))
}

/// Lends once a second, with loads of 2 s. Returns the holders of each second.
fn run(
    num_engines: usize,
    num_seconds: u64,
    mut claims_at: impl FnMut(u64) -> Vec<Claim>,
) -> Vec<Vec<Option<ClaimIndex>>> {
    let mut engines = vec![PoolEngine::default(); num_engines];
    let mut unserved_since = [None; 16];
    let mut history = Vec::new();
    for second in 0..num_seconds {
        let now = seconds(second);
        let mut claims = claims_at(second);
        for (index, claim) in claims.iter_mut().enumerate() {
            let is_unserved = claim.needed > 0 && engines.iter().all(|engine| engine.holder != Some(index));
            unserved_since[index] = if is_unserved { unserved_since[index].or(Some(now)) } else { None };
            claim.unserved_since = unserved_since[index];
        }
        let holders = lend(&claims, &engines, now);
        for (engine, &holder) in engines.iter_mut().zip(&holders) {
            if holder.is_some() && holder != engine.model {
                *engine = PoolEngine { holder, model: holder, since: now + seconds(2), ..PoolEngine::default() };
            }
            engine.holder = holder;
            if engine.model.is_some() && engine.since <= now {
                engine.load_time = Some(seconds(2));
            }
        }
        history.push(holders);
    }
    history
}

fn num_moves(history: &[Vec<Option<ClaimIndex>>]) -> usize {
    history.windows(2).map(|pair| pair[0].iter().zip(&pair[1]).filter(|(before, after)| before != after).count()).sum()
}

#[test]
fn minimums_come_first_then_priority_then_a_split_by_demand() {
    let guaranteed = Claim { minimum: 2, priority: -5, ..busy(2) };
    let urgent = Claim { priority: 10, ..busy(2) };
    let claims = [busy(12), busy(4), urgent, guaranteed];
    assert_eq!(split(&claims, 3), [0, 0, 1, 2]);
    assert_eq!(split(&claims, 6), [1, 1, 2, 2]);
    assert_eq!(split(&claims, 12), [6, 2, 2, 2]);
}

#[test]
fn minimums_that_do_not_fit_are_met_evenly() {
    assert_eq!(split(&[Claim { minimum: 4, ..busy(40) }, Claim { minimum: 4, ..busy(4) }], 4), [2, 2]);
}

#[test]
fn a_spare_engine_goes_first_then_one_held_in_case_and_a_busy_one_last() {
    let engines = [held_by(0), held_by(1), PoolEngine::default()];
    let lent = |demand| lend(&[busy(1), idle(1), Claim { priority: 1, ..busy(demand) }], &engines, seconds(0));
    assert_eq!(lent(1), [Some(0), Some(1), Some(2)]);
    assert_eq!(lent(2), [Some(0), Some(2), Some(2)]);
    assert_eq!(lent(3), [Some(2), Some(2), Some(2)]);
}

#[test]
fn requests_take_what_a_higher_priority_holds_in_case_but_not_its_minimum() {
    let important = Claim { priority: 10, minimum: 1, needed: 1, ..idle(2) };
    let claims = [important, busy(2)];
    assert_eq!(counts(&claims, &lend(&claims, &[held_by(0), held_by(0)], seconds(600))), [1, 1]);
}

#[test]
fn a_wish_in_case_takes_only_a_spare_engine() {
    let claims = [idle(1), Claim { priority: 10, ..idle(2) }];
    assert_eq!(lend(&claims, &[held_by(0), PoolEngine::default()], seconds(600)), [Some(0), Some(1)]);
}

#[test]
fn the_resource_that_has_been_idle_longest_loses_its_engine() {
    let claims = [Claim { active_at: seconds(9), ..idle(1) }, Claim { active_at: seconds(3), ..idle(1) }, busy(1)];
    assert_eq!(lend(&claims, &[held_by(0), held_by(1)], seconds(10)), [Some(0), Some(2)]);
}

#[test]
fn a_resource_gets_back_the_engine_that_has_its_model_and_others_take_an_empty_one() {
    let engines = [spare_with(1), PoolEngine::default(), spare_with(0)];
    assert_eq!(lend(&[busy(1), idle(0), busy(1)], &engines, seconds(0)), [None, Some(2), Some(0)]);
}

#[test]
fn a_resource_that_shrinks_gives_back_an_outdated_engine_and_then_its_least_busy() {
    let with_requests = |requests| PoolEngine { requests, ..held_by(0) };
    let engines = [with_requests(1), PoolEngine { model: None, ..with_requests(9) }, with_requests(5)];
    assert_eq!(lend(&[busy(2)], &engines, seconds(0)), [Some(0), None, Some(0)]);
    assert_eq!(lend(&[busy(1)], &engines, seconds(0)), [None, None, Some(0)]);
}

#[test]
fn a_model_that_failed_to_load_gets_no_further_engine() {
    let claims = [Claim { may_load: false, ..busy(2) }];
    assert_eq!(lend(&claims, &[held_by(0), PoolEngine::default()], seconds(0)), [Some(0), None]);
}

#[test]
fn two_busy_models_whose_loads_waver_trade_no_engine() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let wavering = |_| [(); 2].map(|()| Claim { demand: random.random_range(9.0..11.0), ..busy(10) }).to_vec();
    assert_eq!(num_moves(&run(5, 600, wavering)), 0);
}

#[test]
fn a_difference_moves_an_engine_only_if_chance_does_not_explain_it() {
    let split_after_turn = |requests: [f64; 2]| {
        let claims = requests.map(|count| Claim { demand: count / 4.0, demand_noise: count.sqrt() / 4.0, ..busy(4) });
        counts(&claims, &lend(&claims, &[0, 0, 0, 1, 1, 1].map(held_by), seconds(600)))
    };
    assert_eq!(split_after_turn([32.0, 16.0]), [3, 3]);
    assert_eq!(split_after_turn([640.0, 320.0]), [4, 2]);
}

#[test]
fn engines_follow_the_demand_after_their_turn() {
    let history = run(4, 30, |second| if second < 5 { vec![busy(12), busy(4)] } else { vec![busy(4), busy(12)] });
    let claims = [busy(0); 2];
    // A load of 2 s, and then a turn of 10 s.
    assert_eq!(counts(&claims, &history[11]), [3, 1]);
    assert_eq!(counts(&claims, &history[12]), [1, 3]);
    assert_eq!(num_moves(&history), 2);
}

#[test]
fn more_busy_models_than_engines_take_turns_whatever_their_demand() {
    let history = run(2, 600, |_| vec![busy(100), busy(50), busy(1), busy(1), busy(1)]);
    for model in 0..5 {
        let waits = history.split(|holders| holders.contains(&Some(model))).map(<[_]>::len);
        assert!(waits.max() <= Some(25), "model {model}");
    }
    assert!(num_moves(&history) <= 2 * 600 / 12);
}

#[test]
fn no_engine_is_spare_while_one_is_wanted_and_a_second_call_changes_nothing() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    for _ in 0..5000 {
        let mut claims = Vec::new();
        for _ in 0..random.random_range(1..6) {
            let mut counts = [0; 3].map(|_| random.random_range(0..4));
            counts.sort_unstable();
            let [minimum, needed, wanted] = counts;
            claims.push(Claim { priority: random.random_range(0..2), minimum, wanted, ..busy(needed) });
        }
        let any_engine = |_| match random.random_range(0..=claims.len()) {
            0 => PoolEngine::default(),
            holder => held_by(holder - 1),
        };
        let mut engines = Vec::from_iter((0..6).map(any_engine));
        let holders = lend(&claims, &engines, seconds(0));

        let held = counts(&claims, &holders);
        assert!(claims.iter().zip(&held).all(|(claim, &count)| count <= claim.wanted as usize));
        assert_eq!(held.iter().sum::<usize>(), claims.iter().map(|claim| claim.wanted as usize).sum::<usize>().min(6));
        if claims.iter().map(|claim| claim.needed).sum::<u32>() <= 6 {
            assert!(claims.iter().zip(&held).all(|(claim, &count)| count >= claim.needed as usize), "{claims:?}");
        }
        for (engine, &holder) in engines.iter_mut().zip(&holders) {
            engine.holder = holder;
            engine.model = holder.or(engine.model);
        }
        assert_eq!(lend(&claims, &engines, seconds(0)), holders, "{claims:?}");
    }
}

#[test]
fn a_need_outlasts_a_pause_that_is_shorter_than_the_load_time() {
    let settings =
        Settings { min_replicas: 0, max_replicas: 9, target: 8.0, scale_down_delay: None, goals: Default::default() };
    let (mut tracker, mut observations) = (DemandTracker::default(), Observations::default());
    let mut needed_at = |second, requests| {
        let sample = Sample { requests, reporting_pods: 3, pod_start: Some(seconds(5)), ..Sample::default() };
        observations.record(&settings, sample, &Progress::default(), seconds(second));
        tracker.autoscaled(&settings, &observations, 3, seconds(second)).needed
    };
    assert_eq!([needed_at(100, 16), needed_at(101, 0), needed_at(105, 0), needed_at(106, 0)], [2, 2, 2, 0]);
}

#[test]
fn a_pool_grows_at_once_to_keep_its_spare_engines_and_shrinks_after_its_delay() {
    let spec = PoolAutoscaling { min_replicas: 1, max_replicas: 6, spare: 2, scale_down_delay_seconds: 60 };
    let mut sizer = PoolSizer::default();
    let mut size = |second, current, wanted| {
        sizer.decide(&spec, current, &[idle(wanted), busy(1)], seconds(second)).map(|decision| decision.replicas)
    };
    assert_eq!(size(100, 5, 0), None);
    assert_eq!(size(160, 5, 0), Some(3));
    assert_eq!(size(161, 3, 2), Some(5));
    assert_eq!(size(162, 5, 9), Some(6));
    assert_eq!([size(163, 6, 0), size(222, 6, 0), size(223, 6, 0)], [None, None, Some(3)]);
}
