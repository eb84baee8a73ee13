//! One call to `/load`.

use std::{net::SocketAddr, time::Duration};

use reqwest::{Client, StatusCode, redirect};
use serde::Deserialize;

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_REPLY_BYTES: usize = 64 * 1024;

/// The part of a `/load` reply that scaling needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Reply")]
pub struct Load {
    pub requests: u32,
}

#[derive(Deserialize)]
struct Reply {
    requests: Option<u32>,
    server_load: Option<u32>,
}

impl TryFrom<Reply> for Load {
    type Error = &'static str;

    fn try_from(reply: Reply) -> Result<Self, Self::Error> {
        let requests = reply.requests.or(reply.server_load).ok_or("it has neither `requests` nor `server_load`")?;
        Ok(Self { requests })
    }
}

/// These texts reach a condition, so they quote nothing from the reply: a cause that changed would be an API write.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error("gave no answer within {TIMEOUT:?}")]
    Timeout,
    #[error("refused or dropped the connection")]
    Connection,
    #[error("answered {0}")]
    Status(StatusCode),
    #[error("answered without a count of 0 or more in `requests` or `server_load`")]
    Malformed,
}

impl From<reqwest::Error> for LoadError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() { Self::Timeout } else { Self::Connection }
    }
}

/// A client that talks to the pod and nothing else: no proxy from the environment, and no redirect.
pub fn client() -> reqwest::Result<Client> {
    Client::builder().timeout(TIMEOUT).no_proxy().redirect(redirect::Policy::none()).build()
}

pub async fn fetch(client: &Client, address: SocketAddr) -> Result<Load, LoadError> {
    let mut response = client.get(format!("http://{address}/load")).send().await?;
    if response.status() != StatusCode::OK {
        return Err(LoadError::Status(response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(LoadError::Malformed);
        }
    }
    serde_json::from_slice(&body).map_err(|_| LoadError::Malformed)
}
