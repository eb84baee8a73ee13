//! Stands in for the engine where a test needs a load that no engine would report, or no model at all.
//! `GET /load` gives what was last sent to `POST /load`. `GET /args` gives the container's arguments.

use std::sync::Arc;

use axum::{Json, Router, extract::State, routing::get};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::Mutex,
};

type Reply = State<Arc<Mutex<String>>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let load = get(async |State(reply): Reply| reply.lock().await.clone())
        .post(async |State(reply): Reply, body: String| *reply.lock().await = body);
    let routes = Router::new()
        .route("/health", get("ok"))
        .route("/ready", get("ok"))
        .route("/load", load)
        .route("/args", get(Json(std::env::args().skip(1).collect::<Vec<_>>())))
        .with_state(Arc::new(Mutex::new(r#"{"server_load": 0}"#.to_owned())));
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(axum::serve(TcpListener::bind(("0.0.0.0", inflight_crds::PORT)).await?, routes).into_future());
    terminate.recv().await;
    Ok(())
}
