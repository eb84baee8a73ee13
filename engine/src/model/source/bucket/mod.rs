//! Finds a model in a bucket: `s3://`, `gs://` or `az://`.
//!
//! It goes into the hub cache as if it were a repository. One listing of its folder stands for a commit, so a changed
//! object makes a new snapshot, and the unchanged ones are shared.

mod download;
mod errors;
mod store;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object_store::ObjectMeta;
use tracing::warn;

use self::errors::Changed;
use self::store::Store;
use super::ModelFolder;
use super::cache::{RepoCache, or_cached};
use super::needs::{Fetcher, FolderCheck, Needs, within};

/// A bucket has no revisions, so the cache has this one ref.
const REF: &str = "main";
/// How long a store may take to list the folder, when there is a copy to serve instead.
const TIMEOUT_WITH_CACHE: Duration = Duration::from_secs(5);
/// Objects that change while they are fetched cost a try each time.
const MAX_TRIES: usize = 3;

/// By their names within the folder.
type Objects = BTreeMap<String, ObjectMeta>;

pub async fn locate(cache_root: &Path, url: &str, needs: Needs, check_config: FolderCheck<'_>) -> Result<ModelFolder> {
    let store = Store::open(url)?;
    let cache = RepoCache::new(cache_root, &store.repo_id);
    let cached = cache.snapshot_of(REF).filter(|folder| !needs.newest && needs.are_met_by(folder));
    let time_to_list = if cached.is_some() { Some(TIMEOUT_WITH_CACHE) } else { needs.time_to_answer() };
    let newest_snapshot = async || {
        let objects = within(time_to_list, store.list()).await?;
        ensure!(
            !objects.is_empty(),
            "there are no objects in that folder; the URL must name the folder that has {}",
            needs.first_file()
        );
        let mut snapshot = Snapshot { store: &store, cache: &cache, id: snapshot_id(&objects), objects };
        needs.fetch(&mut snapshot, check_config).await?;
        Ok(cache.finish_snapshot(REF, &snapshot.id))
    };

    let mut newest = newest_snapshot().await;
    for _ in 1..MAX_TRIES {
        let Some(error) = newest.as_ref().err().filter(|error| error.is::<Changed>()) else { break };
        warn!("{url}: {error:#}; starting again");
        newest = newest_snapshot().await;
    }
    or_cached(newest, cached, url).with_context(|| format!("cannot get {url}"))
}

struct Snapshot<'a> {
    store: &'a Store,
    cache: &'a RepoCache,
    id: String,
    objects: Objects,
}

impl Fetcher for Snapshot<'_> {
    fn folder(&self) -> ModelFolder {
        self.cache.snapshot(&self.id)
    }

    async fn fetch(&mut self, name: &str) -> Result<bool> {
        let Some(object) = self.objects.get(name) else { return Ok(false) };
        if self.folder().has(name) {
            return Ok(true);
        }
        let blob = blob_id(name, object);
        let _lock = self.cache.lock_blob(&blob, name).await?;
        // Looked for under the lock, whose last holder may have fetched it.
        if !self.cache.blob(&blob).metadata().is_ok_and(|file| file.len() == object.size) {
            let fetching = download::fetch_blob(self.store, self.cache, name, object, &blob);
            fetching.await.with_context(|| format!("fetching {name} failed"))?;
        }
        self.cache.link(&self.id, name, &blob)?;
        Ok(true)
    }
}

/// It differs whenever the object's bytes may. Without an ETag, only the time can tell.
fn blob_id(name: &str, object: &ObjectMeta) -> String {
    let version = object.e_tag.clone().unwrap_or_else(|| object.last_modified.to_rfc3339());
    short_hash(&format!("{name} {} {version}", object.size))
}

fn snapshot_id(objects: &Objects) -> String {
    short_hash(&objects.iter().map(|(name, object)| blob_id(name, object)).collect::<String>())
}

/// As long as a commit's.
fn short_hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..40].to_owned()
}
