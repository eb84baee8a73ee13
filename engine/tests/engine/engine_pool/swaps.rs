//! Whose model answers, and what a swap does to open replies.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use inflight_protocol::pool::{ListedModel, ORDER_PATH, Order};
use inflight_protocol::{AdapterList, AdapterSource};
use serde_json::{Value, json};

use super::{PoolEngine, assignment, command, completion, text_of, tiny, write_config};
use crate::hub::mock::{Fault, Hub};
use crate::resuming::Gateway;
use crate::support::{assert_says, data, eventually, merged};

#[tokio::test]
async fn it_starts_ready_with_no_model_and_takes_orders_from_the_operator_alone() {
    let engine = PoolEngine::start(command()).await;
    assert_eq!(engine.get("/ready").await.status(), 200);
    assert_eq!(engine.post(&completion()).await.status(), 421);

    let order = Order { assignment: Some(tiny("llama3")), hand_over: false };
    // Anyone who may read the pool's file knows the hash.
    let of_file: Value = crate::support::read_json(engine.file.path());
    for key in ["", "llama3", of_file["operator_key_hash"].as_str().unwrap()] {
        let reply = engine.http.put(engine.url(ORDER_PATH)).bearer_auth(key).json(&order).send().await.unwrap();
        assert_eq!(reply.status(), 401);
    }
    assert_eq!(engine.load().await["pool"]["phase"], "empty");

    engine.serve(&tiny("llama3")).await;
    assert_eq!(engine.post(&completion()).await.status(), 421);
    assert_eq!(engine.post_for("llama3", &completion()).await.status(), 200);
}

#[tokio::test]
async fn no_request_is_answered_by_the_wrong_model_while_orders_race() {
    let engine = PoolEngine::start(command()).await;
    let models = [tiny("llama3"), tiny("qwen2")];
    let mut expected = Vec::new();
    for model in &models {
        engine.serve(model).await;
        expected.push(text_of(engine.post_for(&model.key, &completion()).await).await);
    }
    assert_ne!(expected[0], expected[1]);

    let is_done = AtomicBool::new(false);
    let swap = async {
        for (round, model) in models.iter().cycle().take(30).enumerate() {
            engine.order(Some(model), true).await;
            // Every third order is overtaken by the next, in the middle of its load.
            if round % 3 != 0 {
                engine.phase_becomes("serving").await;
                text_of(engine.post_for(&model.key, &completion()).await).await;
            }
        }
        is_done.store(true, Ordering::Relaxed);
    };
    let ask = async |index: usize| {
        let mut num_answers = 0;
        while !is_done.load(Ordering::Relaxed) {
            let reply = engine.post_for(&models[index].key, &completion()).await;
            if ![421, 503].contains(&reply.status().as_u16()) {
                assert_eq!(text_of(reply).await, expected[index]);
                num_answers += 1;
            }
        }
        num_answers
    };
    let ((), num_answers) = tokio::join!(swap, join_all([0, 1, 0, 1].map(ask)));
    assert!(num_answers.iter().all(|&count| count > 0), "{num_answers:?}");
}

#[tokio::test]
async fn the_next_resource_finds_no_prefix_adapter_key_or_metric_of_the_last() {
    let mut pool_flags = command();
    pool_flags.arg("--enable-prompt-tokens-details");
    let engine = PoolEngine::start(pool_flags).await;
    let mut first = tiny("qwen2");
    first.args.push("--api-key=secret".into());
    let sql = AdapterSource { name: "sql".into(), source: data("adapters/sql").display().to_string(), revision: None };
    first.adapters = AdapterList { version: 1, adapters: vec![sql] };
    engine.serve(&first).await;

    let long_prompt = merged(&completion(), &json!({"prompt": Vec::from_iter(1..50)}));
    let cached_tokens = async |resource, key| {
        let reply: Value =
            engine.call_for(resource, &long_prompt).bearer_auth(key).send().await.unwrap().json().await.unwrap();
        reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64()
    };
    let with_adapter = merged(&completion(), &json!({"model": "sql"}));
    assert_eq!(engine.post_for("qwen2", &completion()).await.status(), 401);
    assert_eq!([cached_tokens("qwen2", "secret").await, cached_tokens("qwen2", "secret").await], [Some(0), Some(48)]);
    assert_eq!(engine.call_for("qwen2", &with_adapter).bearer_auth("secret").send().await.unwrap().status(), 200);
    assert_eq!(engine.metric("vllm:generation_tokens_total").await, 24.0);

    // The same weights, so whatever was kept would fit.
    let second = inflight_protocol::pool::Assignment { key: "second".into(), ..tiny("qwen2") };
    engine.serve(&second).await;
    assert_eq!(engine.metric("vllm:generation_tokens_total").await, 0.0);
    assert_eq!(cached_tokens("second", "").await, Some(0));
    assert_eq!(engine.post_for("second", &with_adapter).await.status(), 404);
    assert_eq!(engine.call_for("qwen2", &completion()).bearer_auth("secret").send().await.unwrap().status(), 421);
}

#[tokio::test]
async fn a_failed_load_names_its_cause_and_leaves_the_engine_ready_for_another() {
    let engine = PoolEngine::start(command()).await;
    let llama = tiny("llama3").args.join("\n");
    for (args, cause) in [
        ("--model=/no/such/folder".to_owned(), "neither a folder nor a hub id"),
        (format!("{llama}\n--max-model-len=1000000"), "--max-model-len is 1000000"),
        (format!("{llama}\n--no-such-flag"), "--no-such-flag"),
        (format!("{llama}\n--client_timeout\n5"), "a pooled engine cannot take --client-timeout"),
    ] {
        engine.order(Some(&assignment("broken", &Vec::from_iter(args.lines()))), false).await;
        engine.phase_becomes("failed").await;
        assert_says(engine.report().await["load_error"].as_str().unwrap(), cause);
        assert_eq!(engine.get("/ready").await.status(), 200);
    }
    engine.serve(&tiny("llama3")).await;
    text_of(engine.post_for("llama3", &completion()).await).await;
}

#[tokio::test]
async fn listed_models_are_fetched_before_any_order_and_a_failure_is_reported_by_resource() {
    let hub = Hub::start(Fault::None).await;
    let engine = PoolEngine::start(hub.as_only_hub_of(command())).await;
    let [good, bad] = [assignment("good", &["--model=owner/tiny"]), assignment("bad", &["--model=not a name"])];
    let listed =
        [&good, &bad].map(|it| ListedModel { resource: it.key.clone(), args: it.args.clone(), adapters: Vec::new() });
    write_config(&engine.file, listed.to_vec());

    eventually("the files are fetched", async || {
        let status = &engine.load().await["pool"];
        ["config_version", "fetching", "not_fetched"].map(|field| status[field].as_u64()) == [Some(3), Some(0), Some(1)]
    })
    .await;
    assert_says(engine.report().await["fetch_errors"]["bad"].as_str().unwrap(), "neither a folder nor a hub id");

    assert!(hub.has_cached_the_weights());
    let num_requests = hub.calls_with("").len();
    engine.serve(&good).await;
    assert_eq!(hub.calls_with("").len(), num_requests);
}

/// So many choices that it is still running when a test looks.
fn long_request() -> Value {
    json!({"prompt": [5], "seed": 1, "max_tokens": 250, "ignore_eos": true, "n": 32})
}

#[tokio::test]
async fn a_reply_that_is_handed_over_waits_at_its_gateway_for_its_model_to_return() {
    let engine = PoolEngine::start(command()).await;
    engine.serve(&tiny("llama3")).await;
    let gateway = Gateway::start(&[&engine], &["--hand-over-key", "llama3"]).await;
    let expected = gateway.reply(long_request()).await;

    // More often than a call may fail.
    let swaps = async {
        for _ in 0..4 {
            eventually("it has made tokens", async || engine.load().await["running"].as_u64() > Some(0)).await;
            engine.order(Some(&tiny("qwen2")), true).await;
            engine.phase_becomes("serving").await;
            eventually("the call is held", async || gateway.load().await["queued"].as_u64() > Some(0)).await;
            eventually("the engine is not its own", async || gateway.load().await["engines"] == 0).await;
            engine.serve(&tiny("llama3")).await;
        }
    };
    let (reply, ()) = tokio::join!(gateway.reply(long_request()), swaps);
    assert_eq!(reply["choices"], expected["choices"]);
}

#[tokio::test]
async fn a_stream_that_its_gateway_could_not_resume_finishes_before_its_engine_is_taken() {
    let engine = PoolEngine::start(command()).await;
    engine.serve(&tiny("llama3")).await;
    let gateway = Gateway::start(&[&engine], &["--hand-over-key", "llama3"]).await;
    let mut request = long_request();
    request["stream"] = true.into();
    // With the body at its limit, no byte of a journal fits.
    let mut body = request.to_string();
    body += &" ".repeat(inflight_serving::MAX_BODY_BYTES - body.len());
    let mut stream = gateway.http.post(gateway.url("/v1/completions")).body(body).send().await.unwrap();
    for _ in 0..20 {
        stream.chunk().await.unwrap();
    }

    assert!(engine.load().await["running"].as_u64() > Some(0));
    engine.order(Some(&tiny("qwen2")), true).await;
    let events = stream.text().await.unwrap();
    assert!(!events.contains(r#""error""#) && events.ends_with("data: [DONE]\n\n"), "{:?}", events.lines().nth_back(3));
    engine.phase_becomes("serving").await;
}

#[tokio::test]
async fn without_a_hand_over_open_replies_finish_before_a_swap_or_an_exit() {
    let mut engine = PoolEngine::start(command()).await;
    let models = [tiny("llama3"), tiny("qwen2")];
    engine.serve(&models[0]).await;
    for (index, model) in models.iter().enumerate() {
        engine.phase_becomes("serving").await;
        let end = async {
            eventually("it runs", async || engine.load().await["running"].as_u64() > Some(0)).await;
            match models.get(index + 1) {
                Some(next) => engine.order(Some(next), false).await,
                None => engine.process.terminate(),
            }
        };
        let request = long_request();
        let (reply, ()) = tokio::join!(engine.post_for(&model.key, &request), end);
        assert_eq!(reply.json::<Value>().await.unwrap()["usage"]["completion_tokens"], 32 * 250);
    }
    assert!(engine.process.child.wait().await.unwrap().success());
}
