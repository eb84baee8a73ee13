//! A hub of the test's own, with faults that a test turns on.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::RwLock;

use crate::support::{engine, merged, tiny_copy};

pub const MODEL: &str = "owner/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const NEWER_COMMIT: &str = "fedcba9876543210fedcba9876543210fedcba98";
pub const WEIGHTS: &str = "model.safetensors";
/// What a hub that stalls sends of the weights first.
pub const BYTES_BEFORE_STALL: usize = 1000;

/// Those of downloads touch only the weights.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Gated,
    NeverAnswers,
    /// Answers the next call with 429.
    RateLimitsOnce,
    /// Announces the weights, then sends an error page in their place.
    SendsErrorPage,
    /// Sends the start of the weights and no more, unless asked for a range.
    Stalls,
    /// The same, but answers a range with the whole file.
    StallsAndIgnoresRanges,
    /// Never says how long the weights are, and sends half of them.
    EndsEarly,
    /// Answers 403 in place of 404.
    ForbidsUnknownFiles,
    /// Redirects to another origin, with a body and without `X-Linked-Size`.
    Redirects,
    /// Says that the weights are in Xet, which it does not carry.
    LacksXet,
}

#[derive(Default)]
pub struct HubState {
    pub fault: Fault,
    pub commit: &'static str,
    /// By repository and name, such as `owner/tiny/config.json`.
    pub files: BTreeMap<String, Vec<u8>>,
    /// A line for each call, such as `GET owner/tiny/model.safetensors bytes=1000-`.
    calls: Vec<String>,
}

pub struct Hub {
    url: String,
    cdn_url: String,
    state: Mutex<HubState>,
    /// While a test holds this, downloads of the weights wait.
    pub gate: RwLock<()>,
    pub home: TempDir,
}

impl Hub {
    pub async fn start(fault: Fault) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let cdn_listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut state = HubState { fault, commit: COMMIT, ..HubState::default() };
        let folder = tiny_copy("mistral");
        for entry in folder.path().read_dir().unwrap().flatten() {
            state
                .files
                .insert(format!("{MODEL}/{}", entry.file_name().display()), std::fs::read(entry.path()).unwrap());
        }
        let hub = Arc::new(Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            cdn_url: format!("http://{}", cdn_listener.local_addr().unwrap()),
            state: Mutex::new(state),
            gate: RwLock::default(),
            home: TempDir::new().unwrap(),
        });
        let routes = axum::Router::new()
            .route("/{owner}/{repo}/resolve/{revision}/{*name}", get(resolve))
            .route("/api/models/{owner}/{repo}/xet-read-token/{commit}", get(xet_token));
        tokio::spawn(axum::serve(listener, routes.with_state(Arc::clone(&hub))).into_future());
        let cdn_routes = axum::Router::new().route("/{*path}", get(cdn));
        tokio::spawn(axum::serve(cdn_listener, cdn_routes.with_state(Arc::clone(&hub))).into_future());
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, HubState> {
        self.state.lock()
    }

    pub fn change_config(&self, changes: &serde_json::Value) {
        let mut state = self.state();
        let file = state.files.get_mut(&format!("{MODEL}/config.json")).unwrap();
        *file = merged(&serde_json::from_slice(file).unwrap(), changes).to_string().into_bytes();
    }

    pub fn calls_with(&self, words: &str) -> Vec<String> {
        self.state().calls.iter().filter(|call| call.contains(words)).cloned().collect()
    }

    pub fn engine(&self) -> Command {
        self.engine_of(MODEL)
    }

    pub fn engine_of(&self, model: &str) -> Command {
        self.as_only_hub_of(engine(model))
    }

    pub fn as_only_hub_of(&self, mut command: Command) -> Command {
        command.env_clear().env("HF_ENDPOINT", &self.url).env("HF_HOME", self.home.path());
        command
    }

    /// `path` in the model's part of the cache.
    pub fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--owner--tiny").join(path)
    }

    pub fn has_cached_the_weights(&self) -> bool {
        let state = self.state();
        let cached = std::fs::read(self.cached(&format!("snapshots/{}/{WEIGHTS}", state.commit)));
        cached.ok().as_ref() == state.files.get(&format!("{MODEL}/{WEIGHTS}"))
    }
}

async fn resolve(
    State(hub): State<Arc<Hub>>,
    Path((owner, repo, _, name)): Path<(String, String, String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    let path = format!("{owner}/{repo}/{name}");
    let range = headers.get("range").map_or("", |range| range.to_str().unwrap());
    hub.state().calls.push(format!("{method} {path} {range}").trim_end().to_owned());
    let fault = hub.state().fault;
    match fault {
        Fault::Gated if headers.get("authorization").is_none_or(|token| token != "Bearer letmein") => {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        Fault::NeverAnswers => return std::future::pending().await,
        Fault::RateLimitsOnce => {
            hub.state().fault = Fault::None;
            return (StatusCode::TOO_MANY_REQUESTS, [("ratelimit", r#""resolvers";r=0;t=1"#)]).into_response();
        }
        _ => {}
    }
    let commit = [("x-repo-commit", hub.state().commit)];
    let Some(bytes) = hub.state().files.get(&path).cloned() else {
        let status = if fault == Fault::ForbidsUnknownFiles { StatusCode::FORBIDDEN } else { StatusCode::NOT_FOUND };
        return (status, commit).into_response();
    };
    let etag: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    if name != WEIGHTS {
        return (commit, [("etag", etag)], bytes).into_response();
    }
    let response = match fault {
        Fault::Redirects => {
            let headers = [("location", format!("{}/{path}", hub.cdn_url)), ("x-linked-etag", etag)];
            return (StatusCode::FOUND, commit, headers, "Found. Redirecting").into_response();
        }
        Fault::EndsEarly => {
            Body::from_stream(stream::iter([io::Result::Ok(bytes[..bytes.len() / 2].to_vec())])).into_response()
        }
        Fault::LacksXet => ([("x-xet-hash", &etag)], bytes).into_response(),
        _ if method == Method::HEAD => bytes.into_response(),
        _ => {
            drop(hub.gate.read().await);
            download(fault, bytes, range)
        }
    };
    (commit, [("etag", etag)], response).into_response()
}

fn download(fault: Fault, bytes: Vec<u8>, range: &str) -> Response {
    let start = range.trim_start_matches("bytes=").trim_end_matches('-').parse::<usize>().ok();
    match (fault, start) {
        (Fault::SendsErrorPage, _) => "try later".into_response(),
        (Fault::Stalls | Fault::StallsAndIgnoresRanges, None) => {
            let sent = stream::iter([io::Result::Ok(bytes[..BYTES_BEFORE_STALL].to_vec())]);
            Body::from_stream(sent.chain(stream::pending())).into_response()
        }
        (Fault::StallsAndIgnoresRanges, _) | (_, None) => bytes.into_response(),
        (_, Some(start)) => {
            let range = format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len());
            (StatusCode::PARTIAL_CONTENT, [("content-range", range)], bytes[start..].to_vec()).into_response()
        }
    }
}

async fn cdn(State(hub): State<Arc<Hub>>, Path(path): Path<String>, headers: HeaderMap) -> Vec<u8> {
    let mut state = hub.state();
    state.calls.push(format!("CDN with token: {}", headers.contains_key("authorization")));
    state.files[&path].clone()
}

async fn xet_token(State(hub): State<Arc<Hub>>) -> StatusCode {
    hub.state().calls.push("Xet".to_owned());
    StatusCode::NOT_FOUND
}
