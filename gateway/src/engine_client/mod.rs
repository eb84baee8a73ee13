//! hyper's pooled HTTP/1.1 client, set up for calls to engines.

mod socket;
#[cfg(test)]
mod tests;
mod upload;

use std::{net::SocketAddr, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::{
        self, Request, Response, Uri,
        uri::{PathAndQuery, Scheme},
    },
};
use hyper_util::{
    client::legacy::{self, Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use inflight_serving::hold_until_sent;
use socket::EngineSocket;
use tokio::net::TcpStream;
use tower::util::MapResponse;
use upload::Upload;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// vLLM closes a connection that has been idle for 5 s. A request sent just then would be lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// The limit for a reply's headers, and for what hyper holds of a request's body.
const MAX_BUFFER_BYTES: usize = 256 << 10;

// A node that dies closes no connection. TCP notices it in 9 + 3 * 2 = 15 s, however long a reply may take.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(9);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(2);
const KEEPALIVE_PROBES: u32 = 3;
/// TCP sends no keepalive probes while data is unacknowledged. This gives that case the same limit.
#[cfg(target_os = "linux")]
const UNACKNOWLEDGED_TIMEOUT: Duration = Duration::from_secs(15);

type Connector = MapResponse<HttpConnector, fn(TokioIo<TcpStream>) -> EngineSocket>;

pub struct EngineClient(Client<Connector, Body>);

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// The engine has seen nothing of the request.
    #[error("cannot connect: {0:#}")]
    Unreachable(anyhow::Error),
    /// The engine may have seen the request.
    #[error("no reply: {0:#}")]
    Disconnected(anyhow::Error),
}

impl EngineClient {
    pub fn new() -> Self {
        let mut tcp = HttpConnector::new();
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE_IDLE));
        tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(UNACKNOWLEDGED_TIMEOUT));
        let connector: Connector = MapResponse::new(tcp, EngineSocket);

        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(MAX_BUFFER_BYTES)
            .build(connector);
        Self(client)
    }

    /// Returns with the reply's headers. Dropping the future, or the reply before its end, closes the connection, which
    /// makes the engine stop the request.
    ///
    /// The body's parts are sent one after another. The request must state its `Content-Length`. hyper sends it again only if a pooled connection closed before any of it was written.
    pub async fn send(&self, engine: SocketAddr, request: Request<Vec<Bytes>>) -> Result<Response<Body>, SendError> {
        let (mut head, body) = request.into_parts();
        head.uri = uri_at(engine, &head.uri).map_err(|error| SendError::Unreachable(error.into()))?;
        let upload = Upload::new(body);
        let response = self.0.request(Request::from_parts(head, upload.body())).await?;
        // An engine may begin its reply before it has the whole body.
        Ok(hold_until_sent(response.map(Body::new), upload))
    }
}

/// Keeps only the path and query of the client's URI, so that the client has no say in where the request goes.
fn uri_at(engine: SocketAddr, requested: &Uri) -> Result<Uri, http::Error> {
    let path = requested.path_and_query().cloned().unwrap_or_else(|| PathAndQuery::from_static("/"));
    Uri::builder().scheme(Scheme::HTTP).authority(engine.to_string()).path_and_query(path).build()
}

impl From<legacy::Error> for SendError {
    fn from(error: legacy::Error) -> Self {
        if error.is_connect() { Self::Unreachable(error.into()) } else { Self::Disconnected(error.into()) }
    }
}
