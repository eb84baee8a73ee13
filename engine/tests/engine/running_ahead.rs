//! The runner a step ahead of an asynchronous device: the same replies, and each token's own time.

use futures::future::join_all;
use inflight_engine::runner::Limits;
use inflight_engine::stats::FinishReason;
use serde_json::{Value, json};

use crate::support::random_model::{RandomModel, requests};
use crate::support::{LIMITS, Script, Server};

#[tokio::test]
async fn replies_are_those_of_a_runner_that_waits_for_each_step() {
    compare_with_a_runner_that_waits(&json!({"model_type": "llama"})).await;
}

#[tokio::test]
async fn recurrent_states_and_windows_give_the_same_replies_a_step_ahead() {
    let recurrent = json!({
        "model_type": "qwen3_5_text", "layer_types": ["linear_attention", "full_attention"], "head_dim": 32,
        "num_key_value_heads": 1, "linear_num_key_heads": 1, "linear_num_value_heads": 2,
        "linear_key_head_dim": 16, "linear_value_head_dim": 16,
    });
    let windowed = json!({
        "model_type": "gemma3_text", "sliding_window": 20, "sliding_window_pattern": 2, "head_dim": 32,
        "num_key_value_heads": 1,
    });
    for family in [recurrent, windowed] {
        compare_with_a_runner_that_waits(&family).await;
    }
}

async fn compare_with_a_runner_that_waits(family: &Value) {
    let waiting = RandomModel::serve(family, Limits { prefix_caching: false, ..LIMITS }, false).await;
    let mut expected = Vec::new();
    for request in requests() {
        expected.push(waiting.reply(request).await["choices"].take());
    }
    let reasons: Vec<&Value> = expected.iter().map(|choices| &choices[0]["finish_reason"]).collect();
    assert!(reasons.contains(&&json!("stop")) && reasons.contains(&&json!("length")));

    let cramped = Limits { max_model_len: 112, num_blocks: 9, max_num_batched_tokens: 13, max_num_seqs: 8, ..LIMITS };
    for limits in [LIMITS, cramped] {
        let server = RandomModel::serve(family, limits, true).await;
        let replies = join_all(requests().into_iter().map(async |request| {
            // Beside each, a client that leaves after its first token.
            server
                .stream(json!({"prompt": request["prompt"], "ignore_eos": true, "max_tokens": 45}))
                .await
                .next()
                .await;
            server.reply(request).await["choices"].take()
        }));
        assert_eq!(replies.await, expected);
        server.counts_become([0, 0, 0]).await;
        assert!(server.metric("vllm:prefix_cache_hits_total").await > 0.0);
        assert!(limits.num_blocks > 9 || server.metric("vllm:num_preemptions_total").await > 0.0);
    }
}

#[tokio::test]
async fn a_token_has_the_time_when_the_device_made_it_and_not_when_the_host_came_for_it() {
    // The host takes 8 ms to start each step. The device is done with the first at 3 ms, but is asked only at 16.
    let server = Server::start(Script::alphabet().taking(&[3, 30, 20, 25]).asynchronous(8)).await;
    let reply = server.reply(json!({"prompt": "a", "max_tokens": 4, "return_metrics": true})).await;
    assert_eq!(reply["choices"][0]["text"], "bcde");
    assert_eq!(reply["metrics"]["time_to_first_token_ms"], 3.0);
    // The second step was started at 8 ms. From then on the device always has the next, so launching adds nothing.
    assert_eq!(reply["metrics"]["inter_token_latencies_ms"], json!([35.0, 20.0, 25.0]));
}

#[tokio::test]
async fn a_request_is_queued_until_the_device_is_done_with_the_step_before_its_own() {
    let server = Server::start(Script::alphabet().taking(&[10, 85, 10]).paused().asynchronous(0)).await;
    let _first = server.stream(json!({"prompt": "a", "max_tokens": 2})).await;
    server.script.reaches_step(1).await;
    // Its step is started at 10 ms, behind one that takes 85.
    let second = server.stream(json!({"prompt": "m", "max_tokens": 1, "return_metrics": true})).await;
    server.script.resume();
    let metrics = second.rest().await.pop().unwrap()["metrics"].take();
    assert_eq!([&metrics["queue_time_ms"], &metrics["time_to_first_token_ms"]], [95.0, 10.0]);
}

#[tokio::test]
async fn a_reply_that_stops_costs_one_more_row_and_one_that_reaches_its_length_none() {
    for (max_tokens, num_tokens, num_rows) in [(9, 3, 2.0 + 3.0), (2, 2, 2.0 + 1.0)] {
        let server = Server::start(Script::saying("hi").taking(&[10; 9]).asynchronous(0)).await;
        let reply = server.reply(json!({"prompt": "x:", "max_tokens": max_tokens})).await;
        assert_eq!(
            (&reply["choices"][0]["text"], &reply["usage"]["completion_tokens"]),
            (&json!("hi"), &json!(num_tokens))
        );
        assert_eq!(server.counts().await, [0, 0, 0]);
        assert_eq!(server.records(1).await[0].inter_token_latencies.len(), num_tokens - 1);

        // Once this has been answered, every step of the first has been counted.
        server.reply(json!({"prompt": ":", "max_tokens": 1})).await;
        assert_eq!(server.metric("vllm:iteration_tokens_total_sum").await, num_rows + 1.0);
        assert_eq!(server.metric("vllm:generation_tokens_total").await, num_tokens as f64 + 1.0);
    }
}

#[tokio::test]
async fn a_client_that_leaves_with_two_steps_under_way_frees_its_blocks_and_keeps_its_gaps() {
    let server = Server::start(Script::alphabet().taking(&[50, 11, 12, 13, 14]).paused().asynchronous(0)).await;
    let socket = server.open(&json!({"prompt": "a", "max_tokens": 100})).await;
    server.script.allow(3);
    server.script.reaches_step(4).await;
    assert_eq!(server.counts().await, [1, 1, 0]);

    drop(socket);
    server.counts_become([0, 0, 0]).await;
    server.script.resume();
    let record = &server.records(1).await[0];
    let gaps: Vec<u128> = record.inter_token_latencies.iter().map(|gap| gap.as_millis()).collect();
    assert_eq!((record.finish_reason, gaps), (FinishReason::Abort, vec![11, 12, 13]));
    assert_eq!(server.metric("vllm:kv_cache_usage_perc").await, 0.0);
    assert_eq!(server.text(json!({"prompt": "m", "max_tokens": 3})).await, "nop");
}

#[tokio::test]
async fn a_failure_with_two_steps_under_way_ends_the_request_with_its_cause() {
    let server = Server::start(Script::alphabet().paused().asynchronous(0)).await;
    let stream = server.stream(json!({"prompt": "a", "max_tokens": 100})).await;
    server.script.allow(2);
    server.script.reaches_step(3).await;
    server.script.fail();
    server.script.resume();
    let chunks = stream.rest().await;
    assert_eq!(chunks.len(), 3);
    assert_eq!(chunks[2]["error"]["message"], "the model failed: the device fell off the bus");
    server.counts_become([0, 0, 0]).await;
}
