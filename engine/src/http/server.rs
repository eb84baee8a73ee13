//! The routes, and the server's life from listening to drained.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::chat::Chat;
use super::completions::Completions;
use super::error::ApiError;
use super::generate::generate;
use super::json::MAX_BODY_BYTES;
use super::{Api, admission, probes};

/// For the last bytes to leave, once every reply is complete.
const FLUSH_TIME: Duration = Duration::from_secs(2);

fn router(api: Arc<Api>) -> Router {
    let refuse = |status: StatusCode| {
        move |method: Method, uri: Uri| async move { ApiError::status(status, format!("no route for {method} {uri}")) }
    };
    let counted = || axum::middleware::from_fn_with_state(Arc::clone(&api), admission::admit);
    Router::new()
        .route("/v1/chat/completions", post(generate::<Chat>).route_layer(counted()))
        .route("/v1/completions", post(generate::<Completions>).route_layer(counted()))
        .route("/v1/models", get(probes::models))
        .route("/health", get(probes::health))
        .route("/ready", get(probes::ready))
        .route("/load", get(probes::load))
        .route("/metrics", get(probes::metrics))
        .fallback(refuse(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(api)
}

/// Serves until `stop`, then lets open requests finish until `deadline`, which is first polled after `stop`.
/// Probes are answered throughout.
pub async fn serve(
    listener: TcpListener,
    api: Api,
    stop: impl Future<Output = ()>,
    deadline: impl Future<Output = ()>,
) -> std::io::Result<()> {
    let (api, drained) = (Arc::new(api), CancellationToken::new());
    // Without this a token can wait 40 ms for the previous one's acknowledgement.
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    let server =
        axum::serve(listener, router(Arc::clone(&api))).with_graceful_shutdown(drained.clone().cancelled_owned());
    let server = tokio::spawn(server.into_future());

    stop.await;
    let open = || api.engine.load.read().server_load;
    info!("draining {} open requests", open());
    tokio::select! {
        biased;
        () = api.engine.load.drain() => {}
        () = deadline => {
            warn!("out of time; ending {} open requests with an error", open());
            api.cut_off.cancel();
        }
    }
    drained.cancel();
    match timeout(FLUSH_TIME, server).await {
        Ok(stopped) => stopped?,
        Err(_) => Ok(()),
    }
}
