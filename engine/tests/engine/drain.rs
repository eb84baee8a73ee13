use serde_json::{Value, json};

use crate::support::{Process, REAL_MODEL, Script, Server, engine, eventually};

#[tokio::test]
async fn a_draining_server_refuses_new_requests_and_finishes_the_open_ones() {
    let mut server = Server::start(Script::alphabet().paused()).await;
    let stream = server.stream(json!({"prompt": "a", "max_tokens": 100})).await;
    server.stop.cancel();
    eventually("draining", async || server.load().await["draining"] == true).await;

    assert_eq!(server.get("/ready").await.status(), 503);
    assert_eq!(server.get("/health").await.status(), 200);
    let refused = server.post(&json!({"prompt": "a"})).await;
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].to_str().unwrap()), (503, "1"));
    assert_eq!(server.counts().await[0], 1);

    server.script.resume();
    assert_eq!(stream.rest().await.len(), 100);
    (&mut server.task).await.unwrap();
}

#[tokio::test]
async fn past_the_deadline_a_stream_ends_in_an_error_event_even_if_the_model_is_stuck() {
    let mut server = Server::start(Script::alphabet().paused()).await;
    let mut stream = server.stream(json!({"prompt": "a", "max_tokens": 100})).await;
    server.script.allow(1);
    assert_eq!(stream.next().await.unwrap()["choices"][0]["text"], "b");
    server.stop.cancel();
    server.deadline.cancel();
    let rest = stream.rest().await;
    assert_eq!(rest.iter().map(|chunk| &chunk["error"]["code"]).collect::<Vec<_>>(), [503]);
    (&mut server.task).await.unwrap();
}

/// The chunks that follow a SIGTERM at the fifth of `max_tokens` tokens.
async fn terminate_at_token_five(shutdown_timeout: &str, max_tokens: usize) -> Vec<Value> {
    let mut process = Process::start(engine(REAL_MODEL).args(["--shutdown-timeout", shutdown_timeout])).await;
    let mut stream = process.stream(json!({"prompt": "Once", "max_tokens": max_tokens, "ignore_eos": true})).await;
    for _ in 0..5 {
        stream.next().await.unwrap();
    }
    process.terminate();
    let rest = stream.rest().await;
    assert_eq!(process.child.wait().await.unwrap().code(), Some(0));
    rest
}

#[tokio::test]
async fn sigterm_at_token_5_of_100_lets_all_100_arrive() {
    let rest = terminate_at_token_five("300", 100).await;
    assert_eq!((rest.len(), &rest[94]["choices"][0]["finish_reason"]), (95, &json!("length")));
}

#[tokio::test]
async fn the_shutdown_timeout_bounds_the_drain() {
    assert_eq!(terminate_at_token_five("0", 8000).await.last().unwrap()["error"]["code"], 503);
}
