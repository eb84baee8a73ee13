//! Makes requests on a test's behalf. Unlike the API server's proxy, it goes through DNS and kube-proxy, keeps its
//! connections, and passes credentials on.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Json, Router,
    extract::{Path, State},
    routing::post,
};
use inflight_e2e::{Call, Endpoint, Reply, Tally};
use parking_lot::Mutex;
use reqwest::{Client, Identity};
use serde_json::json;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const CLIENTS: u64 = 4;

struct Traffic {
    stop: CancellationToken,
    clients: JoinSet<Tally>,
}

type Running = State<Arc<Mutex<HashMap<String, Traffic>>>>;

pub fn routes() -> Router {
    let call = async |Json(call)| fetch(call).await.map(Json).map_err(|error| format!("{error:#}"));
    Router::new()
        .route("/call", post(call))
        .route("/traffic/{service}/start", post(start))
        .route("/traffic/{service}/stop", post(stop))
        .with_state(Arc::default())
}

async fn fetch(call: Call) -> Result<Reply> {
    // What is under test is whom the server believes.
    let mut client = Client::builder().tls_danger_accept_invalid_certs(true).tls_certs_only([]);
    if let Some(pem) = call.identity {
        client = client.identity(Identity::from_pem(pem.as_bytes())?);
    }
    let client = client.build()?;
    let mut request = call.body.map_or_else(|| client.get(&call.url), |body| client.post(&call.url).json(&body));
    for (name, value) in call.headers {
        request = request.header(name, value);
    }
    let response = request.send().await?;
    Ok(Reply { status: response.status().as_u16(), body: response.text().await? })
}

/// Each client streams one answer after another, for about 1 to 8 s each, and never retries.
async fn start(State(running): Running, Path(service): Path<String>) {
    let (stop, mut clients) = (CancellationToken::new(), JoinSet::new());
    for client in 0..CLIENTS {
        let (stop, url) = (stop.clone(), format!("http://{service}:{}", inflight_crds::PORT));
        clients.spawn(async move {
            let mut tally = Tally::default();
            let endpoint = Endpoint::new(Client::builder().tls_certs_only([]).build().unwrap_or_default(), url);
            while !stop.is_cancelled() {
                match endpoint.chat("1 2 3", json!({"max_tokens": 50 << client})).await {
                    Ok(answer) if answer.completion_tokens == 50 << client => tally.whole += 1,
                    outcome => {
                        tally.failures.push(outcome.map_or_else(|error| format!("{error:#}"), |it| format!("{it:?}")));
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                }
            }
            tally
        });
    }
    running.lock().insert(service, Traffic { stop, clients });
}

async fn stop(State(running): Running, Path(service): Path<String>) -> Json<Tally> {
    let (traffic, mut total) = (running.lock().remove(&service), Tally::default());
    if let Some(Traffic { stop, clients }) = traffic {
        stop.cancel();
        for tally in clients.join_all().await {
            total.whole += tally.whole;
            total.failures.extend(tally.failures);
        }
    }
    Json(total)
}
