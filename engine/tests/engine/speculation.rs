//! Drafts change when tokens come, and never which.

use futures::future::join_all;
use inflight_engine::runner::Limits;
use inflight_engine::speculation::Speculation;
use serde_json::{Value, json};

use crate::support::random_model::{RandomModel, requests};
use crate::support::{LIMITS, Process, Script, Server, assert_says, engine, failure, merged, tiny};

/// It drafts on the least evidence, so that many drafts are wrong.
const EAGER: Speculation = Speculation { max_draft_tokens: 4, min_match: 1, max_match: 3, fixed_cost_in_rows: 1000 };
const FLAG: &str = r#"--speculative-config={"method": "ngram", "num_speculative_tokens": 4}"#;
const DRAFTED: &str = "vllm:spec_decode_num_draft_tokens_total";
const ACCEPTED: &str = "vllm:spec_decode_num_accepted_tokens_total";

/// With few likely tokens, a random model repeats itself often.
fn repetitive_requests() -> Vec<Value> {
    let two_letters =
        json!({"logit_bias": {"97": 20, "98": 19}, "prompt": "aabaaabaabaaaab", "max_tokens": 60, "logprobs": 2});
    let kinds = [
        json!({"n": 2}),
        json!({"temperature": 0}),
        json!({"frequency_penalty": 0.3, "repetition_penalty": 1.02}),
        json!({"stop": ["baab"], "min_tokens": 20}),
        json!({"stop_token_ids": [98], "min_tokens": 9}),
        json!({"bad_words": ["aaaa"]}),
        json!({"structured_outputs": {"regex": "(a{3,5}b){4}"}}),
    ];
    let seeded = kinds.iter().cycle().take(2 * kinds.len()).enumerate();
    seeded.map(|(seed, kind)| merged(&merged(&two_letters, kind), &json!({"seed": seed}))).collect()
}

#[tokio::test]
async fn replies_are_those_of_a_runner_without_drafts() {
    let windowed = json!({
        "model_type": "gemma3_text", "sliding_window": 20, "sliding_window_pattern": 2, "head_dim": 32,
        "num_key_value_heads": 1,
    });
    let requests = [requests(), repetitive_requests()].concat();
    for family in [json!({"model_type": "llama"}), windowed] {
        let plain = RandomModel::serve(&family, Limits { prefix_caching: false, ..LIMITS }, false).await;
        let mut expected = Vec::new();
        for request in &requests {
            expected.push(plain.reply(request.clone()).await["choices"].take());
        }

        let roomy = Limits { speculation: Some(EAGER), ..LIMITS };
        let cramped =
            Limits { max_model_len: 112, num_blocks: 9, max_num_batched_tokens: 13, max_num_seqs: 8, ..roomy };
        for (limits, is_asynchronous) in [(roomy, false), (roomy, true), (cramped, false), (cramped, true)] {
            let server = RandomModel::serve(&family, limits, is_asynchronous).await;
            let replies = requests.iter().map(async |request| server.reply(request.clone()).await["choices"].take());
            assert_eq!(join_all(replies).await, expected);
            let (drafted, accepted) = (server.metric(DRAFTED).await, server.metric(ACCEPTED).await);
            assert!(accepted > 50.0 && drafted > accepted + 50.0, "{accepted} of {drafted}");
            assert_eq!(server.metric("vllm:kv_cache_usage_perc").await, 0.0);
        }
    }
}

#[tokio::test]
async fn a_reply_with_a_grammar_takes_drafts_and_ends_where_that_does() {
    let server =
        RandomModel::serve(&json!({"model_type": "llama"}), Limits { speculation: Some(EAGER), ..LIMITS }, false).await;
    let request = json!({"prompt": "x", "max_tokens": 200, "structured_outputs": {"regex": "(abc){40}"}});
    let reply = server.reply(request).await;
    assert_eq!([&reply["choices"][0]["text"], &reply["choices"][0]["finish_reason"]], [&"abc".repeat(40), "stop"]);
    assert!(server.metric(ACCEPTED).await > 0.0);
}

#[tokio::test]
async fn tokens_of_one_step_have_gaps_of_zero_which_no_histogram_counts() {
    let script = Script::alphabet().taking(&[10, 20, 30, 40]);
    let server = Server::limited(script, Limits { speculation: Some(EAGER), ..LIMITS }).await;
    // The draft is "cdef", and then "hiX", which is cut to what the reply has room for.
    let reply = server.reply(json!({"prompt": "abcdefghiXYZ a", "max_tokens": 10, "return_metrics": true})).await;
    assert_eq!(reply["choices"][0]["text"], "bcdefghijk");
    assert_eq!(reply["metrics"]["inter_token_latencies_ms"], json!([20.0, 0.0, 0.0, 0.0, 0.0, 30.0, 0.0, 0.0, 40.0]));

    for (name, expected) in [
        ("vllm:generation_tokens_total", 10.0),
        ("vllm:spec_decode_num_drafts_total", 2.0),
        (DRAFTED, 7.0),
        (ACCEPTED, 6.0),
        ("vllm:inter_token_latency_seconds_count", 3.0),
        ("inflight_inter_token_latency_seconds_count", 3.0),
    ] {
        assert_eq!(server.metric(name).await, expected, "{name}");
    }
    let metrics = server.get("/metrics").await.text().await.unwrap();
    let by_position =
        metrics.lines().filter(|line| line.starts_with("vllm:spec_decode_num_accepted_tokens_per_pos_total"));
    assert_eq!(Vec::from_iter(by_position.filter_map(|line| line.rsplit(' ').next())), ["2", "2", "1", "1"]);
}

#[tokio::test]
async fn the_flag_works_in_each_of_vllms_spellings() {
    let request = json!({"prompt": [5], "max_tokens": 40, "ignore_eos": true, "logit_bias": {"5": 100}, "logprobs": 1, "seed": 1});
    let expected = Process::start(&mut tiny("llama3")).await.reply(request.clone()).await["choices"].take();
    for flags in [&[FLAG][..], &["-sc.method", "ngram", "--speculative_config.num_speculative_tokens=3"]] {
        let engine = Process::start(tiny("llama3").args(flags)).await;
        assert_eq!(engine.reply(request.clone()).await["choices"], expected);
        assert!(engine.metric(ACCEPTED).await > 20.0);
    }
}

#[tokio::test]
async fn another_method_and_a_recurrent_model_are_refused() {
    let eagle = FLAG.replace("ngram", "eagle3");
    assert_says(&failure(tiny("llama3").arg(eagle)).await, r#"the method "eagle3" is not supported"#);

    let folder = tempfile::tempdir().unwrap();
    let config = json!({
        "model_type": "qwen3_5_text", "vocab_size": 258, "hidden_size": 64, "intermediate_size": 64, "head_dim": 32,
        "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 256,
        "layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1, "linear_num_value_heads": 2,
        "linear_key_head_dim": 16, "linear_value_head_dim": 16,
    });
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    assert_says(&failure(engine(folder.path()).args(["--load-format=dummy", FLAG])).await, "recurrent layers");
}
