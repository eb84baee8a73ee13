//! Every gap, from the moment that it is stamped to the record, the reply and the histograms. Time is scripted.

use std::time::Duration;

use inflight_engine::runner::Limits;
use inflight_engine::stats::{FinishReason, FinishedRequestStats};
use serde_json::{Value, json};

use crate::support::{LIMITS, Script, Server, joined_text, tokenizers};

fn gaps_ms(record: &FinishedRequestStats) -> Vec<u128> {
    record.inter_token_latencies.iter().map(Duration::as_millis).collect()
}

/// The `metrics` object of a reply, however it is delivered.
async fn metrics(server: &Server, mut body: Value, delivery: &str) -> Value {
    body["return_metrics"] = true.into();
    if delivery == "whole" {
        return server.reply(body).await["metrics"].take();
    }
    body["stream_options"] = json!({"include_usage": delivery == "stream with usage"});
    let mut chunks = server.stream(body).await.rest().await;
    let mut last = chunks.pop().unwrap();
    assert!(chunks.iter().all(|chunk| chunk.get("metrics").is_none()));
    last["metrics"].take()
}

#[track_caller]
fn assert_seconds(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < 1e-9, "{actual} is not {expected}");
}

#[tokio::test]
async fn a_first_token_at_100_ms_and_nine_gaps_of_20_read_the_same_streamed_or_not() {
    for delivery in ["whole", "stream", "stream with usage"] {
        let server = Server::start(Script::alphabet().taking(&[100, 20, 20, 20, 20, 20, 20, 20, 20, 20])).await;
        let expected = json!({
            "time_to_first_token_ms": 100.0, "time_to_first_content_token_ms": 100.0, "generation_time_ms": 180.0,
            "queue_time_ms": 0.0, "mean_itl_ms": 20.0, "tokens_per_second": 10.0 / 0.28, "speculative_decoding": null,
            "arrival_to_first_token_ms": 100.0, "inter_token_latencies_ms": vec![20.0; 9],
            "itl_p50_ms": 20.0, "itl_p99_ms": 20.0, "itl_max_ms": 20.0, "hand_overs": 0,
        });
        let request = json!({"messages": [{"role": "user", "content": "hi"}], "max_tokens": 10});
        assert_eq!(metrics(&server, request, delivery).await.to_string(), expected.to_string());
        assert_seconds(server.metric("vllm:time_to_first_token_seconds_sum").await, 0.1);
        assert_seconds(server.metric("vllm:inter_token_latency_seconds_sum").await, 0.18);
        assert_seconds(server.metric("vllm:request_time_per_output_token_seconds_sum").await, 0.02);
        assert_seconds(server.metric("vllm:e2e_request_latency_seconds_sum").await, 0.28);
    }
}

#[tokio::test]
async fn no_gap_is_lost_or_reordered_on_the_way_to_the_record_the_reply_and_the_histogram() {
    // 1 to 101 ms in a scrambled order, so that each gap can be told from every other.
    let gaps: Vec<u64> = (0..101).map(|index| index * 37 % 101 + 1).collect();
    let server = Server::start(Script::alphabet().taking(&[&[7], &gaps[..]].concat())).await;
    let reply = metrics(&server, json!({"prompt": "a", "max_tokens": 102}), "whole").await;

    assert_eq!(gaps_ms(&server.records(1).await[0]), gaps.iter().map(|&gap| gap.into()).collect::<Vec<u128>>());
    assert_eq!(reply["inter_token_latencies_ms"], gaps.iter().map(|&gap| gap as f64).collect::<Value>());
    assert_eq!([&reply["itl_p50_ms"], &reply["itl_p99_ms"], &reply["itl_max_ms"]], [51.0, 100.0, 101.0]);
    assert_seconds(server.metric("vllm:inter_token_latency_seconds_sum").await, 5.151);
    for (edge, count) in [("0.01", 10.0), ("0.025", 25.0), ("0.1", 100.0), ("+Inf", 101.0)] {
        let label = format!("le=\"{edge}\"");
        assert_eq!(server.labelled_metric("vllm:inter_token_latency_seconds_bucket", &label).await, count);
    }
    assert_seconds(server.metric("inflight_request_max_inter_token_latency_seconds_sum").await, 0.101);
    assert_eq!(server.labelled_metric("inflight_inter_token_latency_seconds_bucket", r#"le="0.004""#).await, 4.0);
    let load: Value = server.get("/load?latency=true").await.json().await.unwrap();
    let buckets = &load["latency"]["inter_token_latency_seconds"];
    assert_eq!(
        (&buckets["le"][12], &buckets["counts"][12], &buckets["count"]),
        (&json!(0.025), &json!(25), &json!(101))
    );
    assert_eq!(load["latency"]["time_to_first_token_seconds"]["count"], 1);
}

#[tokio::test]
async fn the_wait_at_the_gateway_joins_only_the_histogram_that_says_so() {
    let server = Server::start(Script::alphabet().taking(&[100])).await;
    server.post_with(&json!({"prompt": "a", "max_tokens": 1, "n": 2}), ("x-inflight-waited-ms", "1500")).await;

    let load: Value = server.get("/load?latency=true").await.json().await.unwrap();
    assert_seconds(load["latency"]["time_to_first_token_seconds"]["sum"].as_f64().unwrap(), 0.2);
    assert_seconds(load["latency"]["time_to_first_token_with_wait_seconds"]["sum"].as_f64().unwrap(), 3.2);
    assert_eq!(load["finished_total"], 2);
}

#[tokio::test]
async fn one_token_has_no_gaps_and_no_mean() {
    let server = Server::start(Script::alphabet().taking(&[100])).await;
    let reply = metrics(&server, json!({"prompt": "a", "max_tokens": 1}), "whole").await;
    assert_eq!(reply["inter_token_latencies_ms"], json!([]));
    assert_eq!([&reply["mean_itl_ms"], &reply["itl_p50_ms"], &reply["itl_max_ms"]], [&Value::Null; 3]);
    assert_eq!(server.metric("vllm:request_time_per_output_token_seconds_count").await, 0.0);
}

#[tokio::test]
async fn an_aborted_request_keeps_its_gaps_which_the_histogram_had_all_along() {
    let server = Server::start(Script::alphabet().taking(&[50, 11, 12, 13]).paused()).await;
    let socket = server.open(&json!({"prompt": "a", "max_tokens": 100})).await;
    server.script.allow(3);
    server.script.reaches_step(4).await;
    assert_seconds(server.metric("vllm:inter_token_latency_seconds_sum").await, 0.023);

    drop(socket);
    server.counts_become([0, 0, 0]).await;
    server.script.resume();
    let record = &server.records(1).await[0];
    assert_eq!((record.finish_reason, gaps_ms(record)), (FinishReason::Abort, vec![11, 12, 13]));
    assert_eq!(record.time_to_first_token, Some(Duration::from_millis(50)));
    assert_seconds(server.metric("vllm:inter_token_latency_seconds_sum").await, 0.036);
    assert_seconds(server.metric("vllm:request_decode_time_seconds_sum").await, 0.036);
}

#[tokio::test]
async fn each_choice_has_its_own_timeline_and_queueing_counts_only_from_arrival() {
    let script = Script::alphabet().taking(&[10, 20, 30, 40]);
    let server = Server::limited(script, Limits { max_num_seqs: 1, ..LIMITS }).await;
    let reply = server.reply(json!({"prompt": "a", "n": 2, "max_tokens": 2, "return_metrics": true})).await;
    assert_eq!(reply["metrics"], Value::Null);
    let keys = ["queue_time_ms", "time_to_first_token_ms", "arrival_to_first_token_ms", "itl_max_ms"];
    assert_eq!(keys.map(|key| &reply["choices"][0]["metrics"][key]), [0.0, 10.0, 10.0, 20.0]);
    assert_eq!(keys.map(|key| &reply["choices"][1]["metrics"][key]), [30.0, 30.0, 60.0, 40.0]);
}

#[tokio::test]
async fn a_preemption_is_one_long_gap_and_loses_no_token() {
    // Two sequences fill the two blocks in 16 steps. The second then waits for the first's last 4.
    let limits = Limits { max_model_len: 32, num_blocks: 2, ..LIMITS };
    let server = Server::limited(Script::alphabet().taking(&[10; 50]), limits).await;
    let reply = server.reply(json!({"prompt": ["a", "c"], "max_tokens": 20})).await;
    assert_eq!(reply["choices"][1]["text"], "defghijklmnopqrstuvw");

    let record = &server.records(2).await[1];
    assert_eq!(gaps_ms(record), [&[10; 15][..], &[50], &[10; 3]].concat());
    assert_eq!((record.num_preemptions, record.queued_time), (1, Duration::ZERO));
    assert_eq!(server.metric("vllm:num_preemptions_total").await, 1.0);
}

#[tokio::test]
async fn a_character_split_over_four_tokens_arrives_whole_with_a_gap_for_each_token() {
    for tokenizer in [tokenizers::byte_level, tokenizers::byte_fallback] {
        let script = Script::saying("🙂é!").taking(&[5; 8]);
        let server = Server::custom(script, LIMITS, tokenizer(), &["--enable-per-request-metrics"]).await;
        let chunks = server.stream(json!({"prompt": "x:"})).await.rest().await;
        let pieces: Vec<_> = chunks.iter().map(|chunk| &chunk["choices"][0]["text"]).collect();
        assert_eq!(pieces, ["", "", "", "🙂", "", "é", "!", ""]);
        assert_eq!(chunks[7]["metrics"]["inter_token_latencies_ms"], json!(vec![5.0; 7]));
        assert_eq!(chunks[7]["metrics"]["time_to_first_content_token_ms"], 20.0);
        assert_eq!(server.text(json!({"prompt": "x:"})).await, joined_text(&chunks));
    }
}

#[tokio::test]
async fn beside_a_stream_a_prompt_is_cut_to_what_the_last_step_showed_would_fit_the_target() {
    let limits = Limits { max_num_batched_tokens: 256, target_step: Duration::from_millis(100), ..LIMITS };
    // Ten tokens take 20 ms, so a step has room for 50. Those take 200 ms, so the next has room for 25.
    let server = Server::limited(Script::alphabet().taking(&[20, 200]).paused(), limits).await;
    let _stream = server.stream(json!({"prompt": "aaaaaaaaaa", "max_tokens": 200})).await;
    server.script.reaches_step(1).await;
    let _long = server.stream(json!({"prompt": "b".repeat(200), "max_tokens": 1})).await;
    crate::support::eventually("the prompt waits", async || server.metric("vllm:num_requests_waiting").await == 1.0)
        .await;
    server.script.allow(3);
    server.script.reaches_step(4).await;
    assert_eq!(server.metric("vllm:iteration_tokens_total_sum").await, 10.0 + 50.0 + 25.0);
}
