//! Real engines behind a gateway that teams share.

use std::fs;

use clap::Parser;
use inflight_gateway::Settings;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use crate::support::{Client, Process, Script, Server, eventually, merged, tiny};

const KEY: &str = "--hand-over-key=sesame";

/// The name `public` leads to these engines. Teams `a` and `b` have the keys `key-a` and `key-b`.
async fn shared_gateway(engines: &[&Client]) -> (Client, TempDir) {
    let models: Value = engines[0].get("/v1/models").await.json().await.unwrap();
    let model = &models["data"][0]["id"];
    let backend = json!({
        "port": 0, "served_name": model, "engines": Vec::from_iter(engines.iter().map(|engine| engine.address)),
        "max_queued": 9, "queue_timeout_seconds": 60, "hand_over_after_seconds": 5, "hand_over_key": "sesame",
    });
    let config =
        json!({"backends": {"m": backend}, "models": {"public": [{"backend": "m", "model": "", "weight": 1}]}});
    let folder = tempfile::tempdir().unwrap();
    let (file, teams) = (folder.path().join("config.json"), folder.path().join("teams"));
    fs::write(&file, config.to_string()).unwrap();
    fs::create_dir(&teams).unwrap();
    for team in ["a", "b"] {
        fs::write(teams.join(team), format!("key-{team}")).unwrap();
    }

    let flags = ["gateway", "--config", file.to_str().unwrap(), "--team-keys", teams.to_str().unwrap()];
    let gateway = inflight_gateway::Gateway::new(Settings::parse_from(flags)).unwrap();
    let clients = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let peers = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(clients.local_addr().unwrap());
    tokio::spawn(inflight_gateway::serve(gateway, clients, peers, std::future::pending()));
    eventually("every engine", async || client.load().await["engines"] == engines.len()).await;
    (client, folder)
}

async fn send(gateway: &Client, team: &str, path: &str, body: &Value) -> reqwest::Response {
    let request = gateway.http.post(gateway.url(path)).bearer_auth(format!("key-{team}"));
    request.json(&merged(body, &json!({"model": "public"}))).send().await.unwrap().error_for_status().unwrap()
}

#[tokio::test]
async fn teams_share_no_cached_prefix_in_any_dialect() {
    let engine = Server::with_flags(Script::alphabet(), &[KEY]).await;
    let (gateway, _files) = shared_gateway(&[&engine]).await;
    let messages = |letter: &str| json!([{"role": "user", "content": letter.repeat(100)}]);
    for (path, body) in [
        ("/v1/completions", json!({"prompt": "a".repeat(100), "max_tokens": 1})),
        ("/v1/completions", json!({"prompt": "b".repeat(100), "max_tokens": 1, "cache_salt": "the same"})),
        ("/v1/chat/completions", json!({"messages": messages("c"), "max_tokens": 1})),
        ("/v1/messages", json!({"messages": messages("d"), "max_tokens": 1})),
        ("/v1/responses", json!({"input": messages("e"), "max_output_tokens": 1})),
    ] {
        let mut has_hit = Vec::new();
        for team in ["a", "b", "a", "b"] {
            let before = engine.metric("vllm:prefix_cache_hits_total").await;
            send(&gateway, team, path, &body).await;
            has_hit.push(engine.metric("vllm:prefix_cache_hits_total").await > before);
        }
        assert_eq!(has_hit, [false, false, true, true], "{path}");
    }
}

#[tokio::test]
async fn each_token_counts_once_with_or_without_usage_and_across_a_hand_over() {
    let engines = [
        Server::with_flags(Script::alphabet().paused(), &[KEY]).await,
        Server::with_flags(Script::alphabet().paused(), &[KEY]).await,
    ];
    let (gateway, _files) = shared_gateway(&[&engines[0], &engines[1]]).await;
    let tokens =
        async |kind| gateway.labelled_metric(&format!("inflight_gateway_team_{kind}_tokens_total"), "team=\"a\"").await;
    let body = json!({"prompt": "zza", "max_tokens": 10});
    let streamed = merged(&body, &json!({"stream": true}));

    let fail_in_mid_reply = async {
        eventually("a request", async || engines[0].counts().await[0] + engines[1].counts().await[0] == 1).await;
        let first = usize::from(engines[0].counts().await[0] == 0);
        engines[first].script.allow(3);
        eventually("three tokens", async || tokens("completion").await == 3.0).await;
        engines[1 - first].script.resume();
        engines[first].script.fail();
        engines[first].script.resume();
    };
    let reading = async { send(&gateway, "a", "/v1/completions", &streamed).await.text().await.unwrap() };
    let (text, ()) = tokio::join!(reading, fail_in_mid_reply);
    assert!(text.contains(r#""finish_reason":"length""#), "{text}");
    assert_eq!([tokens("prompt").await, tokens("completion").await], [3.0, 10.0]);

    send(&gateway, "a", "/v1/completions", &body).await;
    assert_eq!([tokens("prompt").await, tokens("completion").await], [6.0, 20.0]);
}

#[tokio::test]
async fn the_request_log_names_the_team_on_the_gateways_word_alone_and_never_the_key() {
    let mut engine = Process::start(tiny("llama3").args([KEY, "--enable-log-requests"])).await;
    let mut lines = BufReader::new(engine.child.stdout.take().unwrap()).lines();
    let (gateway, _files) = shared_gateway(&[&engine]).await;
    let body = json!({"prompt": "t5", "max_tokens": 2});
    send(&gateway, "b", "/v1/completions", &body).await;
    let line = lines.next_line().await.unwrap().unwrap();
    assert!(line.contains(r#""team":"b""#) && !line.contains("key-b"), "{line}");

    engine.post_with(&body, ("x-inflight-team", "b")).await;
    assert!(!lines.next_line().await.unwrap().unwrap().contains("team"));
}
