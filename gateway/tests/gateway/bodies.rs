//! What a request's body may cost, and what it weighs.

use axum::{body::Bytes, http::StatusCode};
use futures::future::join_all;
use inflight_gateway::inspect_body;
use inflight_serving::MAX_BODY_BYTES;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::{Engines, Gateway, with_timeout};

/// Sends all but the last byte of the largest body, without a key.
async fn stall_upload(gateway: &Gateway, spaces: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(gateway.address).await.unwrap();
    let head = format!("POST /tokenize HTTP/1.1\r\nhost: gateway\r\ncontent-length: {MAX_BODY_BYTES}\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    // Most are refused on the way.
    let _ = socket.write_all(&spaces[1..]).await;
    socket
}

#[tokio::test]
async fn unfinished_uploads_without_a_key_leave_room_for_calls_with_one() {
    let mut engines = Engines::start(1, 8).await;
    let gateway = Gateway::start(&engines.addresses, &["--api-key=sesame"]).await;
    let spaces = Bytes::from(vec![b' '; MAX_BODY_BYTES]);
    let _stalled = join_all((0..32).map(|_| stall_upload(&gateway, &spaces))).await;

    let client = tokio::spawn(gateway.request("POST", "/v1/completions").bearer_auth("sesame").body(spaces).send());
    engines.next_request().await.answer(StatusCode::OK, "whole");
    assert_eq!(with_timeout(client).await.unwrap().unwrap().text().await.unwrap(), "whole");
}

#[test]
fn a_body_costs_at_most_ten_times_its_size_whatever_its_shape() {
    for size in [4 << 10, 290 << 10] {
        for (start, repeated, end) in [
            (r#"{"messages":["#, "{},", "{}]}"),
            (r#"{"messages":["#, "[],", "[]]}"),
            (r#"{"messages":["#, "0,", "0]}"),
            (r#"{"messages":["#, r#"{"role":"user"},"#, r#"{"role":"user"}]}"#),
            (r#"{"messages":"#, "[", ""),
            (r#"{"prompt":["#, r#""","#, r#"""]}"#),
            (r#"{"prompt":["#, "[0],", "[0]]}"),
            (r#"{"tools":[{"enum":["#, "[[0]],", "0]}]}"),
            (r#"{"n":"#, "9", "}"),
            (r#"{"\n"#, "a", r#"":1}"#),
            // An error would quote each of these characters as six.
            (r#"""#, "\x7f", r#"""#),
            (r#"{"n":""#, "\x7f", r#""}"#),
            (r#"{"messages":""#, "\x7f", r#""}"#),
            (r#"{"messages":[""#, "\x7f", r#""]}"#),
        ] {
            let body = format!("{start}{}{end}", repeated.repeat(size / repeated.len()));
            let allocated = allocation_counter::measure(|| drop(inspect_body(body.as_bytes(), Default::default(), "")));
            let cost = body.len() + allocated.bytes_max as usize;
            assert!(cost <= 10 * body.len(), "{start}{repeated}...{end}: {cost} bytes for {}", body.len());
        }
    }
}

/// What the call adds to `queued` at zero engines.
async fn weight(path: &str, body: Value) -> u64 {
    let gateway = Gateway::start(&[], &[]).await;
    let _client = tokio::spawn(gateway.request("POST", path).json(&body).send());
    with_timeout(async {
        loop {
            let load: Value = gateway.get("/load").await.json().await.unwrap();
            if load["queued"] != 0 {
                return load["queued"].as_u64().unwrap();
            }
        }
    })
    .await
}

#[tokio::test]
async fn a_held_call_asks_only_for_the_sequences_that_an_engine_will_run() {
    assert_eq!(weight("/v1/completions", json!({"prompt": "a", "n": 128})).await, 128);
    assert_eq!(weight("/v1/completions", json!({"prompt": "a", "n": 2048})).await, 1);
    assert_eq!(weight("/tokenize", json!({"prompt": "a", "n": 128})).await, 1);
}

#[tokio::test]
async fn values_that_vllm_coerces_are_counted_and_reach_the_engine_as_they_were_written() {
    let body = json!({"prompt": "a", "n": 4.0, "stream": "true", "seed": 42.0});
    let mut engines = Engines::start(1, 8).await;
    let gateway = Gateway::start(&[], &[]).await;
    let client = tokio::spawn(gateway.request("POST", "/v1/completions").json(&body).send());
    gateway.wait_for_load("queued", 4).await;

    gateway.set_endpoints(&engines.addresses, &[]);
    let received = engines.next_request().await;
    assert_eq!(received.body, body);
    let stream = received.stream();
    stream.send("data: 1\n\n");
    let mut response = with_timeout(client).await.unwrap().unwrap();
    assert_eq!(with_timeout(response.chunk()).await.unwrap().unwrap(), "data: 1\n\n");
}

#[tokio::test]
async fn a_client_that_sends_all_before_it_reads_gets_an_early_refusal() {
    let engines = Engines::start(1, 8).await;
    let gateway = Gateway::start(&engines.addresses, &["--api-key=sesame"]).await;
    let body = vec![b' '; MAX_BODY_BYTES + 1];
    for (key, status) in [("wrong", b"HTTP/1.1 401"), ("sesame", b"HTTP/1.1 413")] {
        let mut socket = TcpStream::connect(gateway.address).await.unwrap();
        let length = body.len();
        let head =
            format!("POST /v1/completions HTTP/1.1\r\nauthorization: Bearer {key}\r\ncontent-length: {length}\r\n\r\n");
        socket.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
        let mut reply = [0; 12];
        socket.read_exact(&mut reply).await.unwrap();
        assert_eq!(&reply, status);
    }
}

#[test]
fn choices_count_only_beside_a_prompt() {
    let sequences = |body: Value| inspect_body(body.to_string().as_bytes(), Default::default(), "").routing.sequences;
    assert_eq!([json!({"n": 9, "input": "a"}), json!({"n": 9, "prompt": "a"})].map(sequences), [1, 9]);
}
