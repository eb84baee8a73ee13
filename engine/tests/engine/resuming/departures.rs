//! Each way in which a reply loses its engine, and where it goes then.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::Gateway;
use super::link::{CALL_HEADER, Condition, Cut};
use crate::support::{Script, Server, Stream, assert_says, eventually, joined_text};

const TOKENS: &str = "vllm:generation_tokens_total";
const REST_OF_TEN: &str = "efghijk";
/// Longer than the gateway takes to find an engine lost.
const LONG_SILENCE: Duration = Duration::from_millis(3500);

fn ten_letters() -> Value {
    json!({"prompt": "a", "max_tokens": 10, "return_metrics": true, "stream_options": {"include_usage": true}})
}

/// A stream has had three tokens from the first engine, 20 and 30 ms apart, and waits for its next step.
struct MidStream {
    engines: [Server; 2],
    gateway: Gateway,
    stream: Stream,
}

impl MidStream {
    async fn start(second: Server, flags: &[&str]) -> Self {
        let first = Server::start(Script::alphabet().taking(&[10, 20, 30]).paused()).await;
        let gateway = Gateway::start(&[&first, &second], flags).await;
        gateway.route_to(&[0]).await;
        first.script.allow(3);
        let mut stream = gateway.stream(ten_letters()).await;
        for letter in ["b", "c", "d"] {
            assert_eq!(stream.next().await.unwrap()["choices"][0]["text"], letter);
        }
        first.script.reaches_step(4).await;
        gateway.route_to(&[0, 1]).await;
        Self { engines: [first, second], gateway, stream }
    }

    async fn with_idle_second(flags: &[&str]) -> Self {
        Self::start(Server::start(Script::alphabet()).await, flags).await
    }
}

async fn with_another_template() -> Server {
    Server::templated(Script::alphabet(), "{{ messages }}", "▁word", &[]).await
}

fn error_message(chunks: &[Value]) -> &str {
    chunks.last().unwrap()["error"]["message"].as_str().unwrap()
}

#[tokio::test]
async fn a_leaving_engine_hands_over_with_every_gap_and_each_token_counted_once() {
    let MidStream { engines: [first, second], gateway, stream } =
        MidStream::with_idle_second(&["--hand-over-after=0"]).await;
    gateway.route_to(&[1]).await;
    eventually("the request to hand over", async || gateway.links[0].num_hand_overs() == 1).await;
    sleep(Duration::from_millis(200)).await;
    // The step that was running still gives its token.
    first.script.resume();

    let chunks = stream.rest().await;
    assert_eq!(joined_text(&chunks), REST_OF_TEN);
    let Value::Object(last) = chunks.last().unwrap() else { unreachable!() };
    assert_eq!(last["usage"], json!({"prompt_tokens": 1, "completion_tokens": 10, "total_tokens": 11}));
    assert_eq!(
        (&last["metrics"]["hand_overs"], &last["metrics"]["arrival_to_first_token_ms"]),
        (&json!(1), &json!(10.0))
    );
    let mut gaps: Vec<f64> = serde_json::from_value(last["metrics"]["inter_token_latencies_ms"].clone()).unwrap();
    // The engines' clocks stand still but for the script's steps. The pause is what is left of the gateway's time.
    assert!(gaps.remove(3) >= 200.0 - 60.0);
    assert_eq!(gaps, [20.0, 30.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);

    assert_eq!(gateway.hand_overs("leaving").await, 1.0);
    for (name, expected) in [
        (TOKENS, [4.0, 6.0]),
        ("vllm:prompt_tokens_total", [1.0, 0.0]),
        ("vllm:prefix_cache_queries_total", [1.0, 0.0]),
        ("vllm:time_to_first_token_seconds_count", [1.0, 0.0]),
        ("vllm:inter_token_latency_seconds_count", [3.0, 6.0]),
        ("vllm:request_generation_tokens_sum", [0.0, 10.0]),
        ("vllm:request_max_num_generation_tokens_sum", [0.0, 10.0]),
    ] {
        assert_eq!([first.metric(name).await, second.metric(name).await], expected, "{name}");
    }
    first.records(0).await;
    assert_eq!(second.records(1).await[0].inter_token_latencies.len(), 9);
}

#[tokio::test]
async fn a_leaving_engine_whose_step_hangs_is_not_waited_for_and_does_not_count_that_token() {
    let MidStream { engines: [first, second], gateway, stream } =
        MidStream::with_idle_second(&["--hand-over-after=0"]).await;
    gateway.route_to(&[1]).await;
    assert_eq!(joined_text(&stream.rest().await), REST_OF_TEN);
    first.counts_become([0, 0, 0]).await;
    first.script.resume();
    first.text(ten_letters()).await;
    assert_eq!([first.metric(TOKENS).await, second.metric(TOKENS).await], [3.0 + 10.0, 7.0]);
}

#[tokio::test]
async fn an_engine_that_runs_a_step_ahead_hands_over_several_choices_and_counts_each_token_once() {
    let first = Server::start(Script::alphabet().asynchronous(0).paused()).await;
    let second = Server::start(Script::alphabet().asynchronous(0)).await;
    let gateway = Gateway::start(&[&first, &second], &["--hand-over-after=0"]).await;
    gateway.route_to(&[0]).await;
    let leave = async {
        first.script.allow(2);
        first.script.reaches_step(3).await;
        gateway.route_to(&[1]).await;
        eventually("the request to hand over", async || gateway.links[0].num_hand_overs() == 1).await;
        first.script.resume();
    };
    let (reply, ()) = tokio::join!(gateway.reply(json!({"prompt": ["a", "k"], "max_tokens": 10})), leave);
    assert_eq!([&reply["choices"][0]["text"], &reply["choices"][1]["text"]], ["bcdefghijk", "lmnopqrstu"]);
    let counts = [first.metric(TOKENS).await, second.metric(TOKENS).await];
    assert!(counts[0] >= 4.0 && counts[1] > 0.0 && counts[0] + counts[1] == 20.0, "{counts:?}");
}

#[tokio::test]
async fn a_draining_engine_keeps_its_stream_for_the_set_time_and_then_can_exit() {
    let MidStream { engines: [mut first, _second], gateway, stream } =
        MidStream::with_idle_second(&["--hand-over-after=1"]).await;
    let began = std::time::Instant::now();
    first.stop.cancel();
    eventually("the request to hand over", async || gateway.links[0].num_hand_overs() == 1).await;
    assert!(began.elapsed() >= Duration::from_secs(1));
    first.script.resume();
    (&mut first.task).await.unwrap();
    assert_eq!(joined_text(&stream.rest().await), REST_OF_TEN);
}

#[tokio::test]
async fn a_leaving_engine_finishes_its_stream_if_the_others_are_full_or_differ() {
    let full = Server::start(Script::alphabet().paused()).await;
    let _caller = full.open(&ten_letters()).await;
    for second in [full, with_another_template().await] {
        let MidStream { engines, gateway, stream } =
            MidStream::start(second, &["--hand-over-after=0", "--max-requests-per-replica=1"]).await;
        gateway.route_to(&[1]).await;
        sleep(Duration::from_millis(500)).await;
        engines[0].script.resume();
        assert_eq!(joined_text(&stream.rest().await), REST_OF_TEN);
        assert_eq!(engines[0].metric(TOKENS).await, 10.0);
    }
}

#[tokio::test]
async fn a_busy_engine_keeps_its_stream_and_a_silent_one_loses_it_without_a_record() {
    let MidStream { engines: [first, second], gateway, stream } = MidStream::with_idle_second(&[]).await;
    sleep(LONG_SILENCE).await;
    assert_eq!(second.metric(TOKENS).await, 0.0);

    gateway.links[0].condition.send_replace(Condition::Frozen);
    assert_eq!(joined_text(&stream.rest().await), REST_OF_TEN);
    assert_eq!((gateway.hand_overs("silent").await, second.metric(TOKENS).await), (1.0, 7.0));

    // Not even the step that was running is counted.
    gateway.links[0].condition.send_replace(Condition::Up);
    eventually("the request to hand over", async || gateway.links[0].num_hand_overs() == 1).await;
    first.script.resume();
    first.text(ten_letters()).await;
    assert_eq!(first.metric(TOKENS).await, 3.0 + 10.0);
    assert_eq!(first.records(1).await[0].num_generation_tokens, 10);
}

#[tokio::test]
async fn a_silent_engine_keeps_a_stream_with_nowhere_to_go_which_counts_as_load_until_it_wakes() {
    let MidStream { engines, gateway, stream } = MidStream::start(with_another_template().await, &[]).await;
    // As often as would end a call that lost its engine each time.
    for _ in 0..3 {
        gateway.links[0].condition.send_replace(Condition::Frozen);
        gateway.load_becomes("queued", 1).await;
        gateway.links[0].condition.send_replace(Condition::Up);
        gateway.load_becomes("queued", 0).await;
    }
    engines[0].script.resume();
    let chunks = stream.rest().await;
    assert_eq!(joined_text(&chunks), REST_OF_TEN);
    assert_eq!(chunks.last().unwrap()["metrics"]["hand_overs"], 0);
}

#[tokio::test]
async fn a_stream_waits_for_its_third_silent_engine_since_leaving_would_end_it() {
    let paused = async || Server::start(Script::alphabet().paused()).await;
    let engines = [paused().await, paused().await, paused().await];
    let gateway = Gateway::start(&[&engines[0], &engines[1], &engines[2]], &[]).await;
    gateway.route_to(&[0]).await;
    engines[0].script.allow(1);
    let mut stream = gateway.stream(ten_letters()).await;
    assert_eq!(stream.next().await.unwrap()["choices"][0]["text"], "b");
    for (silent, next, letter) in [(0, 1, "c"), (1, 2, "d")] {
        gateway.route_to(&[silent, next]).await;
        engines[next].script.allow(1);
        gateway.links[silent].condition.send_replace(Condition::Frozen);
        assert_eq!(stream.next().await.unwrap()["choices"][0]["text"], letter);
    }

    gateway.links[0].condition.send_replace(Condition::Up);
    gateway.route_to(&[0, 2]).await;
    gateway.links[2].condition.send_replace(Condition::Frozen);
    sleep(LONG_SILENCE).await;
    gateway.links[2].condition.send_replace(Condition::Up);
    engines[2].script.resume();
    let chunks = stream.rest().await;
    assert_eq!(joined_text(&chunks), REST_OF_TEN);
    assert_eq!(chunks.last().unwrap()["metrics"]["hand_overs"], 2);
}

#[tokio::test]
async fn a_stream_on_a_silent_engine_goes_to_the_first_other_that_starts_or_ends_at_the_queue_timeout() {
    for another_starts in [true, false] {
        let flags = [if another_starts { "--queue-timeout=600" } else { "--queue-timeout=1" }];
        let MidStream { engines: _engines, gateway, stream } = MidStream::with_idle_second(&flags).await;
        gateway.route_to(&[]).await;
        gateway.links[0].condition.send_replace(Condition::Frozen);
        if another_starts {
            gateway.load_becomes("queued", 1).await;
            gateway.route_to(&[1]).await;
            assert_eq!(joined_text(&stream.rest().await), REST_OF_TEN);
        } else {
            assert_says(error_message(&stream.rest().await), "the only engine has not answered");
        }
        gateway.load_becomes("server_load", 0).await;
    }
}

#[tokio::test]
async fn an_unstreamed_reply_keeps_its_tokens_and_the_request_id_that_its_first_engine_made_up() {
    let start = async |script| Server::with_flags(script, &["--enable-request-id-headers"]).await;
    let engines = [start(Script::alphabet().paused()).await, start(Script::alphabet()).await];
    let gateway = Gateway::start(&[&engines[0], &engines[1]], &[]).await;
    gateway.route_to(&[0]).await;
    gateway.cuts.plan("call", &[Cut { num_frames: 5, share_of_next: 0.0 }]);
    let body = ten_letters();
    let lose_the_first = async {
        engines[0].script.reaches_step(1).await;
        gateway.route_to(&[1]).await;
        engines[0].script.resume();
    };
    let (response, ()) = tokio::join!(gateway.post_with(&body, (CALL_HEADER, "call")), lose_the_first);
    let id = format!("cmpl-{}", response.headers()["x-request-id"].to_str().unwrap());
    let reply: Value = response.json().await.unwrap();
    assert_eq!((&reply["id"], &reply["choices"][0]["text"]), (&json!(id), &json!("bcdefghijk")));
    assert_eq!(engines[1].metric(TOKENS).await, 6.0);
}

#[tokio::test]
async fn a_stream_outlives_a_failed_device_and_a_drain_that_runs_out_of_time() {
    let fail = |engine: &Server| {
        engine.script.fail();
        engine.script.resume();
    };
    let run_out_of_time = |engine: &Server| {
        engine.stop.cancel();
        engine.deadline.cancel();
    };
    for stop in [fail, run_out_of_time] {
        let MidStream { engines, gateway, stream } = MidStream::with_idle_second(&[]).await;
        stop(&engines[0]);
        assert_eq!(joined_text(&stream.rest().await), REST_OF_TEN);
        assert_eq!(gateway.hand_overs("failed").await, 1.0);
    }
}

#[tokio::test]
async fn with_no_engine_free_a_stream_counts_as_load_and_goes_before_every_held_call() {
    let second = Server::with_flags(Script::alphabet().paused(), &[]).await;
    let MidStream { engines, gateway, stream } = MidStream::start(second, &["--max-requests-per-replica=1"]).await;
    gateway.route_to(&[]).await;
    // It would go first by its priority. The engine then refuses that.
    let urgent = gateway.client.clone();
    let urgent = tokio::spawn(async move { urgent.refusal(json!({"prompt": "a", "priority": -5})).await });
    gateway.load_becomes("queued", 1).await;
    gateway.links[0].condition.send_replace(Condition::Cut);
    gateway.load_becomes("queued", 2).await;
    gateway.load_becomes("server_load", 2).await;

    gateway.route_to(&[1]).await;
    engines[1].counts_become([1, 1, 0]).await;
    assert!(!urgent.is_finished());
    engines[1].script.resume();
    assert_eq!(joined_text(&stream.rest().await), REST_OF_TEN);
    urgent.await.unwrap();
}

#[tokio::test]
async fn a_held_stream_ends_with_its_client_or_at_the_queue_timeout() {
    for hangs_up in [true, false] {
        let flags = [if hangs_up { "--queue-timeout=600" } else { "--queue-timeout=1" }];
        let MidStream { engines: _engines, gateway, stream } = MidStream::with_idle_second(&flags).await;
        gateway.route_to(&[]).await;
        gateway.links[0].condition.send_replace(Condition::Cut);
        if hangs_up {
            gateway.load_becomes("queued", 1).await;
            drop(stream);
        } else {
            assert_says(error_message(&stream.rest().await), "gateway.queueTimeoutSeconds");
        }
        gateway.load_becomes("server_load", 0).await;
        gateway.load_becomes("queued", 0).await;
    }
}

#[tokio::test]
async fn where_only_another_model_is_left_a_stream_ends_and_an_unstreamed_call_starts_again() {
    let MidStream { engines, gateway, stream } = MidStream::start(with_another_template().await, &[]).await;
    gateway.route_to(&[0]).await;
    let client = gateway.client.clone();
    let unstreamed = tokio::spawn(async move { client.reply(ten_letters()).await });
    engines[0].counts_become([2, 1, 1]).await;
    engines[0].script.allow(3);
    engines[0].script.reaches_step(7).await;
    sleep(Duration::from_millis(200)).await;
    gateway.route_to(&[1]).await;
    gateway.links[0].condition.send_replace(Condition::Cut);

    // Both look for the model that they began with.
    gateway.load_becomes("queued", 2).await;
    assert_says(error_message(&stream.rest().await), "no other has the same model");
    let reply = unstreamed.await.unwrap();
    assert_eq!((&reply["choices"][0]["text"], &reply["metrics"]["hand_overs"]), (&json!("bcdefghijk"), &json!(0)));
    assert_eq!(engines[1].metric(TOKENS).await, 10.0);
}

#[tokio::test]
async fn an_unstreamed_call_on_a_silent_engine_starts_again_if_only_another_model_is_left() {
    let engines = [Server::start(Script::alphabet().paused()).await, with_another_template().await];
    let gateway = Gateway::start(&[&engines[0], &engines[1]], &[]).await;
    gateway.route_to(&[0]).await;
    let freeze = async {
        engines[0].script.allow(3);
        engines[0].script.reaches_step(4).await;
        sleep(Duration::from_millis(200)).await;
        gateway.route_to(&[1]).await;
        gateway.links[0].condition.send_replace(Condition::Frozen);
    };
    let (text, ()) = tokio::join!(gateway.text(ten_letters()), freeze);
    assert_eq!((text.as_str(), engines[1].metric(TOKENS).await), ("bcdefghijk", 10.0));
}

#[tokio::test]
async fn a_call_keeps_its_tokens_over_two_lost_engines_and_ends_with_the_third() {
    let engine = Server::start(Script::alphabet()).await;
    let gateway = Gateway::start(&[&engine], &[]).await;
    let ask = async |num_cuts, stream| {
        gateway.cuts.plan("call", &vec![Cut { num_frames: 3, share_of_next: 0.0 }; num_cuts]);
        let mut body = ten_letters();
        body["stream"] = Value::Bool(stream);
        let response = gateway.post_with(&body, (CALL_HEADER, "call")).await;
        (response.status().as_u16(), response.text().await.unwrap())
    };
    assert_says(&ask(2, false).await.1, r#""hand_overs":2"#);
    let (status, body) = ask(3, false).await;
    assert!(status == 502 && body.contains("3 engines broke off"), "{body}");
    let (_, events) = ask(3, true).await;
    assert_eq!(events.matches("text_completion").count(), 6);
    assert_says(&events, "3 engines broke off before the reply was complete");
    let failures = "inflight_gateway_failures_total";
    for reason in ["engines_failed", "stream_broken"] {
        assert_eq!(gateway.labelled_metric(failures, reason).await, 1.0);
    }
}

#[tokio::test]
async fn a_reply_keeps_its_time_in_its_chunks_and_its_template_and_is_kept_alive_between_engines() {
    let flags = ["--sse-keep-alive-interval=1", "--enable-request-id-headers"];
    let start = async |script| Server::templated(script, "{{ strftime_now('%s') }}a", "<pad>", &flags).await;
    let engines = [start(Script::alphabet().paused()).await, start(Script::alphabet()).await];
    let gateway = Gateway::start(&[&engines[0], &engines[1]], &[]).await;
    gateway.route_to(&[0]).await;
    engines[0].script.allow(1);
    let body = json!({"messages": [{"role": "user", "content": ""}], "max_tokens": 3, "stream": true});
    let mut response = gateway.post(&body).await;
    let mut text = String::new();
    let mut read_until = async |wanted: &str| {
        let start = text.len();
        while !text[start..].contains(wanted) {
            text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
    };
    read_until(r#""content":"b""#).await;
    gateway.route_to(&[]).await;
    gateway.links[0].condition.send_replace(Condition::Cut);
    gateway.load_becomes("queued", 1).await;
    read_until(":\n\n").await;
    read_until(":\n\n").await;
    gateway.route_to(&[1]).await;
    read_until("[DONE]").await;

    let chunks: Vec<Value> = text.lines().filter_map(|line| line.strip_prefix("data: ")?.parse().ok()).collect();
    assert_eq!(joined_text(&chunks), "bcd");
    assert!(chunks.iter().all(|chunk| chunk["id"] == chunks[0]["id"] && chunk["created"] == chunks[0]["created"]));
}
