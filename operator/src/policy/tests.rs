use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

/// A resource with 1 to 8 replicas, a target of 8 and a delay of 60 s, which follows every decision.
struct Fleet {
    spec: Autoscaling,
    replicas: i32,
    observations: Observations,
    explanation: String,
}

impl Fleet {
    fn of(replicas: i32) -> Self {
        let spec =
            Autoscaling { min_replicas: 1, max_replicas: 8, target_requests: 8, scale_down_delay_seconds: Some(60) };
        Self { spec, replicas, observations: Observations::default(), explanation: String::new() }
    }

    fn at(&mut self, seconds: u64, sample: Sample) -> i32 {
        let now = Duration::from_secs(seconds);
        self.observations.record(sample, scale_down_delay(&self.spec), now);
        if let Some(decision) = decide(&self.spec, self.replicas, &self.observations, now) {
            (self.replicas, self.explanation) = (decision.replicas, decision.explanation);
        }
        self.replicas
    }
}

fn total(requests: u64) -> Sample {
    Sample { requests, reporting_pods: 1, ..Sample::default() }
}

#[test]
fn a_step_in_load_gets_the_full_count_at_once() {
    let mut fleet = Fleet::of(1);
    assert_eq!(fleet.at(0, total(8)), 1);
    assert_eq!(fleet.at(1, total(25)), 4);
    assert_eq!(fleet.explanation, "ceil(25 requests / 8 per replica) = 4");
}

#[test]
fn growth_stops_at_the_maximum_and_says_so() {
    let mut fleet = Fleet::of(1);
    assert_eq!(fleet.at(0, total(100)), 8);
    assert_eq!(fleet.explanation, "ceil(100 requests / 8 per replica) = 13, and maxReplicas is 8");
    assert_eq!(Fleet::of(1).at(0, total(u64::MAX)), 8);
}

#[test]
fn the_delay_runs_from_the_moment_the_load_fell() {
    let mut fleet = Fleet::of(1);
    fleet.at(0, total(32));
    fleet.at(100, total(9));
    fleet.at(130, total(0));
    assert_eq!(fleet.at(159, total(0)), 4);
    assert_eq!(fleet.at(160, total(0)), 2);
    assert_eq!(fleet.explanation, "peak of the last 60 s: ceil(9 requests / 8 per replica) = 2");
    assert_eq!(fleet.at(189, total(0)), 2);
    assert_eq!(fleet.at(190, total(0)), 1);
}

#[test]
fn an_absent_delay_is_five_minutes() {
    let mut fleet = Fleet::of(3);
    fleet.spec.scale_down_delay_seconds = None;
    assert_eq!([0, 299, 300].map(|seconds| fleet.at(seconds, total(0))), [3, 3, 1]);
}

#[test]
fn starting_pods_count_toward_the_wanted_replicas() {
    let mut fleet = Fleet::of(2);
    let two_ready = Sample { requests: 32, reporting_pods: 2, ..Sample::default() };
    assert_eq!([0, 1, 60, 600].map(|seconds| fleet.at(seconds, two_ready)), [4; 4]);
}

#[test]
fn a_restart_in_a_lull_waits_a_full_window_to_shrink_and_grows_at_once() {
    let mut fleet = Fleet::of(7);
    assert_eq!([1000, 1059, 1060].map(|seconds| fleet.at(seconds, total(0))), [7, 7, 1]);
    assert_eq!(Fleet::of(7).at(1000, total(64)), 8);
}

#[test]
fn unknown_load_holds_the_count() {
    let none_ready = Sample::default();
    let all_silent = Sample { silent_pods: 3, ..Sample::default() };
    let one_silent = Sample { silent_pods: 1, ..total(0) };
    let one_pending = Sample { pending_pods: 1, ..total(0) };
    for sample in [none_ready, all_silent, one_silent, one_pending] {
        let mut fleet = Fleet::of(3);
        assert_eq!([0, 60, 600].map(|seconds| fleet.at(seconds, sample)), [3; 3], "{sample:?}");
    }
}

#[test]
fn the_window_starts_again_when_a_silent_pod_returns() {
    let mut fleet = Fleet::of(3);
    fleet.at(0, total(0));
    fleet.at(30, Sample { silent_pods: 1, ..total(0) });
    assert_eq!([50, 109, 110].map(|seconds| fleet.at(seconds, total(0))), [3, 3, 1]);
}

#[test]
fn one_silent_pod_does_not_stop_growth_when_the_rest_are_overloaded() {
    let mut fleet = Fleet::of(3);
    assert_eq!(fleet.at(0, Sample { requests: 24, reporting_pods: 2, silent_pods: 1, ..Sample::default() }), 4);
    assert_eq!(fleet.explanation, "ceil(24 requests / 8 per replica) = 3, plus 1 of unknown load");
}

#[test]
fn new_bounds_apply_at_once_even_with_no_readings() {
    let mut fleet = Fleet::of(6);
    fleet.spec.max_replicas = 4;
    assert_eq!(fleet.at(0, Sample::default()), 4);
    (fleet.spec.min_replicas, fleet.spec.max_replicas) = (5, 8);
    assert_eq!(fleet.at(1, Sample::default()), 5);
}

#[test]
fn a_longer_delay_does_not_trust_time_that_was_forgotten() {
    let mut fleet = Fleet::of(4);
    fleet.spec.min_replicas = 4;
    fleet.at(0, total(32));
    fleet.at(400, total(0));
    fleet.at(500, total(0));
    (fleet.spec.min_replicas, fleet.spec.scale_down_delay_seconds) = (1, Some(300));
    assert_eq!(fleet.at(501, total(0)), 4);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_count_is_what_the_busiest_second_of_the_window_needs(totals in vec(0..80u64, 1..200), delay in 0..20usize) {
        let mut fleet = Fleet::of(1);
        fleet.spec.scale_down_delay_seconds = Some(delay as i32);
        for (second, &requests) in totals.iter().enumerate() {
            let busiest = totals[second.saturating_sub(delay)..=second].iter().max().unwrap();
            let needed = (1..8).find(|replicas| replicas * 8 >= *busiest).unwrap_or(8);
            prop_assert_eq!(fleet.at(second as u64, total(requests)) as u64, needed);
        }
    }
}

#[test]
fn requests_too_short_to_be_sampled_keep_the_last_pod() {
    let mut fleet = Fleet::of(1);
    fleet.spec.min_replicas = 0;
    fleet.at(0, total(0));
    fleet.at(50, Sample { active: true, ..total(0) });
    fleet.at(51, total(0));
    assert_eq!(fleet.at(110, total(0)), 1);
    assert_eq!(fleet.at(111, total(0)), 0);
    assert_eq!(fleet.at(200, Sample { requests: 9, ..Sample::default() }), 2);
}

#[test]
fn a_silent_gateway_stops_shrinking_and_asks_for_no_pod() {
    let mut fleet = Fleet::of(3);
    for seconds in [0, 100, 200] {
        assert_eq!(fleet.at(seconds, Sample { silent_gateways: 2, ..total(17) }), 3);
        assert_eq!(fleet.at(seconds + 1, Sample { silent_gateways: 2, ..total(0) }), 3);
    }
}
