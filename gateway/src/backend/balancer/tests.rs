use std::time::Duration;

use super::*;
use crate::prefix::{Message, hash_prefixes};

/// Engine `n` listens on port `n`.
fn endpoint(port: u16) -> EngineEndpoint {
    EngineEndpoint { uid: "uid".into(), address: ([127, 0, 0, 1], port).into(), ready: true }
}

fn id(port: u16) -> EngineId {
    endpoint(port).id()
}

fn reading(requests: u32) -> Result<Load, LoadError> {
    Ok(Load { requests, capacity: Some(16), ..Load::default() })
}

fn poll(balancer: &mut Balancer, port: u16, reply: Result<Load, LoadError>) {
    balancer.begin_poll(id(port));
    balancer.end_poll(id(port), reply, Instant::now());
}

fn balancer_with_loads(loads: &[u32]) -> Balancer {
    let mut balancer = Balancer::new(None, Arc::new(Placements::new(100_000).into()));
    balancer.set_engines(&(0..loads.len() as u16).map(endpoint).collect::<Vec<_>>());
    for (port, &requests) in (0..).zip(loads) {
        poll(&mut balancer, port, reading(requests));
    }
    balancer
}

/// Returns the port of the engine that gets the call.
fn assign(balancer: &mut Balancer, request: &RoutingRequest) -> Option<u16> {
    balancer.assign(request, 0).map(|decision| decision.address.port())
}

fn without_prefix() -> RoutingRequest {
    RoutingRequest::default()
}

/// The messages alternate between the user and the assistant.
fn chat(messages: &[&str]) -> RoutingRequest {
    let roles = [r#""user""#, r#""assistant""#].into_iter().cycle();
    let messages: Vec<_> = roles.zip(messages).map(|(role, content)| Message { role, content }).collect();
    RoutingRequest { prefixes: hash_prefixes(&[], &messages), ..without_prefix() }
}

#[test]
fn requests_level_the_load_and_stop_at_the_capacity() {
    let mut balancer = balancer_with_loads(&[15, 12, 16]);
    let mut ports: Vec<_> = std::iter::from_fn(|| assign(&mut balancer, &without_prefix())).collect();
    assert_eq!(ports[..3], [1, 1, 1]);
    ports.sort();
    assert_eq!(ports, [0, 1, 1, 1, 1]);
    balancer.release(id(0));
    assert_eq!(assign(&mut balancer, &without_prefix()), Some(0));
}

#[test]
fn a_reading_never_counts_the_gateways_own_requests_again() {
    let mut balancer = balancer_with_loads(&[0]);
    assign(&mut balancer, &without_prefix());
    balancer.begin_poll(id(0));
    assign(&mut balancer, &without_prefix());
    // The engine answers with both of those and five of a direct caller. One ends before that reply arrives.
    balancer.release(id(0));
    balancer.end_poll(id(0), reading(7), Instant::now());
    assert_eq!(balancer.engines[&id(0)].load(), 6);
}

#[test]
fn a_call_released_to_other_load_counts_once_until_the_engine_stops_reporting_it() {
    let mut balancer = balancer_with_loads(&[0]);
    assign(&mut balancer, &without_prefix());
    balancer.begin_poll(id(0));
    balancer.release_to_other_load(id(0));
    assert_eq!(balancer.total_load(), 1);
    balancer.end_poll(id(0), reading(1), Instant::now());
    assert_eq!(balancer.total_load(), 1);
    poll(&mut balancer, 0, reading(0));
    assert_eq!(balancer.total_load(), 0);
}

#[test]
fn a_batch_counts_all_its_sequences_at_once_and_fewer_as_they_end() {
    let mut balancer = balancer_with_loads(&[0]);
    assign(&mut balancer, &RoutingRequest { sequences: 16, ..without_prefix() });
    assert_eq!(assign(&mut balancer, &without_prefix()), None);
    for left in [16, 1] {
        poll(&mut balancer, 0, reading(left));
        assert_eq!(balancer.total_load(), left);
    }
}

#[test]
fn a_conversation_stays_until_its_engine_is_clearly_busier() {
    let mut balancer = balancer_with_loads(&[0, 1]);
    assert_eq!(assign(&mut balancer, &chat(&["Hi"])), Some(0));
    balancer.release(id(0));
    let next_turn = chat(&["Hi", "Hello.", "And then?"]);
    for (load, port) in [(7, 0), (8, 1)] {
        poll(&mut balancer, 0, reading(load));
        assert_eq!(assign(&mut balancer, &next_turn), Some(port), "at a load of {load}");
        balancer.release(id(port));
    }
}

#[test]
fn a_long_shared_prefix_decides_the_engine_and_a_short_one_does_not() {
    for (prefix, port) in [("Be brief. ".repeat(30), 0), ("Be brief. ".into(), 1)] {
        let mut balancer = balancer_with_loads(&[0, 1]);
        assign(&mut balancer, &chat(&[&format!("{prefix}One?")]));
        poll(&mut balancer, 0, reading(3));
        assert_eq!(assign(&mut balancer, &chat(&[&format!("{prefix}Two?")])), Some(port));
    }
}

#[test]
fn the_longest_match_wins_over_a_shared_prefix() {
    let one = "Be brief. ".repeat(30) + "One?";
    let other = "Be brief. ".repeat(30) + "Two?";
    let mut balancer = balancer_with_loads(&[0, 9]);
    assign(&mut balancer, &chat(&[&one]));
    poll(&mut balancer, 0, reading(14));
    assert_eq!(assign(&mut balancer, &chat(&[&other])), Some(1));
    poll(&mut balancer, 0, reading(8));
    assert_eq!(assign(&mut balancer, &chat(&[&other, "Yes.", "Why?"])), Some(1));
}

#[test]
fn a_failed_engine_waits_for_a_later_reading_and_a_retry_waits_for_another_engine() {
    let mut balancer = balancer_with_loads(&[0, 16]);
    balancer.begin_poll(id(0));
    balancer.record_failure(id(0));
    balancer.end_poll(id(0), reading(0), Instant::now());
    assert_eq!(assign(&mut balancer, &without_prefix()), None);

    poll(&mut balancer, 0, reading(0));
    let retry = RoutingRequest { failed_engines: vec![id(0)], ..without_prefix() };
    assert_eq!(assign(&mut balancer, &retry), None);
    balancer.set_engines(&[endpoint(0)]);
    assert_eq!(assign(&mut balancer, &retry), Some(0));
}

#[test]
fn only_an_engine_that_answers_and_is_not_draining_gets_requests() {
    let draining = Ok(Load { draining: true, ..Load::default() });
    for (reply, seconds_later, usable) in [
        (draining, 0, 0),
        (Err(LoadError::Refused), 0, 0),
        (Err(LoadError::Timeout), 0, 1),
        (Err(LoadError::Timeout), 4, 0),
        (Err(LoadError::Malformed), 4, 1),
    ] {
        let mut balancer = balancer_with_loads(&[0]);
        balancer.end_poll(id(0), reply.clone(), Instant::now() + Duration::from_secs(seconds_later));
        assert_eq!(balancer.usable_engines(), usable, "{reply:?} after {seconds_later} s");
    }
}

fn for_adapter(mut request: RoutingRequest) -> RoutingRequest {
    request.set_adapter("sql".into());
    request
}

fn report(balancer: &mut Balancer, port: u16, state: &str) {
    let report = serde_json::from_value(serde_json::json!({"name": "sql", state: true})).unwrap();
    balancer.set_adapters(id(port), &[report]);
}

#[test]
fn a_call_keeps_to_the_engine_with_its_adapter_in_a_slot_until_that_is_far_ahead() {
    let mut balancer = balancer_with_loads(&[0, 2]);
    report(&mut balancer, 0, "is_served");
    report(&mut balancer, 1, "is_in_slot");
    let ports = Vec::from_iter((0..7).map(|_| assign(&mut balancer, &for_adapter(without_prefix())).unwrap()));
    assert_eq!(ports, [1, 1, 1, 1, 1, 0, 0]);
}

#[test]
fn a_burst_for_an_adapter_that_is_in_no_slot_takes_one_slot() {
    let mut balancer = balancer_with_loads(&[1, 0]);
    report(&mut balancer, 0, "is_served");
    report(&mut balancer, 1, "is_served");
    for _ in 0..4 {
        assert_eq!(assign(&mut balancer, &for_adapter(without_prefix())), Some(1));
    }
}

#[test]
fn a_call_waits_for_an_engine_that_serves_its_adapter_or_is_loading_it_and_otherwise_goes_to_one_that_can_say_why() {
    let (mut balancer, request) = (balancer_with_loads(&[0, 1, 2, 16]), for_adapter(without_prefix()));
    assert_eq!(assign(&mut balancer, &request), Some(0));
    report(&mut balancer, 1, "has_failed");
    assert_eq!(assign(&mut balancer, &request), Some(1));
    report(&mut balancer, 2, "is_loading");
    assert_eq!(assign(&mut balancer, &request), None);
    report(&mut balancer, 3, "is_served");
    assert_eq!(assign(&mut balancer, &request), None);
    assert!(balancer.avoids_an_engine(&request) && !balancer.avoids_an_engine(&without_prefix()));
    assert_eq!(assign(&mut balancer, &without_prefix()), Some(0));
}

#[test]
fn the_bases_conversation_does_not_draw_an_adapters() {
    let mut balancer = balancer_with_loads(&[0, 1]);
    assert_eq!(assign(&mut balancer, &chat(&["hello"])), Some(0));
    poll(&mut balancer, 0, reading(4));
    assert_eq!(assign(&mut balancer, &for_adapter(chat(&["hello", "hi", "more"]))), Some(1));
    assert_eq!(assign(&mut balancer, &chat(&["hello", "hi", "more"])), Some(0));
}

#[test]
fn an_engine_that_has_stopped_listening_keeps_no_load_but_open_calls() {
    let mut balancer = balancer_with_loads(&[3]);
    assign(&mut balancer, &RoutingRequest { sequences: 4, ..without_prefix() });
    poll(&mut balancer, 0, Err(LoadError::Refused));
    assert_eq!(balancer.total_load(), 1);
}
