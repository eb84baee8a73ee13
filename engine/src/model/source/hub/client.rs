//! HTTP calls for one repository's files.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, ETAG, HeaderMap, HeaderValue, LOCATION, RANGE};
use reqwest::{Method, Response, StatusCode, Url, redirect};
use tokio::time::timeout;

use super::HubSettings;
use super::retry::{Backoff, RetryPolicy, Transient, requested_wait, transient};
use crate::model::source::folder::is_inside;

const MAX_REDIRECTS: usize = 10;
/// As in Python. A mirror may fetch a file for itself before it answers.
const MIN_METADATA_TIMEOUT_WITHOUT_CACHE: Duration = Duration::from_secs(60);
/// A mirror may redirect there, for a gated model too.
const HUB_ORIGIN: &str = "https://huggingface.co";

const COMMIT: &str = "x-repo-commit";
/// These two describe the file, on a redirect whose own `ETag` and `Content-Length` describe the redirect.
const LINKED_ETAG: &str = "x-linked-etag";
const LINKED_SIZE: &str = "x-linked-size";
const XET_HASH: &str = "x-xet-hash";

pub struct RepoClient {
    http: reqwest::Client,
    endpoint: Url,
    repo_id: String,
    /// Empty without a token.
    pub authorization: HeaderMap,
    pub policy: RetryPolicy,
    metadata_timeout: Duration,
    pub download_timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("it is gated, private or misspelt; set HF_TOKEN to a token that may read it (the hub answered {0})")]
pub struct Forbidden(StatusCode);

pub enum Lookup {
    Found(FileMetadata),
    /// The hub names the commit that lacks the file. A 404 that does not may be a proxy's, and pass.
    Missing {
        is_certain: bool,
    },
}

pub struct FileMetadata {
    pub commit: String,
    pub etag: String,
    pub size: Option<u64>,
    pub xet_hash: Option<String>,
}

impl RepoClient {
    pub fn new(settings: &HubSettings, repo_id: &str, policy: RetryPolicy) -> Result<Self> {
        let endpoint = Url::parse(&settings.endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut authorization = HeaderMap::new();
        if let Some(token) = &settings.token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}")).context("HF_TOKEN is not one line")?;
            value.set_sensitive(true);
            authorization.insert(AUTHORIZATION, value);
        }
        let metadata_timeout = match policy {
            RetryPolicy::Brief => settings.metadata_timeout,
            RetryPolicy::Patient => settings.metadata_timeout.max(MIN_METADATA_TIMEOUT_WITHOUT_CACHE),
        };
        let http = reqwest::Client::builder()
            .user_agent(concat!("inflight-engine/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            // Over HTTP/2 the next try would share the connection that has just stalled.
            .http1_only();
        Ok(Self {
            http: http.build().context("cannot set up the hub client")?,
            endpoint: endpoint.context("HF_ENDPOINT is not a URL such as https://huggingface.co")?,
            repo_id: repo_id.to_owned(),
            authorization,
            policy,
            metadata_timeout,
            download_timeout: settings.download_timeout,
        })
    }

    /// For messages: it has no password.
    pub fn origin(&self) -> String {
        self.endpoint.origin().ascii_serialization()
    }

    pub async fn metadata(&self, revision: &str, name: &str) -> Result<Lookup> {
        let mut backoff = Backoff::new(self.policy);
        loop {
            match self.send(Method::HEAD, self.file_url(revision, name), HeaderMap::new()).await {
                Ok(response) => return read_metadata(&response),
                Err(error) => backoff.wait(name, error).await?,
            }
        }
    }

    /// One try for the bytes from `offset` on. A server may send the whole file instead.
    pub async fn get(&self, commit: &str, name: &str, offset: u64) -> Result<Response> {
        let mut headers = HeaderMap::new();
        if offset > 0 {
            headers.insert(RANGE, format!("bytes={offset}-").try_into()?);
        }
        self.send(Method::GET, self.file_url(commit, name), headers).await
    }

    pub fn xet_token_url(&self, commit: &str) -> Url {
        self.url(["api", "models"].into_iter().chain(self.repo_id.split('/')).chain(["xet-read-token", commit]))
    }

    fn file_url(&self, revision: &str, name: &str) -> Url {
        self.url(self.repo_id.split('/').chain(["resolve", revision]).chain(name.split('/')))
    }

    fn url<'a>(&self, segments: impl Iterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// Follows redirects. A HEAD ends at the one that describes the file, since a CDN does not know the commit.
    async fn send(&self, method: Method, mut url: Url, headers: HeaderMap) -> Result<Response> {
        let limit = if method == Method::HEAD { self.metadata_timeout } else { self.download_timeout };
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.http.request(method.clone(), url.clone()).headers(headers.clone());
            if self.is_hub(&url) {
                request = request.headers(self.authorization.clone());
            }
            let response = timeout(limit, request.header(ACCEPT_ENCODING, "identity").send()).await;
            let response = response.map_err(|_| transient(format!("no answer in {limit:?}")))?;
            let response = check_status(response.map_err(connection_error)?)?;
            let location = header(&response, LOCATION.as_str());
            let Some(location) = location.filter(|_| response.status().is_redirection()) else { return Ok(response) };
            url = url.join(location).context("the hub redirects to something that is not a URL")?;
            let has = |name: &str| response.headers().contains_key(name);
            if method == Method::HEAD && has(COMMIT) && (has(LINKED_ETAG) || !self.is_hub(&url)) {
                return Ok(response);
            }
        }
        bail!("the hub redirects more than {MAX_REDIRECTS} times")
    }

    fn is_hub(&self, url: &Url) -> bool {
        url.origin() == self.endpoint.origin() || url.origin().ascii_serialization() == HUB_ORIGIN
    }
}

/// Without its URL, which may be signed.
pub fn connection_error(error: reqwest::Error) -> anyhow::Error {
    transient(format!("{:#}", anyhow!(error.without_url())))
}

/// The caller gives 404 and 416 their meaning.
fn check_status(response: Response) -> Result<Response> {
    let status = response.status();
    let cause = format!("the hub answered {status}");
    match status.as_u16() {
        200..=399 | 404 | 416 => Ok(response),
        401 | 403 => Err(Forbidden(status).into()),
        408 | 429 | 500..=599 => Err(Transient { cause, requested_wait: requested_wait(response.headers()) }.into()),
        _ => bail!(cause),
    }
}

fn read_metadata(response: &Response) -> Result<Lookup> {
    let commit = header(response, COMMIT);
    if response.status() == StatusCode::NOT_FOUND {
        return Ok(Lookup::Missing { is_certain: commit.is_some() });
    }
    let commit = commit.context("the answer has no X-Repo-Commit, so it is not a hub's; check HF_ENDPOINT")?;
    let etag = header(response, LINKED_ETAG).or(header(response, ETAG.as_str())).context("the answer has no ETag")?;
    let etag = etag.trim_start_matches("W/").trim_matches('"');
    for name in [commit, etag] {
        ensure!(is_inside(name) && !name.contains('/'), "the hub sent {name:?}, which cannot name a file in the cache");
    }
    let mut size = header(response, LINKED_SIZE).and_then(|size| size.parse().ok());
    if size.is_none() && !response.status().is_redirection() {
        // Some servers answer every HEAD with a length of 0.
        size = content_length(response).filter(|&length| length > 0);
    }
    let xet_hash = header(response, XET_HASH).map(str::to_owned);
    Ok(Lookup::Found(FileMetadata { commit: commit.to_owned(), etag: etag.to_owned(), size, xet_hash }))
}

pub fn content_length(response: &Response) -> Option<u64> {
    header(response, CONTENT_LENGTH.as_str())?.parse().ok()
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
