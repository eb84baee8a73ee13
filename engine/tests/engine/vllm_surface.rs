//! The rest of what clients, routers and dashboards written for vLLM rely on.

use inflight_engine::runner::Limits;
use serde_json::{Value, json};

use crate::support::{LIMITS, Script, Server, joined_text, tokenizers};

#[tokio::test]
async fn echo_puts_the_prompt_and_its_scores_before_the_reply() {
    let server = Server::start(Script::alphabet()).await;
    let request = json!({"prompt": "xya", "echo": true, "logprobs": 0, "max_tokens": 2});
    let choice = server.reply(request.clone()).await["choices"][0].take();
    assert_eq!(choice["text"], "xyabc");
    assert_eq!(choice["logprobs"]["tokens"], json!(["x", "y", "a", "b", "c"]));
    assert_eq!(choice["logprobs"]["token_logprobs"], json!([null, -0.5, -0.5, -0.5, -0.5]));
    assert_eq!(choice["logprobs"]["text_offset"], json!([0, 1, 2, 3, 4]));
    assert_eq!(joined_text(&server.stream(request).await.rest().await), "xyabc");
    assert_eq!(server.text(json!({"prompt": [120, 97], "echo": true, "max_tokens": 0})).await, "xa");
}

#[tokio::test]
async fn a_prompt_that_is_preempted_while_it_is_scored_gets_each_score_once() {
    // The first sequence needs a second block in its third step, when the second is still being scored.
    let limits = Limits { max_model_len: 64, num_blocks: 4, max_num_batched_tokens: 16, ..LIMITS };
    let server = Server::limited(Script::alphabet().paused(), limits).await;
    let first = server.stream(json!({"prompt": "a".repeat(14), "max_tokens": 9})).await;
    server.script.reaches_step(1).await;
    let prompt: Vec<u32> = (70..118).collect();
    let go = async {
        server.counts_become([2, 1, 1]).await;
        server.script.resume();
    };
    let (reply, ()) = tokio::join!(server.reply(json!({"prompt": prompt, "prompt_logprobs": 0, "max_tokens": 1})), go);
    let scores = reply["choices"][0]["prompt_logprobs"].as_array().unwrap();
    let scored = scores[1..].iter().map(|score| score.as_object().unwrap().keys().next().unwrap().parse().unwrap());
    assert_eq!(scored.collect::<Vec<u32>>(), prompt[1..]);
    assert_eq!((first.rest().await.len(), server.metric("vllm:num_preemptions_total").await), (9, 1.0));
}

#[tokio::test]
async fn a_chat_carries_its_prompt_logprobs_at_the_top() {
    let server = Server::start(Script::alphabet()).await;
    let request = json!({"messages": [{"role": "user", "content": ""}], "prompt_logprobs": 2, "max_tokens": 1});
    let scores = server.reply(request).await["prompt_logprobs"].take();
    let second = json!({
        "117": {"logprob": -0.5, "rank": 1, "decoded_token": "u"},
        "118": {"logprob": -1.5, "rank": 2, "decoded_token": "v"},
    });
    assert_eq!((&scores[0], &scores[1], scores.as_array().unwrap().len()), (&Value::Null, &second, "[user]:".len()));
}

#[tokio::test]
async fn a_lower_priority_overtakes_the_queue() {
    let (limits, flags) = (Limits { max_num_seqs: 1, ..LIMITS }, ["--scheduling-policy", "priority"]);
    let server = Server::custom(Script::alphabet().paused(), limits, tokenizers::byte_level(), &flags).await;
    let mut streams = Vec::new();
    for (id, priority) in [("running", 9), ("late", 5), ("usual", 0), ("urgent", -1)] {
        streams.push(server.stream(json!({"prompt": "a", "priority": priority, "request_id": id})).await);
        server.script.reaches_step(1).await;
    }
    server.script.resume();
    let order: Vec<_> = server.records(4).await.into_iter().map(|record| record.request_id).collect();
    assert_eq!(order, ["cmpl-running", "cmpl-urgent", "cmpl-usual", "cmpl-late"]);
}

#[tokio::test]
async fn a_cached_prefix_is_reported_and_shared_only_within_its_salt() {
    let server = Server::with_flags(Script::alphabet(), &["--enable-prompt-tokens-details"]).await;
    for (salt, cached) in [(Some("ann"), 0), (Some("ann"), 32), (Some("bob"), 0), (None, 0), (None, 32)] {
        let reply = server.reply(json!({"prompt": "a".repeat(40), "cache_salt": salt})).await;
        assert_eq!(reply["usage"]["prompt_tokens_details"]["cached_tokens"], cached, "{salt:?}");
    }
    assert_eq!(server.labelled_metric("vllm:prompt_tokens_by_source_total", "local_cache_hit").await, 64.0);
    assert_eq!(server.labelled_metric("vllm:prompt_tokens_by_source_total", "local_compute").await, 136.0);
}

#[tokio::test]
async fn usage_can_come_with_every_chunk() {
    let continuous = json!({"include_usage": true, "continuous_usage_stats": true});
    for (flags, options) in [(&[][..], continuous), (&["--enable-force-include-usage"], Value::Null)] {
        let server = Server::with_flags(Script::alphabet(), flags).await;
        let chunks =
            server.stream(json!({"prompt": "a", "max_tokens": 3, "stream_options": options})).await.rest().await;
        assert_eq!(chunks.iter().map(|chunk| &chunk["usage"]["completion_tokens"]).collect::<Vec<_>>(), [1, 2, 3, 3]);
    }
}

#[tokio::test]
async fn text_and_chats_tokenize_and_come_back() {
    let server = Server::start(Script::alphabet()).await;
    let expected =
        json!({"count": 3, "max_model_len": 256, "tokens": [104, 32, 256], "token_strs": ["h", "Ġ", "<end>"]});
    assert_eq!(server.post_to("/tokenize", json!({"prompt": "h <end>", "return_token_strs": true})).await, expected);
    let chat = json!({"messages": [{"role": "user", "content": "é"}], "chat_template_kwargs": {"suffix": "!"}});
    let tokens = server.post_to("/tokenize", chat).await["tokens"].take();
    assert_eq!(server.post_to("/detokenize", json!({"tokens": tokens})).await, json!({"prompt": "[user]é!:"}));
    assert_eq!(server.post_to("/detokenize", json!({"tokens": [999]})).await["error"]["param"], "tokens");
    assert_eq!(server.post_to("/tokenize", json!({"prompt": "a".repeat(999)})).await["count"], 999);
    assert_eq!(server.post_to("/tokenize", json!({"prompt": "a".repeat(600_000)})).await["error"]["code"], 400);
}

#[tokio::test]
async fn tool_calls_in_the_history_reach_the_template_as_transformers_has_them() {
    let server = Server::start(Script::alphabet()).await;
    for (calls, rendered) in [
        (json!([]), ""),
        (json!([{"function": {"arguments": "{\"a\":1}"}}]), r#"[{"function": {"arguments": {"a": 1}}}]"#),
    ] {
        let chat = json!({"messages": [{"role": "assistant", "content": null, "tool_calls": calls}]});
        let tokens = server.post_to("/tokenize", chat).await["tokens"].take();
        assert_eq!(
            server.post_to("/detokenize", json!({"tokens": tokens})).await["prompt"],
            format!("[assistant]{rendered}:")
        );
    }
}

#[tokio::test]
async fn a_request_id_header_names_the_reply_and_comes_back() {
    let server = Server::with_flags(Script::alphabet(), &["--enable-request-id-headers"]).await;
    let named = server.post_with(&json!({"prompt": "a", "request_id": "body"}), ("X-Request-Id", "a \"b\"")).await;
    assert_eq!(named.headers()["x-request-id"], "a \"b\"");
    assert_eq!(named.json::<Value>().await.unwrap()["id"], "cmpl-a \"b\"");
    let unnamed = server.post(&json!({"prompt": "a"})).await;
    let id = format!("cmpl-{}", unnamed.headers()["x-request-id"].to_str().unwrap());
    assert_eq!(unnamed.json::<Value>().await.unwrap()["id"], id);
}

#[tokio::test]
async fn the_orca_header_reports_the_live_load_on_streams_too() {
    let server = Server::start(Script::alphabet().paused()).await;
    let report = async |stream: bool, format: &str| {
        let response =
            server.post_with(&json!({"prompt": "a", "stream": stream}), ("endpoint-load-metrics-format", format)).await;
        response.headers().get("endpoint-load-metrics").map(|report| report.to_str().unwrap().to_owned())
    };
    let busy = server.open(&json!({"prompt": vec!["a"; 6]})).await;
    server.script.reaches_step(1).await;
    let text = "TEXT named_metrics.kv_cache_usage_perc=0.0625, named_metrics.num_requests_waiting=3.0, \
                named_metrics.inflight_requests=7.0";
    assert_eq!(report(true, "Text").await.unwrap(), text);

    drop(busy);
    server.script.resume();
    server.records(7).await;
    let json: Value = report(false, "JSON").await.unwrap().strip_prefix("JSON ").unwrap().parse().unwrap();
    assert_eq!(json["named_metrics"]["num_requests_waiting"], 0.0);
    assert_eq!(report(false, "xml").await, None);
}

#[tokio::test]
async fn every_route_in_the_openapi_document_answers_also_under_the_root_path() {
    let server = Server::with_flags(Script::alphabet(), &["--root-path", "/llm/"]).await;
    let document: Value = server.get("/openapi.json").await.json().await.unwrap();
    let messages = json!([{"role": "user", "content": "hi"}]);
    let body = json!({"prompt": "a", "tokens": [97], "messages": messages, "max_tokens": 2});
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path.replace("{name}", "alias");
        let body = if path == "/v1/responses" { json!({"input": "a"}) } else { body.clone() };
        for url in [server.url(&path), server.url(&format!("/llm{path}"))] {
            let request =
                if methods["post"].is_object() { server.http.post(&url).json(&body) } else { server.http.get(&url) };
            assert_eq!(request.send().await.unwrap().status(), 200, "{url}");
        }
    }
    let chat = document["paths"]["/v1/chat/completions"].to_string();
    assert!(["messages", "top_logprobs", "min_p", "return_metrics"].iter().all(|field| chat.contains(field)));
    assert_eq!(server.get("/version").await.json::<Value>().await.unwrap()["version"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn metrics_have_vllms_labels_and_pythons_spelling_of_edges() {
    let server = Server::start(Script::alphabet()).await;
    server.reply(json!({"prompt": ["a", "b"], "n": 2, "stop": "e"})).await;
    let text = server.get("/metrics").await.text().await.unwrap();
    for line in [
        r#"vllm:request_params_n_bucket{engine="0",model_name="scripted",le="1.0"} 0"#,
        r#"vllm:request_params_n_bucket{engine="0",model_name="scripted",le="2.0"} 2"#,
        r#"vllm:request_max_num_generation_tokens_sum{engine="0",model_name="scripted"} 7"#,
        r#"vllm:request_prompt_tokens_bucket{engine="0",model_name="scripted",le="200.0"} 4"#,
        r#"vllm:request_render_duration_seconds_count{model_name="scripted",request_type="completion"} 1"#,
        r#"vllm:request_success_total{engine="0",finished_reason="stop",model_name="scripted"} 4"#,
        r#"vllm:num_requests_waiting_by_reason{engine="0",model_name="scripted",reason="capacity"} 0"#,
        r#"vllm:cache_config_info{block_size="16",enable_prefix_caching="True",engine="0",num_gpu_blocks="64"} 1"#,
    ] {
        assert!(text.lines().any(|other| other == line), "{line} is not in {text}");
    }
}
