//! What the gateway costs, before a mock engine that takes no time.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::Body,
    routing::{get, post},
    serve::ListenerExt,
};
use futures::{
    StreamExt, TryStreamExt,
    future::{OptionFuture, try_join_all},
    stream,
};
use inflight_e2e::{Endpoint, eventually};
use reqwest::Client;
use serde_json::json;
use tokio::{net::TcpListener, time::sleep};

use crate::measure::{Process, Times};

const GATEWAY: &str = "http://127.0.0.1:18100";
const EVENT: &str = "data: {\"id\":\"chatcmpl-0123456789abcdef\",\"object\":\"chat.completion.chunk\",\"created\":1,\
    \"model\":\"chat\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\" word\"},\"finish_reason\":null}]}\n\n";
const REQUESTS: usize = 10_000;
const STREAMS: usize = 5000;
const EVENT_GAP: Duration = Duration::from_millis(250);
const EVENTS: usize = 80;

/// Returns the engine's URL, and a gateway before it. Each reply has this many events.
async fn start(client: &Client, events: usize) -> Result<(String, Process)> {
    let infer = async move |_: String| {
        let later = stream::repeat(EVENT).then(async |event| (sleep(EVENT_GAP).await, event).1);
        let chunks = stream::iter([EVENT]).chain(later).take(events).map(Ok::<_, Infallible>);
        ([("content-type", "text/event-stream")], Body::from_stream(chunks))
    };
    let routes = Router::new().route("/load", get(r#"{"requests": 0}"#)).route("/v1/chat/completions", post(infer));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let engine = listener.local_addr()?;
    tokio::spawn(axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes).into_future());

    let gateway = Process::start(&format!("gateway --engine {engine} --host 127.0.0.1 --port 18100 --peer-port 0"))?;
    let endpoint = Endpoint::new(client.clone(), GATEWAY.into());
    eventually(async || (endpoint.get("/load").await?["engines"] == 1).then_some(()).context("no engine")).await?;
    Ok((format!("http://{engine}"), gateway))
}

/// A prompt of 4 kB that no other request has.
async fn ask(client: &Client, url: &str, index: usize) -> Result<reqwest::Response> {
    let body = json!({"stream": true, "messages": [{"role": "user", "content": format!("{index:7} ").repeat(512)}]});
    Ok(client.post(format!("{url}/v1/chat/completions")).json(&body).send().await?.error_for_status()?)
}

pub async fn latency() -> Result<()> {
    let client = Client::builder().no_proxy().build()?;
    let (engine, _gateway) = start(&client, 1).await?;
    // After a pause every thread is asleep, and on a virtual machine each waking can take the host milliseconds.
    for (pace, pause) in [("back to back", None), ("1 ms apart", Some(Duration::from_millis(1)))] {
        let mut times = [Vec::new(), Vec::new()];
        for index in 0..REQUESTS {
            for (url, times) in [&engine, GATEWAY].into_iter().zip(&mut times) {
                OptionFuture::from(pause.map(sleep)).await;
                let start = Instant::now();
                ensure!(ask(&client, url, index).await?.text().await? == EVENT);
                times.push(start.elapsed());
            }
        }
        let [direct, routed] = times.map(Times::new);
        for (name, quantile) in [("p50", 0.5), ("p99", 0.99)] {
            let (direct, routed) = (direct.milliseconds(quantile), routed.milliseconds(quantile));
            println!("{pace}, {name}: {direct:.2} ms direct, {routed:.2} ms routed, {:.2} ms added", routed - direct);
        }
    }
    Ok(())
}

pub async fn memory() -> Result<()> {
    let client = &Client::builder().no_proxy().build()?;
    let (_, gateway) = start(client, EVENTS).await?;
    let opening = stream::iter(0..STREAMS).map(|index| ask(client, GATEWAY, index));
    let streams: Vec<_> = opening.buffer_unordered(64).try_collect().await?;
    let open = Endpoint::new(client.clone(), GATEWAY.into()).get("/load").await?["server_load"].take();
    let (start, cpu_before) = (Instant::now(), gateway.cpu_seconds()?);
    let texts = try_join_all(streams.into_iter().map(reqwest::Response::text)).await?;
    ensure!(texts.iter().all(|text| *text == EVENT.repeat(EVENTS)), "a stream was not whole");
    let cores = (gateway.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
    println!("{open} streams open at once, an event every {EVENT_GAP:?} on each, all whole");
    println!("peak memory {:.0} MB, {cores:.2} cores", gateway.peak_megabytes()?);
    Ok(())
}
