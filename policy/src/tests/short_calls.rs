//! Calls of milliseconds, whose samples swing far around their mean.

use super::*;

/// The count after each tick. `mean` calls are in flight, and each lasts `seconds`.
fn run(resource: &mut Resource, samples: &[u64], mean: f64, seconds: f64) -> Vec<i32> {
    let request_seconds = mean * POLL_INTERVAL.as_secs_f64();
    let progress = Progress { request_seconds, finished: request_seconds / seconds, ..Progress::default() };
    samples.iter().map(|&sample| resource.record(resource.now + POLL_INTERVAL, total(sample), &progress)).collect()
}

fn at_a_mean_of_12() -> Resource {
    let mut resource = Resource::with_replicas(1);
    assert_eq!(run(&mut resource, &[12; 9], 12.0, 0.02).last(), Some(&2));
    resource
}

#[test]
fn short_calls_are_sized_for_their_mean_and_long_ones_for_their_peak() {
    let swinging = [0, 0, 48, 0, 3, 0, 40, 5].repeat(100);
    assert_eq!(run(&mut at_a_mean_of_12(), &swinging, 12.0, 0.02), [2; 800]);
    assert_eq!(run(&mut at_a_mean_of_12(), &swinging, 12.0, 1.0).last(), Some(&6));
}

#[test]
fn a_burst_of_short_calls_counts_in_full_once_they_wait() {
    // The pods finish 600 calls a second as before, so each of 1,000 takes longer.
    let mut resource = at_a_mean_of_12();
    resource.settings.max_replicas = 200;
    assert_eq!(run(&mut resource, &[1000; 2], 1000.0, 1000.0 / 600.0), [17, 125]);
}

#[test]
fn a_burst_that_makes_no_call_wait_is_followed_within_two_seconds() {
    assert_eq!(run(&mut at_a_mean_of_12(), &[60; 8], 60.0, 0.02), [3, 3, 4, 5, 6, 6, 7, 8]);
}
