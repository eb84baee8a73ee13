//! `GET /load` gives what was last sent to `POST /load`. `GET /args` gives the container's arguments.

use std::sync::Arc;

use axum::{Json, Router, extract::State, routing::get};
use tokio::sync::Mutex;

type Reply = State<Arc<Mutex<String>>>;

pub fn routes() -> Router {
    let load = get(async |State(reply): Reply| reply.lock().await.clone())
        .post(async |State(reply): Reply, body: String| *reply.lock().await = body);
    Router::new()
        .route("/health", get("ok"))
        .route("/ready", get("ok"))
        .route("/load", load)
        .route("/args", get(Json(std::env::args().skip(1).collect::<Vec<_>>())))
        .with_state(Arc::new(Mutex::new(r#"{"server_load": 0}"#.to_owned())))
}
