mod goals;
mod short_calls;
mod traffic;

use std::time::Duration;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::*;

/// A resource with 1 to 8 replicas, a target of 8 and a delay of 60 s, which follows every decision.
struct Resource {
    settings: Settings,
    replicas: i32,
    observations: Observations,
    explanation: String,
    now: Duration,
}

impl Resource {
    fn with_replicas(replicas: i32) -> Self {
        let scale_down_delay = Some(Duration::from_secs(60));
        let settings =
            Settings { min_replicas: 1, max_replicas: 8, target: 8.0, scale_down_delay, goals: ByLatency::default() };
        Self {
            settings,
            replicas,
            observations: Observations::default(),
            explanation: String::new(),
            now: Duration::ZERO,
        }
    }

    fn at(&mut self, seconds: u64, sample: Sample) -> i32 {
        self.step(Duration::from_secs(seconds), sample, Progress::default())
    }

    /// Fills in the integral, for a total that held since the last sample.
    fn step(&mut self, now: Duration, sample: Sample, progress: Progress) -> i32 {
        let elapsed = (now - self.now).as_secs_f64();
        let request_seconds = self.observations.latest().requests as f64 * elapsed;
        self.record(now, sample, &Progress { request_seconds, ..progress })
    }

    fn record(&mut self, now: Duration, sample: Sample, progress: &Progress) -> i32 {
        self.now = now;
        self.observations.record(&self.settings, sample, progress, now);
        if let Some(decision) = decide(&self.settings, self.replicas, &self.observations, now) {
            self.replicas = decision.replicas;
            self.explanation = decision.explanation;
        }
        self.replicas
    }
}

fn total(requests: u64) -> Sample {
    Sample { requests, reporting_pods: 1, ..Sample::default() }
}

#[test]
fn a_step_in_load_gets_the_full_count_at_once() {
    let mut resource = Resource::with_replicas(1);
    assert_eq!(resource.at(0, total(8)), 1);
    assert_eq!(resource.at(1, total(25)), 4);
    assert_eq!(resource.explanation, "ceil(25 requests / 8 per replica) = 4");
}

#[test]
fn growth_stops_at_the_maximum_and_says_so() {
    let mut resource = Resource::with_replicas(1);
    assert_eq!(resource.at(0, total(100)), 8);
    assert_eq!(resource.explanation, "ceil(100 requests / 8 per replica) = 13, and maxReplicas is 8");
    assert_eq!(Resource::with_replicas(1).at(0, total(u64::MAX)), 8);
}

#[test]
fn the_delay_runs_from_the_moment_the_load_fell() {
    let mut resource = Resource::with_replicas(1);
    resource.at(0, total(32));
    resource.at(100, total(9));
    resource.at(130, total(0));
    assert_eq!(resource.at(159, total(0)), 4);
    assert_eq!(resource.at(160, total(0)), 2);
    assert_eq!(resource.explanation, "peak of the last 60 s: ceil(9 requests / 8 per replica) = 2");
    assert_eq!(resource.at(189, total(0)), 2);
    assert_eq!(resource.at(190, total(0)), 1);
}

#[test]
fn without_a_delay_it_looks_for_five_minutes_before_it_first_shrinks() {
    let mut resource = Resource::with_replicas(3);
    resource.settings.scale_down_delay = None;
    assert_eq!([0, 299, 300].map(|seconds| resource.at(seconds, total(0))), [3, 3, 1]);
}

#[test]
fn starting_pods_count_toward_the_wanted_replicas() {
    let mut resource = Resource::with_replicas(2);
    let two_ready = Sample { requests: 32, reporting_pods: 2, ..Sample::default() };
    assert_eq!([0, 1, 60, 600].map(|seconds| resource.at(seconds, two_ready)), [4; 4]);
}

#[test]
fn a_restart_without_load_waits_a_full_window_to_shrink_and_grows_at_once() {
    let mut resource = Resource::with_replicas(7);
    assert_eq!([1000, 1059, 1060].map(|seconds| resource.at(seconds, total(0))), [7, 7, 1]);
    assert_eq!(Resource::with_replicas(7).at(1000, total(64)), 8);
}

#[test]
fn unknown_load_holds_the_count() {
    let none_ready = Sample::default();
    let all_silent = Sample { silent_pods: 3, ..Sample::default() };
    let one_silent = Sample { silent_pods: 1, ..total(0) };
    let one_pending = Sample { pending_pods: 1, ..total(0) };
    for sample in [none_ready, all_silent, one_silent, one_pending] {
        let mut resource = Resource::with_replicas(3);
        assert_eq!([0, 60, 600].map(|seconds| resource.at(seconds, sample)), [3; 3], "{sample:?}");
    }
}

#[test]
fn the_window_starts_again_when_a_silent_pod_returns() {
    let mut resource = Resource::with_replicas(3);
    resource.at(0, total(0));
    resource.at(30, Sample { silent_pods: 1, ..total(0) });
    assert_eq!([50, 109, 110].map(|seconds| resource.at(seconds, total(0))), [3, 3, 1]);
}

#[test]
fn one_silent_pod_does_not_stop_growth_when_the_rest_are_overloaded() {
    let mut resource = Resource::with_replicas(3);
    assert_eq!(resource.at(0, Sample { requests: 24, reporting_pods: 2, silent_pods: 1, ..Sample::default() }), 4);
    assert_eq!(resource.explanation, "ceil(24 requests / 8 per replica) = 3, plus 1 of unknown load");
}

#[test]
fn new_bounds_apply_at_once_even_with_no_readings() {
    let mut resource = Resource::with_replicas(6);
    resource.settings.max_replicas = 4;
    assert_eq!(resource.at(0, Sample::default()), 4);
    resource.settings.min_replicas = 5;
    resource.settings.max_replicas = 8;
    assert_eq!(resource.at(1, Sample::default()), 5);
}

#[test]
fn a_longer_delay_does_not_trust_time_that_was_forgotten() {
    let mut resource = Resource::with_replicas(4);
    resource.settings.min_replicas = 4;
    resource.at(0, total(32));
    resource.at(400, total(0));
    resource.at(500, total(0));
    resource.settings.min_replicas = 1;
    resource.settings.scale_down_delay = Some(Duration::from_secs(300));
    assert_eq!(resource.at(501, total(0)), 4);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_delay_is_honoured_to_the_second(totals in vec(0..80u64, 1..200), delay in 0..20usize) {
        let mut resource = Resource::with_replicas(1);
        resource.settings.scale_down_delay = Some(Duration::from_secs(delay as u64));
        for (second, &requests) in totals.iter().enumerate() {
            let busiest = totals[second.saturating_sub(delay)..=second].iter().max().unwrap();
            let needed = (1..8).find(|replicas| replicas * 8 >= *busiest).unwrap_or(8) as i32;
            let before = resource.replicas;
            let after = resource.at(second as u64, total(requests));
            prop_assert!((before.min(needed)..=needed).contains(&after), "{before} to {after}, with {needed} needed");
        }
    }

    #[test]
    fn the_bounds_hold_whatever_the_pods_say(
        samples in vec((0..400u64, any::<[u8; 4]>(), 0..50_000u64), 1..200),
        least in 0..4,
    ) {
        let mut resource = Resource::with_replicas(4);
        let goal = Some(Duration::from_millis(40));
        let goals = ByLatency { first_token: goal, inter_token: goal };
        resource.settings = Settings { min_replicas: least, scale_down_delay: None, goals, ..resource.settings };
        for (requests, counts, milliseconds) in samples {
            let [reporting_pods, starting_pods, silent_pods, finished] = counts.map(|count| u32::from(count % 8).saturating_sub(3));
            let pod_start = Some(Duration::from_secs(requests % 3));
            let sample = Sample { requests, waiting: requests / 2, reporting_pods, starting_pods, silent_pods, pod_start, ..total(0) };
            let mut progress = Progress { finished: finished.into(), ..Progress::default() };
            progress.latencies.inter_token.add(Duration::ZERO..Duration::from_millis(requests), 30);
            let replicas = resource.step(resource.now + Duration::from_millis(milliseconds), sample, progress);
            prop_assert!((least..=8).contains(&replicas) && !resource.explanation.contains("NaN"), "{}", resource.explanation);
        }
    }
}

#[test]
fn requests_too_short_to_be_sampled_keep_the_last_pod() {
    let mut resource = Resource::with_replicas(1);
    resource.settings.min_replicas = 0;
    resource.at(0, total(0));
    resource.at(50, Sample { active: true, ..total(0) });
    resource.at(51, total(0));
    assert_eq!(resource.at(110, total(0)), 1);
    assert_eq!(resource.at(111, total(0)), 0);
    assert_eq!(resource.at(200, Sample { requests: 9, ..Sample::default() }), 2);
}

#[test]
fn a_silent_gateway_stops_shrinking_and_asks_for_no_pod() {
    let mut resource = Resource::with_replicas(3);
    for seconds in [0, 100, 200] {
        assert_eq!(resource.at(seconds, Sample { silent_gateways: 2, ..total(17) }), 3);
        assert_eq!(resource.at(seconds + 1, Sample { silent_gateways: 2, ..total(0) }), 3);
    }
}
