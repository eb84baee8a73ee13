//! Replies, and what a device error does to them.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{as_an_h100, emulated};
use crate::models::{TINY_MODELS, worst_difference};
use crate::support::{Process, REAL_MODEL, assert_says, data, engine, merged, tiny};

/// Two tokens whose log-probabilities are closer than this may change places in bf16.
const NEAR_TIE: f64 = 0.15;

#[tokio::test]
async fn every_family_is_within_0_15_of_transformers() {
    for name in TINY_MODELS {
        let Some(mut command) = emulated(tiny(name)) else { return };
        let process = Process::start(command.args(["--max-num-batched-tokens", "50"])).await;
        let expected = data("tiny").join(name).join("expected.json");
        // Three at once, so that steps mix prefill with decoding and decode steps are padded.
        let worst =
            join_all([(); 3].map(|()| worst_difference(&process, &expected))).await.into_iter().fold(0.0, f64::max);
        println!("{name} is off by {worst}");
        assert!(worst < 0.15, "{name} is off by {worst}");
    }
}

#[tokio::test]
async fn a_prompts_own_logprobs_are_within_0_15_of_transformers() {
    let Some(mut command) = emulated(tiny("qwen3")) else { return };
    let worst = crate::sampling::worst_prompt_difference(&Process::start(&mut command).await, "qwen3").await;
    assert!(worst < 0.15, "off by {worst}");
}

/// One chat of 478 tokens and three short ones, of which one has a grammar and one penalties and a stop.
fn chats() -> [Value; 4] {
    let log: String =
        (0..36).map(|minute| format!("At minute {minute}, {} requests were open. ", minute * 7 % 23)).collect();
    let chat = |question: &str, options: Value| {
        let chat = json!({
            "messages": [{"role": "user", "content": question}],
            "temperature": 0, "max_tokens": 12, "logprobs": true, "top_logprobs": 3, "return_metrics": true,
        });
        merged(&chat, &options)
    };
    [
        chat(&format!("{log}What does this log show?"), json!({})),
        chat("What is the capital of France?", json!({})),
        chat("Count from 1 to 9.", json!({"structured_outputs": {"regex": "1(, [2-9]){2}"}})),
        chat("Why is the sky blue?", json!({"frequency_penalty": 0.2, "stop": [" because"]})),
    ]
}

/// Compares the tokens up to the first near tie at which they part. Returns how many agree.
fn assert_same_tokens(on_gpu: &Value, on_cpu: &Value) -> usize {
    let [tokens, expected] =
        [on_gpu, on_cpu].map(|reply| reply["choices"][0]["logprobs"]["content"].as_array().unwrap());
    for (index, (token, expected)) in tokens.iter().zip(expected).enumerate() {
        if token["token"] != expected["token"] {
            let likeliest = expected["top_logprobs"].as_array().unwrap();
            let logprob = |entry: &Value| entry["logprob"].as_f64().unwrap();
            let on_cpu = likeliest.iter().find(|entry| entry["token"] == token["token"]);
            let is_near_tie = on_cpu.is_some_and(|entry| logprob(&likeliest[0]) - logprob(entry) < NEAR_TIE);
            assert!(is_near_tie, "token {index} is {token}, and on the CPU {expected}");
            return index;
        }
    }
    assert_eq!(on_gpu["usage"], on_cpu["usage"]);
    assert_eq!(on_gpu["choices"][0]["message"], on_cpu["choices"][0]["message"]);
    assert_eq!(on_gpu["choices"][0]["finish_reason"], on_cpu["choices"][0]["finish_reason"]);
    tokens.len()
}

#[tokio::test]
async fn the_real_model_answers_long_and_short_chats_in_one_batch_with_the_cpus_tokens() {
    let Some(mut command) = emulated(engine(REAL_MODEL)) else { return };
    let cpu = Process::start(&mut engine(REAL_MODEL)).await;
    // A fixed budget, since the emulator is far too slow for any target.
    let flags = ["--max-num-batched-tokens", "256", "--target-step-ms", "0", "--no-enable-prefix-caching"];
    let gpu = Process::start(as_an_h100(&mut command).args(flags)).await;

    // A step takes a second or more, so all four arrive long before any can end.
    let all_running = async {
        while gpu.counts().await != [4, 4, 0] {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let mut replies = std::pin::pin!(join_all(chats().map(|chat| gpu.reply(chat))));
    tokio::select! {
        () = all_running => {}
        _ = &mut replies => panic!("/load never showed four chats running"),
    }
    let replies = replies.await;
    assert_eq!(gpu.counts().await, [0, 0, 0]);

    let mut all_gaps = Vec::new();
    for (reply, chat) in replies.iter().zip(chats()) {
        let num_agreeing = assert_same_tokens(reply, &cpu.reply(chat).await);
        println!("{num_agreeing} tokens agree: {} {}", reply["usage"], reply["choices"][0]["message"]["content"]);
        assert!(num_agreeing >= 4, "{reply}");

        let gaps: Vec<f64> = serde_json::from_value(reply["metrics"]["inter_token_latencies_ms"].clone()).unwrap();
        assert_eq!(reply["usage"]["completion_tokens"], gaps.len() + 1);
        assert!(gaps.iter().all(|&gap| gap > 0.0), "{gaps:?}");
        let generation_time = reply["metrics"]["generation_time_ms"].as_f64().unwrap();
        assert!((gaps.iter().sum::<f64>() - generation_time).abs() < 0.1, "{reply}");
        all_gaps.push(gaps);
    }
    // Tokens of one step are made at one moment.
    assert!(all_gaps[1].iter().any(|gap| all_gaps[0].contains(gap)), "{all_gaps:?}");
    let num_gaps = all_gaps.concat().len() as f64;
    assert_eq!(gpu.metric("vllm:inter_token_latency_seconds_count").await, num_gaps);
}

/// The bad word breaks the run of one token, so a draft is rejected. Later scores would show its keys if they stayed.
#[tokio::test]
async fn drafts_give_the_cpus_tokens_and_scores() {
    let Some(mut command) = emulated(tiny("llama3")) else { return };
    let drafts = r#"--speculative-config={"method": "ngram", "num_speculative_tokens": 3}"#;
    let on_cuda = Process::start(command.arg(drafts)).await;
    let on_cpu = Process::start(&mut tiny("llama3")).await;
    let request = json!({
        "prompt": [5, 5, 5], "temperature": 0, "max_tokens": 14, "logit_bias": {"5": 100, "6": 70}, "logprobs": 0,
        "bad_words": ["t5 t5 t5 t5 t5 t5 t5"],
    });
    let [actual, expected] = [on_cuda.reply(request.clone()).await, on_cpu.reply(request).await]
        .map(|mut reply| reply["choices"][0]["logprobs"].take());
    assert_eq!(actual["tokens"], expected["tokens"]);
    let scores = |logprobs: &Value| {
        Vec::from_iter(logprobs["token_logprobs"].as_array().unwrap().iter().filter_map(Value::as_f64))
    };
    for (actual, expected) in scores(&actual).into_iter().zip(scores(&expected)) {
        assert!((actual - expected).abs() < NEAR_TIE, "{actual} should be {expected}");
    }
    let accepted = on_cuda.metric("vllm:spec_decode_num_accepted_tokens_total").await;
    assert!(accepted > 0.0 && accepted < on_cuda.metric("vllm:spec_decode_num_draft_tokens_total").await);
}

#[tokio::test]
async fn preempted_and_cached_sequences_stay_within_0_15_of_transformers() {
    let Some(mut command) = emulated(tiny("llama3")) else { return };
    // The long prompt and its reply take seven of the eight blocks, and the crowd wants 32.
    let flags = ["--max-model-len", "112", "--num-gpu-blocks-override", "8"];
    let process = Process::start(as_an_h100(&mut command).args(flags)).await;
    let expected = data("tiny/llama3/expected.json");
    let crowd = process.reply(json!({"prompt": "t5", "n": 8, "max_tokens": 60, "ignore_eos": true}));
    let (_, differences) = tokio::join!(crowd, join_all([(); 3].map(|()| worst_difference(&process, &expected))));
    assert!(differences.iter().all(|&worst| worst < 0.15), "off by {differences:?}");
    assert!(process.metric("vllm:num_preemptions_total").await > 0.0);
    assert!(process.metric("vllm:prefix_cache_hits_total").await > 0.0);
}

#[tokio::test]
async fn a_device_error_fails_the_open_request_and_the_health_check() {
    let Some(mut command) = emulated(tiny("llama3")) else { return };
    let folder = TempDir::new().unwrap();
    let fault = folder.path().join("fault");
    let process =
        Process::start(command.env("INFLIGHT_EMULATOR_FAIL_FILE", &fault).args(["--max-num-seqs", "1"])).await;
    let mut stream = process.stream(json!({"prompt": "t5", "n": 128, "max_tokens": 250, "ignore_eos": true})).await;
    stream.next().await.unwrap();
    assert_eq!(process.get("/health").await.status(), 200);

    std::fs::write(&fault, "").unwrap();
    let last: Value = stream.rest().await.pop().unwrap();
    assert_says(last["error"]["message"].as_str().unwrap(), "the GPU reported CUDA_ERROR_");
    assert_eq!(process.get("/health").await.status(), 503);
    assert_eq!(process.counts().await, [0, 0, 0]);
}

#[tokio::test]
async fn only_the_request_with_a_damaged_token_fails() {
    let folder = crate::not_finite::model_with_a_damaged_embedding();
    let Some(mut command) = emulated(engine(folder.path())) else { return };
    crate::not_finite::assert_only_the_damaged_request_fails(&mut command).await;
}
