//! Brings one file of a commit into its snapshot.

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Response, StatusCode};
use tokio::time::timeout;
use tracing::{debug, warn};

use super::client::{FileMetadata, Forbidden, Lookup, RepoClient, connection_error, content_length, header};
use super::partial_file::{Damaged, PartialFile};
use super::retry::{Backoff, transient};
use super::xet;
use crate::model::ModelFolder;
use crate::model::source::cache::RepoCache;
use crate::model::source::needs::Fetcher;

pub struct Downloader<'a> {
    client: &'a RepoClient,
    cache: &'a RepoCache,
    commit: &'a str,
    /// Turned off by Xet's first failure.
    use_xet: bool,
}

impl Fetcher for Downloader<'_> {
    fn folder(&self) -> ModelFolder {
        self.cache.snapshot(self.commit)
    }

    /// The hub is asked only if the cache does not know.
    async fn fetch(&mut self, name: &str) -> Result<bool> {
        if self.folder().has(name) {
            return Ok(true);
        }
        if self.cache.is_recorded_missing(self.commit, name) {
            return Ok(false);
        }
        self.fetch_from_hub(name).await.with_context(|| format!("fetching {name} failed"))
    }

    /// A mirror may forbid the paths that it does not know.
    async fn fetch_optional(&mut self, name: &str) -> Result<()> {
        match self.fetch(name).await {
            Err(error) if error.is::<Forbidden>() => warn!("doing without {name}, which the hub does not let us read"),
            outcome => _ = outcome?,
        }
        Ok(())
    }
}

impl<'a> Downloader<'a> {
    pub fn new(client: &'a RepoClient, cache: &'a RepoCache, commit: &'a str, use_xet: bool) -> Self {
        Self { client, cache, commit, use_xet }
    }

    async fn fetch_from_hub(&mut self, name: &str) -> Result<bool> {
        let metadata = match self.client.metadata(self.commit, name).await? {
            Lookup::Found(metadata) => metadata,
            Lookup::Missing { is_certain } => {
                if is_certain && let Err(error) = self.cache.record_missing(self.commit, name) {
                    debug!("the next start will ask for {name} again: {error:#}");
                }
                return Ok(false);
            }
        };
        let _lock = self.cache.lock_blob(&metadata.etag, name).await?;
        // Looked for under the lock, whose last holder may have fetched it.
        let blob = self.cache.blob(&metadata.etag).metadata();
        if !blob.is_ok_and(|blob| metadata.size.is_none_or(|size| size == blob.len())) {
            self.fetch_blob(name, &metadata).await?;
        }
        self.cache.link(self.commit, name, &metadata.etag)?;
        Ok(true)
    }

    async fn fetch_blob(&mut self, name: &str, metadata: &FileMetadata) -> Result<()> {
        match self.complete_partial_file(name, metadata).await {
            Err(error) if error.is::<Damaged>() => {
                warn!("{name}: {error}; fetching it again");
                self.complete_partial_file(name, metadata).await
            }
            outcome => outcome,
        }
    }

    async fn complete_partial_file(&mut self, name: &str, metadata: &FileMetadata) -> Result<()> {
        let mut file = PartialFile::open(self.cache, name, metadata)?;
        if self.use_xet
            && let (Some(hash), Some(size)) = (&metadata.xet_hash, metadata.size)
            && !file.is_whole()
            && let Err(error) = xet::append_rest(self.client, self.commit, hash, size, &mut file).await
        {
            warn!("{name}: Xet failed, so plain HTTP takes over (HF_HUB_DISABLE_XET=1 begins with it): {error:#}");
            self.use_xet = false;
        }

        let mut backoff = Backoff::new(self.client.policy);
        let mut most_bytes = file.num_bytes();
        while !file.is_whole() {
            let Err(error) = self.append_rest(name, &mut file).await else { break };
            // Only tries that get no further count.
            if file.num_bytes() > most_bytes {
                most_bytes = file.num_bytes();
                backoff = Backoff::new(self.client.policy);
            }
            backoff.wait(name, error).await?;
        }
        file.finish().await
    }

    /// One try over plain HTTP.
    async fn append_rest(&self, name: &str, file: &mut PartialFile<'_>) -> Result<()> {
        let mut response = self.client.get(self.commit, name, file.num_bytes()).await?;
        align(file, &response)?;
        file.begin_part();
        let limit = self.client.download_timeout;
        let stalled = |_| transient(format!("no data for {limit:?} (HF_HUB_DOWNLOAD_TIMEOUT)"));
        while let Some(bytes) = timeout(limit, response.chunk()).await.map_err(stalled)?.map_err(connection_error)? {
            file.append(&bytes)?;
        }
        if response.status() == StatusCode::PARTIAL_CONTENT && file.size().is_some_and(|size| file.num_bytes() < size) {
            return Err(transient("the hub sent only a part of the rest"));
        }
        Ok(())
    }
}

/// Makes `file` end where the body of `response` begins.
fn align(file: &mut PartialFile<'_>, response: &Response) -> Result<()> {
    let (start, size) = match response.status() {
        StatusCode::OK => (Some(0), content_length(response)),
        StatusCode::PARTIAL_CONTENT => content_range(response),
        StatusCode::RANGE_NOT_SATISFIABLE => (None, None),
        status => bail!("the hub answered {status}"),
    };
    match (size, file.size()) {
        // Such as a proxy's error page. What has arrived so far is kept.
        (Some(sent), Some(size)) if sent != size => {
            return Err(anyhow!("it arrived with {sent} of {size} bytes and was discarded; try again"));
        }
        (Some(sent), None) => file.set_size(sent),
        _ => {}
    }
    if start == Some(file.num_bytes()) {
        return Ok(());
    }
    file.clear()?;
    if start == Some(0) { Ok(()) } else { Err(transient("the hub cannot resume it")) }
}

/// The first byte and the file's size, from `bytes 100-999/1000`.
fn content_range(response: &Response) -> (Option<u64>, Option<u64>) {
    let range = header(response, "content-range").unwrap_or_default().trim_start_matches("bytes ");
    let start = range.split_once('-').and_then(|(start, _)| start.parse().ok());
    let size = range.split_once('/').and_then(|(_, size)| size.parse().ok());
    (start, size)
}
