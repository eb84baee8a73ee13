//! The routes beside chats: each is held and counted, and gets the gateway's own errors in its own shape.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::support::{Engines, Gateway};

#[tokio::test]
async fn every_inference_route_is_held_until_there_is_an_engine() {
    let mut engines = Engines::start(1, 8).await;
    let gateway = Gateway::start(&[], &["--api-key=sesame"]).await;
    let paths = ["/v1/responses", "/v1/messages", "/v1/embeddings", "/v2/rerank", "/rerank", "/score", "/invocations"];
    let send = |path| gateway.request("POST", path).header("x-api-key", "sesame").json(&json!({"input": ["a", "b"]}));
    let clients = paths.map(|path| tokio::spawn(send(path).send()));
    gateway.wait_for_load("queued", paths.len()).await;

    gateway.set_endpoints(&engines.addresses, &[]);
    for _ in paths {
        let request = engines.next_request().await;
        assert_eq!(request.headers["authorization"], "Bearer sesame");
        request.answer(StatusCode::OK, "whole");
    }
    for client in clients {
        assert_eq!(client.await.unwrap().unwrap().text().await.unwrap(), "whole");
    }
}

#[tokio::test]
async fn a_stream_that_breaks_ends_in_its_own_apis_error_event() {
    let mut engines = Engines::start(1, 8).await;
    let gateway = Gateway::start(&engines.addresses, &[]).await;
    for (path, field, expected) in
        [("/v1/messages", "/error/type", json!("api_error")), ("/v1/responses", "/sequence_number", json!(1))]
    {
        let client = tokio::spawn(gateway.request("POST", path).json(&json!({"stream": true})).send());
        let stream = engines.next_request().await.stream();
        stream.send("event: first\ndata: {}\n\n");
        let response = client.await.unwrap().unwrap();
        stream.break_off();
        let text = response.text().await.unwrap();
        let error: Value = text.split_once("event: error\ndata: ").expect(&text).1.parse().unwrap();
        assert_eq!((&error["type"], error.pointer(field)), (&json!("error"), Some(&expected)));
        crate::support::wait_for_polls().await;
    }
}

#[tokio::test]
async fn a_model_is_found_while_no_engine_runs() {
    let gateway = Gateway::start(&[], &["--served-model-name=org/chat", "--refuse-other-models"]).await;
    for path in ["/v1/models/org/chat", "/v1/models/org%2Fchat"] {
        assert_eq!(gateway.get(path).await.json::<Value>().await.unwrap()["id"], "org/chat");
    }
    assert_eq!(gateway.get("/v1/models/other").await.status(), 404);
}
