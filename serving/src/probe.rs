//! Small, frequent reads from one pod, over one connection. It follows no proxy and no redirect.

use std::{net::SocketAddr, time::Duration};

use axum::http::request::Builder;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    Request, StatusCode,
    body::Bytes,
    client::conn::http1::{self, SendRequest},
    header::HOST,
};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: usize = 512 * 1024;

/// The operator puts these texts into a resource's status. They quote nothing from the reply, since every change of
/// text would cost a write to the API server.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error("gave no answer within {TIMEOUT:?}")]
    Timeout,
    #[error("refused the connection")]
    Refused,
    #[error("dropped the connection")]
    Dropped,
    #[error("answered {0}")]
    Status(StatusCode),
    #[error("answered without a count of 0 or more in `requests` or `server_load`")]
    Malformed,
}

/// Fetches JSON from one pod.
pub struct Probe {
    address: SocketAddr,
    /// Taken out for each call, so one that fails or is cut short closes the connection.
    connection: Option<SendRequest<Full<Bytes>>>,
}

impl Probe {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, connection: None }
    }

    pub async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, LoadError> {
        let body = self.send(Request::get(path), Vec::new()).await?;
        serde_json::from_slice(&body).map_err(|_| LoadError::Malformed)
    }

    /// The body of the reply, if that is a 200.
    pub async fn send(&mut self, head: Builder, body: Vec<u8>) -> Result<Bytes, LoadError> {
        tokio::time::timeout(TIMEOUT, self.fetch(head, body)).await.map_err(|_| LoadError::Timeout)?
    }

    async fn fetch(&mut self, head: Builder, body: Vec<u8>) -> Result<Bytes, LoadError> {
        let mut connection = match self.connection.take() {
            Some(connection) if !connection.is_closed() => connection,
            _ => self.connect().await?,
        };
        let request = head.header(HOST, self.address.to_string()).body(Full::from(body));
        let request = request.map_err(|_| LoadError::Malformed)?;
        connection.ready().await.map_err(|_| LoadError::Dropped)?;
        let response = connection.send_request(request).await.map_err(|_| LoadError::Dropped)?;
        if response.status() != StatusCode::OK {
            return Err(LoadError::Status(response.status()));
        }
        let body = match Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await {
            Ok(body) => body,
            Err(error) if error.is::<LengthLimitError>() => return Err(LoadError::Malformed),
            Err(_) => return Err(LoadError::Dropped),
        };
        self.connection = Some(connection);
        Ok(body.to_bytes())
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>, LoadError> {
        let stream = TcpStream::connect(self.address).await.map_err(|_| LoadError::Refused)?;
        // The operator keeps thousands of these open, and a reply is small.
        let handshake = http1::Builder::new().read_buf_exact_size(Some(2048)).handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(|_| LoadError::Dropped)?;
        tokio::spawn(driver);
        Ok(sender)
    }
}
