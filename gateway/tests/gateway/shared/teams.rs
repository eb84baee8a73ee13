//! Keys, limits, shares and metrics.

use super::*;
use crate::support::{ReceivedRequest, refusal_message};

fn one_model(engines: &Engines, teams: Value) -> Value {
    config(json!({"chat": backend("chat", engines)}), &[], teams)
}

fn team_of(request: &ReceivedRequest) -> String {
    request.headers["x-inflight-team"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn keys_follow_their_files_and_one_that_two_teams_have_is_refused() {
    let gateway = SharedGateway::start(&one_model(&Engines::start(0, 0).await, json!({}))).await;
    let admits = async |key: &str| {
        gateway.request("GET", "/v1/models").header("x-api-key", key).send().await.unwrap().status().is_success()
    };
    assert!(admits("key-a").await && !admits("new").await && !admits("").await);
    fs::write(gateway.file("teams/d"), "\u{feff}# from today\r\nnew \r\nkey-a\r\n").unwrap();
    wait_until(async || admits("new").await).await;
    assert!(!admits("key-a").await && admits("key-b").await);
    let keys = gateway.report().await["keys"].clone();
    assert_eq!((&keys["teams"], &keys["shared_by"]), (&json!(["a", "b", "c", "d"]), &json!([["a", "d"]])));

    fs::remove_dir_all(gateway.file("teams")).unwrap();
    wait_until(async || gateway.report().await["keys"]["teams"] == json!([])).await;
    assert!(!admits("key-b").await && !admits("").await);
}

#[tokio::test]
async fn an_engine_is_told_the_real_team_and_is_sent_its_own_key_in_place_of_the_callers() {
    let mut engines = Engines::start(1, 8).await;
    let flags = ["--team-keys=FOLDER/teams", "--engine-key-file=FOLDER/engine"];
    let gateway = SharedGateway::with_flags(&one_model(&engines, json!({})), &flags).await;
    assert_eq!(gateway.report().await["keys"]["lacks_engine_key"], true);
    fs::write(gateway.file("engine"), "inner\n").unwrap();
    wait_until(async || gateway.report().await["keys"]["lacks_engine_key"] == false).await;

    let request = gateway.request("POST", "/v1/messages").header("x-api-key", "key-a").json(&json!({"model": "chat"}));
    let client = tokio::spawn(request.header("x-inflight-team", "b").header("connection", "x-inflight-team").send());
    let received = engines.next_request().await;
    assert_eq!((team_of(&received), received.headers["authorization"].to_str().unwrap()), ("a".into(), "Bearer inner"));
    assert!(!format!("{:?}", received.headers).contains("key-a"));

    received.answer(StatusCode::UNAUTHORIZED, "");
    let response = client.await.unwrap().unwrap();
    assert_eq!(response.status(), 502);
    assert!(response.text().await.unwrap().contains("engineKeySecretRef"));
    assert_eq!(gateway.report().await["backends"]["chat"]["refuses_key"], true);
}

#[tokio::test]
async fn a_team_is_held_to_its_models_on_a_resources_own_port_too() {
    let mut engines = Engines::start(1, 8).await;
    let mut backends = json!({"chat": backend("chat", &engines), "twin": backend("chat", &engines)});
    backends["chat"]["adapters"] = json!(["sql"]);
    let teams = json!({"a": {"models": ["chat", "gone"]}, "b": {"models": ["sql"]}, "c": {"models": []}});
    let gateway = SharedGateway::start(&config(backends, &[("chat", &[("chat", 1)])], teams)).await;
    let own = gateway.url_of("chat").await;
    for url in [&format!("http://{}", gateway.address), &own] {
        for (team, allowed, forbidden) in [("a", "chat", "sql"), ("b", "sql", "chat")] {
            assert_eq!(listed_models(url, team).await, [allowed]);
            for path in ["/v1/completions", "/tokenize"] {
                let send = |model| send_to(&format!("{url}{path}"), team, json!({"model": model}).to_string());
                answered_by(&mut engines, send(allowed)).await;
                assert_eq!(status_of(send(forbidden)).await, 404);
            }
        }
        assert!(listed_models(url, "c").await.is_empty());
    }
    let twin = gateway.url_of("twin").await;
    for (url, team, body, status) in [
        (format!("{own}/v1/completions"), "b", "{}", 404),
        (format!("{own}/v1/completions"), "a", "\u{feff}{\"model\": \"sql\"}", 404),
        (format!("{own}/v1/completions"), "a", r#"{"model": "chat", "model": "sql"}"#, 400),
        (format!("{own}/v1/unload_lora_adapter"), "b", r#"{"model": "sql"}"#, 403),
        (format!("{own}/v1/completions"), "a", r#"{"model": "gone"}"#, 404),
        (format!("{own}/tokenize"), "nobody", "{}", 401),
        (format!("{twin}/v1/completions"), "a", r#"{"model": "chat"}"#, 404),
    ] {
        assert_eq!(status_of(send_to(&url, team, body)).await, status, "{url} {body}");
    }
    assert!(!engines.has_request());
}

#[tokio::test]
async fn max_requests_holds_for_two_pods_together_and_a_refused_call_asks_for_no_engine() {
    let pair = SharedGateway::pair(&one_model(&Engines::start(0, 0).await, json!({"a": {"max_requests": 5}}))).await;
    let clients = Vec::from_iter((0..40).map(|index| pair[index % 2].ask("a", "chat")));
    let held = async || {
        let mut total = 0;
        for gateway in &pair {
            total += gateway.report().await["backends"]["chat"]["load"]["queued"].as_u64().unwrap();
        }
        total
    };
    wait_until(async || clients.iter().filter(|client| client.is_finished()).count() == 35 && held().await == 5).await;
    let (refused, open): (Vec<_>, Vec<_>) = clients.into_iter().partition(JoinHandle::is_finished);
    for client in refused {
        let response = client.await.unwrap();
        assert_eq!((response.status().as_u16(), response.headers()["retry-after"].to_str().unwrap()), (429, "1"));
    }
    let _of_other_team = pair[0].ask("b", "chat");
    wait_until(async || held().await == 6).await;

    open[0].abort();
    wait_until(async || held().await == 5).await;
    let _next = pair[1].ask("a", "chat");
    wait_until(async || held().await == 6).await;
}

#[tokio::test]
async fn held_calls_leave_by_shares_and_a_team_that_was_idle_goes_next() {
    let mut engines = Engines::start(1, 1).await;
    let gateway = SharedGateway::start(&one_model(&engines, json!({"a": {"share": 3}}))).await;
    let mut clients = vec![gateway.ask("b", "chat")];
    let mut running = engines.next_request().await;
    // Neither coming first nor a priority helps b.
    clients.extend((0..20).map(|_| gateway.send("b", json!({"model": "chat", "priority": i64::MIN}))));
    gateway.wait_until_held("chat", 20).await;
    clients.extend((0..15).map(|_| gateway.ask("a", "chat")));
    gateway.wait_until_held("chat", 35).await;

    let mut order = String::new();
    for turn in 0..36 {
        if turn == 16 {
            clients.push(gateway.ask("c", "chat"));
            gateway.wait_until_held("chat", 20).await;
        }
        running.answer(StatusCode::OK, "{}");
        running = engines.next_request().await;
        order += &team_of(&running);
    }
    assert_eq!(order[..16].matches('a').count(), 12, "{order}");
    assert!(order[16..18].contains('c'), "{order}");
    assert!(order.ends_with(&"b".repeat(14)), "{order}");
}

#[tokio::test]
async fn shares_hold_between_teams_whose_calls_wait_at_different_pods() {
    let mut engines = Engines::start(1, 1).await;
    let [first, second] = SharedGateway::pair(&one_model(&engines, json!({"a": {"share": 3}}))).await;
    let mut clients = Vec::from_iter((0..40).map(|_| second.ask("b", "chat")));
    let mut running = engines.next_request().await;
    second.wait_until_held("chat", 39).await;
    crate::support::wait_for_polls().await;
    clients.extend((0..40).map(|_| first.ask("a", "chat")));
    first.wait_until_held("chat", 40).await;

    let mut order = String::new();
    for _ in 0..40 {
        // Each call outlasts a report, as a real one does.
        tokio::time::sleep(std::time::Duration::from_millis(150)).await;
        running.answer(StatusCode::OK, "{}");
        running = engines.next_request().await;
        order += &team_of(&running);
    }
    assert!((25..=35).contains(&order.matches('a').count()), "{order}");
}

#[tokio::test]
async fn a_team_that_fills_the_queue_makes_room_for_another() {
    let mut backends = json!({"chat": backend("chat", &Engines::start(0, 0).await)});
    backends["chat"]["max_queued"] = 4.into();
    let gateway = SharedGateway::start(&config(backends, &[], json!({"a": {"share": 100}}))).await;
    let mut of_a = Vec::new();
    for count in 1..=4 {
        of_a.push(gateway.ask("a", "chat"));
        gateway.wait_until_held("chat", count).await;
    }
    let of_b = gateway.ask("b", "chat");
    assert!(refusal_message(of_a.pop().unwrap().await.unwrap()).await.contains("the queue is full"));
    assert_eq!([status_of(gateway.ask("a", "chat")).await, status_of(gateway.ask("b", "chat")).await], [503, 503]);
    assert!(!of_b.is_finished() && !of_a.iter().any(JoinHandle::is_finished));
    assert_has_line(&gateway.metrics().await, "team_refusals_total", &[r#"team="a""#, "queue_full"], 2);
}

#[tokio::test]
async fn requests_tokens_waits_and_refusals_are_counted_by_team_and_model_and_no_label_is_a_clients() {
    let mut engines = Engines::start(1, 8).await;
    let gateway = SharedGateway::start(&one_model(&engines, json!({"b": {"max_requests": 0}}))).await;
    let own = format!("{}/v1/completions", gateway.url_of("chat").await);
    for client in [gateway.ask("a", "chat"), send_to(&own, "a", r#"{"model": "made-up"}"#)] {
        engines
            .next_request()
            .await
            .answer(StatusCode::OK, r#"{"usage": {"prompt_tokens": 7, "completion_tokens": 2}}"#);
        assert_eq!(status_of(client).await, 200);
    }
    assert_eq!([status_of(gateway.ask("b", "chat")).await, status_of(gateway.ask("b", "made-up")).await], [429, 404]);
    gateway.wait_for_load("server_load", 0).await;

    let metrics = gateway.metrics().await;
    for (name, value) in [
        ("team_requests_total", 2),
        ("team_open_requests", 0),
        ("team_prompt_tokens_total", 14),
        ("team_completion_tokens_total", 4),
        ("team_queue_seconds_count", 2),
    ] {
        assert_has_line(&metrics, name, &[r#"team="a""#, r#"model="chat""#, r#"deployment="chat""#], value);
    }
    assert_has_line(&metrics, "team_refusals_total", &[r#"team="b""#, r#"model="chat""#, "max_requests"], 1);
    assert_has_line(&metrics, "team_refusals_total", &[r#"team="b""#, r#"model="""#, "unknown_model"], 1);
    assert_eq!(metrics.matches("# TYPE inflight_gateway_team_refusals_total").count(), 1);
    assert!(!metrics.contains("made-up") && !metrics.contains("key-"));
}

#[tokio::test]
async fn a_pod_without_keys_is_not_ready_while_another_has_them() {
    let [working, keyless] = SharedGateway::pair(&one_model(&Engines::start(0, 0).await, json!({}))).await;
    fs::remove_dir_all(keyless.file("teams")).unwrap();
    wait_until(async || keyless.get("/ready").await.status() == 503).await;
    // Past the time that it takes to find its peers.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!([working.get("/ready").await.status(), keyless.get("/ready").await.status()], [200, 503]);
    fs::remove_dir_all(working.file("teams")).unwrap();
    wait_until(async || keyless.get("/ready").await.status() == 200).await;
}
