//! Requests go by `model`, and one model's trouble is no other's.

use super::*;
use crate::support::{refusal_message, wait_for_polls};

#[tokio::test]
async fn a_request_goes_to_the_backend_of_its_model_or_adapter_in_every_dialect() {
    let (mut chat, mut code) = (Engines::start(1, 8).await, Engines::start(1, 8).await);
    let mut backends = json!({"chat": backend("org/chat", &chat), "code": backend("code", &code)});
    backends["code"]["adapters"] = json!(["sql"]);
    let gateway = SharedGateway::start(&config(backends, &[], json!({}))).await;
    for path in
        ["chat/completions", "completions", "responses", "messages", "messages/count_tokens", "embeddings", "rerank"]
    {
        let url = format!("http://{}/v1/{path}", gateway.address);
        let send = |model| send_to(&url, "a", json!({"model": model}).to_string());
        assert_eq!(answered_by(&mut chat, send("org/chat")).await["model"], "org/chat");
        assert_eq!(answered_by(&mut code, send("sql")).await["model"], "sql");
    }
}

#[tokio::test]
async fn models_at_zero_are_listed_and_only_a_call_for_one_of_them_is_held() {
    let none = Engines::start(0, 0).await;
    let mut backends = json!({"chat": backend("org/chat", &none), "off": backend("off", &none)});
    backends["off"]["state"] = "suspended".into();
    let gateway = SharedGateway::start(&config(backends, &[], json!({}))).await;
    let url = format!("http://{}", gateway.address);
    assert_eq!(listed_models(&url, "a").await, ["org/chat"]);
    let card = |name| gateway.request("GET", &format!("/v1/models/{name}")).bearer_auth("key-a").send();
    assert_eq!([card("org/chat").await.unwrap().status(), card("other").await.unwrap().status()], [200, 404]);

    for (body, status, words) in [
        (r#"{"model": "Org/Chat"}"#, 404, "does not exist"),
        (r#"{"model": null}"#, 400, "model is missing"),
        (r#"{"model": "other", "model": "org/chat"}"#, 400, "each field once"),
        (r#"{"model": "org/chat""#, 400, "expected a JSON object"),
        ("--form", 400, "own Service"),
        (r#"{"model": "off"}"#, 503, "suspended"),
    ] {
        let response = send_to(&format!("{url}/v1/completions"), "a", body).await.unwrap();
        assert_eq!(response.status(), status, "{body}");
        assert!(response.text().await.unwrap().contains(words), "{body}");
    }
    for backend in ["chat", "off"] {
        assert_eq!(gateway.report().await["backends"][backend]["load"]["request_seconds_total"], 0.0);
    }
    let _held = gateway.ask("a", "org/chat");
    gateway.wait_until_held("chat", 1).await;
}

#[tokio::test]
async fn a_resources_own_port_leads_to_it_whatever_its_name_leads_to() {
    let (first, mut second) = (Engines::start(1, 8).await, Engines::start(1, 8).await);
    let backends = json!({"v1": backend("chat", &first), "v2": backend("chat", &second)});
    let gateway = SharedGateway::start(&config(backends, &[("chat", &[("v1", 1)])], json!({}))).await;
    let url = gateway.url_of("v2").await;
    for body in [r#"{"model": "chat"}"#, "{}", "--form"] {
        answered_by(&mut second, send_to(&format!("{url}/v1/completions"), "a", body)).await;
    }
    assert_eq!(status_of(send_to(&format!("{url}/v1/completions"), "nobody", "{}")).await, 401);
    let load: Value = http_client().get(format!("{url}/load")).send().await.unwrap().json().await.unwrap();
    assert_eq!(load["engines"], 1);
}

#[tokio::test]
async fn a_backend_that_leaves_finishes_its_calls_and_counts_until_then() {
    let mut engines = Engines::start(1, 1).await;
    let gateway = SharedGateway::start(&config(json!({"chat": backend("chat", &engines)}), &[], json!({}))).await;
    let url = format!("{}/v1/completions", gateway.url_of("chat").await);
    let running = send_to(&url, "a", "{}");
    let on_engine = engines.next_request().await;
    let held = gateway.ask("a", "chat");
    gateway.wait_until_held("chat", 1).await;

    gateway.configure(&config(json!({}), &[], json!({}))).await;
    assert_eq!(status_of(gateway.ask("a", "chat")).await, 404);
    let reported = gateway.report().await["backends"]["chat"].clone();
    assert_eq!((&reported["port"], &reported["load"]["queued"]), (&Value::Null, &json!(1)));
    on_engine.answer(StatusCode::OK, "{}");
    assert_eq!(running.await.unwrap().headers()["connection"], "close");
    answered_by(&mut engines, held).await;
    wait_until(async || gateway.report().await["backends"] == json!({})).await;
    assert!(!gateway.metrics().await.contains("chat"));
}

#[tokio::test]
async fn a_change_of_settings_reaches_the_calls_that_are_held() {
    let mut engines = Engines::start(1, 8).await;
    let mut backends = json!({"chat": backend("chat", &engines)});
    backends["chat"]["max_requests_per_replica"] = 1.into();
    let gateway = SharedGateway::start(&config(backends.clone(), &[], json!({}))).await;
    let _calls = [gateway.ask("a", "chat"), gateway.ask("a", "chat")];
    let _first = engines.next_request().await;
    gateway.wait_until_held("chat", 1).await;
    backends["chat"]["max_requests_per_replica"] = 2.into();
    gateway.configure(&config(backends, &[], json!({}))).await;
    engines.next_request().await;
}

#[tokio::test]
async fn a_dead_models_calls_leave_queue_and_memory_to_other_models_and_teams() {
    let (none, mut live) = (Engines::start(0, 0).await, Engines::start(1, 8).await);
    let backends = json!({"dead": backend("dead", &none), "live": backend("live", &live)});
    let gateway = SharedGateway::start(&config(backends, &[], json!({}))).await;
    let url = format!("http://{}/v1/completions", gateway.address);
    let large = |model| format!(r#"{{"model": "{model}"}}"#) + &" ".repeat(15 << 20);

    // A third of 448 MiB.
    let mut held = Vec::new();
    for count in 1..=9 {
        held.push(send_to(&url, "a", large("dead")));
        gateway.wait_until_held("dead", count).await;
    }
    assert!(refusal_message(send_to(&url, "a", large("dead")).await.unwrap()).await.contains("share of memory"));
    answered_by(&mut live, send_to(&url, "a", large("live"))).await;
    held.push(send_to(&url, "b", large("dead")));
    gateway.wait_until_held("dead", 10).await;
}

#[tokio::test]
async fn a_drain_waits_for_the_calls_on_a_resources_port() {
    let mut engines = Engines::start(1, 1).await;
    let gateway = SharedGateway::start(&config(json!({"chat": backend("chat", &engines)}), &[], json!({}))).await;
    let client = send_to(&format!("{}/v1/completions", gateway.url_of("chat").await), "a", "{}");
    let request = engines.next_request().await;
    gateway.stop.cancel();
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    assert!(!gateway.task.is_finished());
    request.answer(StatusCode::OK, "whole");
    assert_eq!(client.await.unwrap().text().await.unwrap(), "whole");
    wait_until(async || gateway.task.is_finished()).await;
}

#[tokio::test]
async fn without_keys_everyone_is_let_in_but_a_call_with_no_key_wakes_no_model_that_needs_one() {
    let (mut open, none) = (Engines::start(1, 8).await, Engines::start(0, 0).await);
    let mut backends = json!({"open": backend("open", &open), "locked": backend("locked", &none)});
    backends["locked"]["has_own_keys"] = true.into();
    let gateway = SharedGateway::with_flags(&config(backends, &[], json!({})), &[]).await;
    assert_eq!(answered_by(&mut open, gateway.ask("anyone", "open")).await, json!({"model": "open"}));
    let keyless = gateway.request("POST", "/v1/completions").json(&json!({"model": "locked"}));
    assert_eq!(keyless.send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn a_drain_that_runs_out_of_time_ends_a_request_on_a_resources_port() {
    let mut engines = Engines::start(1, 1).await;
    let config = config(json!({"chat": backend("chat", &engines)}), &[], json!({}));
    let gateway = SharedGateway::with_flags(&config, &["--shutdown-timeout=2"]).await;
    let client = send_to(&format!("{}/tokenize", gateway.url_of("chat").await), "a", "{}");
    let _unanswered = engines.next_request().await;
    gateway.stop.cancel();
    assert_eq!(status_of(client).await, 503);
}

#[tokio::test]
async fn a_call_that_is_held_at_zero_ends_when_its_model_is_suspended() {
    let mut backends = json!({"chat": backend("chat", &Engines::start(0, 0).await)});
    let gateway = SharedGateway::start(&config(backends.clone(), &[], json!({}))).await;
    let held = gateway.ask("a", "chat");
    gateway.wait_until_held("chat", 1).await;
    backends["chat"]["state"] = "suspended".into();
    gateway.configure(&config(backends, &[], json!({}))).await;
    assert!(refusal_message(held.await.unwrap()).await.contains("suspended"));
}

#[tokio::test]
async fn a_conversation_stays_on_its_engine_whichever_pod_it_comes_through() {
    let mut engines = Engines::start(4, 64).await;
    let [one, other] = SharedGateway::pair(&config(json!({"chat": backend("chat", &engines)}), &[], json!({}))).await;
    let mut engine_of = async |gateway: &SharedGateway, turns: &[&str]| {
        let messages = Vec::from_iter(turns.iter().map(|turn| json!({"role": "user", "content": turn.repeat(2000)})));
        let client = gateway.send("a", json!({"model": "chat", "messages": messages}));
        let received = engines.next_request().await;
        let engine = received.engine;
        received.answer(StatusCode::OK, "{}");
        assert_eq!(status_of(client).await, 200);
        engine
    };
    let mut first_turns = Vec::new();
    for topic in ["a", "b", "c", "d", "e", "f", "g", "h"] {
        first_turns.push((topic, engine_of(&one, &[topic]).await));
    }
    wait_for_polls().await;
    for (topic, engine) in first_turns {
        assert_eq!(engine_of(&other, &[topic, "an answer", "and then?"]).await, engine, "{topic}");
    }
}
