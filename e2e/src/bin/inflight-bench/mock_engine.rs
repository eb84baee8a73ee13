//! An engine that takes no time, so that only the gateway's cost is measured, and calls to it.

use std::{
    convert::Infallible,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::{
    Router,
    body::Body,
    http::HeaderMap,
    routing::{get, post},
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use inflight_protocol::{
    Fingerprint,
    resuming::{FRAMES_CONTENT_TYPE, Fingerprints, FrameKind, JOURNAL_BYTES_HEADER, Opening},
};
use reqwest::Client;
use serde_json::json;
use tokio::{net::TcpListener, time::sleep};

pub const EVENT: &str = "data: {\"id\":\"chatcmpl-0123456789abcdef\",\"object\":\"chat.completion.chunk\",\"created\":1,\
    \"model\":\"chat\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\" word\"},\"finish_reason\":null}]}\n\n";
const JOURNAL_START_BYTES: usize = 110;
const JOURNAL_BYTES_PER_TOKEN: usize = 16;
pub const EVENT_GAP: Duration = Duration::from_millis(250);

/// The first event of each reply comes at once. Like our engine, it answers in frames if a gateway asks for them.
pub async fn start(events_per_reply: usize) -> Result<SocketAddr> {
    let fingerprints = Fingerprints { model: Fingerprint::default(), adapter: None };
    let opening =
        serde_json::to_vec(&Opening { ticket: u128::MAX, fingerprints, keep_alive_seconds: 0, prompt_tokens: 512 })?;
    let infer = async move |headers: HeaderMap, _: String| {
        let is_last = stream::iter(0..events_per_reply).then(move |index| async move {
            if index > 0 {
                sleep(EVENT_GAP).await;
            }
            index + 1 == events_per_reply
        });
        if !headers.contains_key(JOURNAL_BYTES_HEADER) {
            let events = is_last.map(|_| Ok::<_, Infallible>(EVENT));
            return ([("content-type", "text/event-stream")], Body::from_stream(events));
        }
        let steps = is_last.map(|is_last| {
            let kind = if is_last { FrameKind::End } else { FrameKind::Step };
            kind.encode(&[0; JOURNAL_BYTES_PER_TOKEN], EVENT.as_bytes())
        });
        let frames = stream::iter([FrameKind::Opening.encode(&[0; JOURNAL_START_BYTES], &opening)]).chain(steps);
        ([("content-type", FRAMES_CONTENT_TYPE)], Body::from_stream(frames.map(Ok::<_, Infallible>)))
    };
    let load = json!({"requests": 0, "fingerprint": fingerprints.model}).to_string();
    let routes = Router::new().route("/load", get(load)).route("/v1/chat/completions", post(infer));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes).into_future());
    Ok(address)
}

/// Sends a prompt of 4 kB that no other index has.
pub async fn ask(client: &Client, url: &str, model: &str, index: usize) -> Result<reqwest::Response> {
    let body = json!({"model": model, "stream": true, "messages": [{"role": "user", "content": format!("{index:7} ").repeat(512)}]});
    Ok(client.post(format!("{url}/v1/chat/completions")).json(&body).send().await?.error_for_status()?)
}

pub async fn time_request(client: &Client, url: &str, index: usize, pause: Duration) -> Result<Duration> {
    // Even a sleep of zero would wait for the timer's next tick.
    if !pause.is_zero() {
        sleep(pause).await;
    }
    let start = Instant::now();
    ensure!(ask(client, url, "chat", index).await?.text().await? == EVENT, "{url} changed the reply");
    Ok(start.elapsed())
}
