//! Finds a model in the hub cache or on the hub.
//!
//! `download` brings one file into the cache, through `xet` or through the plain HTTP of `client`. The cache and the
//! `settings` are those of Python's `huggingface_hub`.

mod client;
mod download;
mod partial_file;
mod retry;
mod settings;
mod xet;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use self::client::RepoClient;
use self::download::Downloader;
use self::retry::RetryPolicy;
pub use self::settings::HubSettings;
use super::ModelFolder;
use super::cache::{RepoCache, or_cached};
use super::folder::is_inside;
use super::needs::{FolderCheck, Needs, within};

/// How long the hub may take to name the current commit. A firewall that drops packets never answers.
const TIMEOUT_WITH_CACHE: Duration = Duration::from_secs(2);

pub async fn locate(
    settings: &HubSettings,
    name: &str,
    revision: &str,
    needs: Needs,
    check_config: FolderCheck<'_>,
) -> Result<ModelFolder> {
    ensure!(is_hub_id(name), "{name:?} is neither a folder nor a hub id such as owner/name");
    ensure!(is_inside(revision), "the revision {revision:?} is not a branch, tag or commit");
    let cache = RepoCache::new(&settings.cache, name);
    let cached = cache.snapshot_of(revision).filter(|folder| needs.are_met_by(folder));
    if settings.offline {
        let cache = settings.cache.display();
        return cached.with_context(|| format!("HF_HUB_OFFLINE is set, and {name} at {revision} is not in {cache}"));
    }

    let cached = cached.filter(|_| !needs.newest);
    let time_to_answer = if cached.is_some() { Some(TIMEOUT_WITH_CACHE) } else { needs.time_to_answer() };
    let policy = if time_to_answer.is_some() { RetryPolicy::Brief } else { RetryPolicy::Patient };
    let client = RepoClient::new(settings, name, policy)?;
    // All files come from one commit, even if the branch moves meanwhile.
    let newest = async {
        let commit = within(time_to_answer, current_commit(&client, revision, needs.first_file())).await?;
        needs.fetch(&mut Downloader::new(&client, &cache, &commit, settings.use_xet), check_config).await?;
        Ok(cache.finish_snapshot(revision, &commit))
    };
    or_cached(newest.await, cached, name)
        .with_context(|| format!("cannot get {name} at {revision} from {}", client.origin()))
}

/// The commit that `revision` names now, which the hub gives with any `file` of it.
async fn current_commit(client: &RepoClient, revision: &str, file: &str) -> Result<String> {
    match client.metadata(revision, file).await? {
        client::Lookup::Found(metadata) => Ok(metadata.commit),
        client::Lookup::Missing { .. } => Err(anyhow!("there is no such model or revision, or it has no {file}")),
    }
}

/// `name` or `owner/name`.
fn is_hub_id(text: &str) -> bool {
    text.splitn(2, '/').all(|part| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    })
}
