//! Finds a model in a folder, in the hub cache or on the hub. The cache is the one that the Python tools use.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepository, HFResult, RepoTypeModel};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value};
use tokio::time::timeout;
use tracing::{info, warn};

use super::ModelFolder;
use super::folder::{
    CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, SPECIAL_TOKENS, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS_INDEX,
};

/// How long the hub may take to name the current commit. A firewall that drops packets never answers.
const PATIENCE_WITH_CACHE: Duration = Duration::from_secs(2);
const PATIENCE_WITHOUT_CACHE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Everything,
    NoWeights,
}

pub struct Hub {
    pub revision: String,
    pub cache: Option<PathBuf>,
    pub token: Option<String>,
    pub offline: bool,
    pub config_overrides: Map<String, Value>,
}

impl Hub {
    /// `model` is a folder or a hub id.
    pub async fn locate(&self, model: &str, needs: Needs) -> Result<ModelFolder> {
        if Path::new(model).is_dir() {
            return Ok(ModelFolder(model.into()));
        }
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
        };
        ensure!(model.splitn(2, '/').all(is_name), "{model:?} is neither a folder nor a hub id such as owner/name");

        let mut client = HFClient::builder();
        if let Some(cache) = &self.cache {
            client = client.cache_dir(cache);
        }
        if let Some(token) = &self.token {
            client = client.token(token);
        }
        let client = client.build().context("cannot set up the hub client; check HF_ENDPOINT")?;
        let (owner, name) = hf_hub::split_id(model);
        let repo = Repo { files: client.model(owner, name), needs };

        let (revision, cached) = (&self.revision, repo.cached(&self.revision).await);
        if self.offline {
            let cache = client.cache_dir().display();
            return cached
                .with_context(|| format!("HF_HUB_OFFLINE is set, and {model} at {revision} is not in {cache}"));
        }
        let patience = if cached.is_some() { PATIENCE_WITH_CACHE } else { PATIENCE_WITHOUT_CACHE };
        let update = async {
            let commit =
                timeout(patience, repo.commit(revision)).await.map_err(|_| anyhow!("no answer in {patience:?}"))??;
            match &cached {
                Some(cached) if cached.0.ends_with(&commit) => Ok(cached.clone()),
                _ => repo.fetch(&commit, revision, &self.config_overrides).await,
            }
        };
        let folder = match (update.await, cached) {
            (Err(error), Some(cached)) => {
                warn!("serving the cached {model}, because it could not be brought up to date: {error:#}");
                Ok(cached)
            }
            (outcome, _) => outcome,
        };
        folder.with_context(|| format!("cannot get {model} at {revision} from {}", client.endpoint()))
    }
}

struct Repo {
    files: HFRepository<RepoTypeModel>,
    needs: Needs,
}

impl Repo {
    /// The cached snapshot, if it is whole.
    async fn cached(&self, revision: &str) -> Option<ModelFolder> {
        let config = self.files.download_file().filename(CONFIG).revision(revision).local_files_only(true).send().await;
        let folder = ModelFolder(config.ok()?.parent()?.into());
        self.required(&folder).ok()?.iter().all(|name| folder.0.join(name).exists()).then_some(folder)
    }

    /// The commit that `revision` names now.
    async fn commit(&self, revision: &str) -> Result<String> {
        let config = found(self.files.get_file_metadata().filepath(CONFIG).revision(revision).send().await)?;
        Ok(config.context("there is no such model or revision, or it has no config.json")?.commit_hash)
    }

    /// All files come from one commit, even if the branch moves meanwhile.
    async fn fetch(&self, commit: &str, revision: &str, config_overrides: &Map<String, Value>) -> Result<ModelFolder> {
        let config = self.download(CONFIG, commit).await?.context("the model has no config.json")?;
        let folder = ModelFolder(config.parent().context("the cache has no snapshot folder")?.into());
        if self.needs == Needs::Everything {
            // A model that cannot be served is refused before its gigabytes are fetched.
            folder.config(config_overrides)?;
        }
        // The required files come last, so a snapshot that has them has these too.
        for name in [GENERATION_CONFIG, TOKENIZER_CONFIG, SPECIAL_TOKENS, CHAT_TEMPLATE, WEIGHTS_INDEX] {
            self.download(name, commit).await?;
        }
        for name in self.required(&folder)? {
            info!("fetching {name}");
            self.download(&name, commit).await?.with_context(|| format!("the model has no {name}"))?;
        }
        // This points the cache's `revision` at the snapshot. Any sooner, a failure would lose the one before.
        self.download(CONFIG, revision).await?;
        Ok(folder)
    }

    fn required(&self, folder: &ModelFolder) -> Result<Vec<String>> {
        let weights = if self.needs == Needs::Everything { folder.weight_files()? } else { Default::default() };
        Ok([TOKENIZER.to_owned()].into_iter().chain(weights).collect())
    }

    /// `None` if the hub has no such file.
    async fn download(&self, name: &str, revision: &str) -> Result<Option<PathBuf>> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
        let bar = ProgressBar::no_length().with_style(style).with_message(name.to_owned());
        let handler = Arc::new(ShowProgress(bar.clone()));
        let outcome = loop {
            match self.files.download_file().filename(name).revision(revision).progress(handler.clone()).send().await {
                Err(HFError::CacheLockTimeout { .. }) => info!("waiting for another process that is fetching {name}"),
                outcome => break outcome,
            }
        };
        bar.finish_and_clear();
        let file = found(outcome).with_context(|| format!("fetching {name} failed"))?;
        file.iter().try_for_each(|file| discard_if_partial(file, bar.length()))?;
        Ok(file)
    }
}

fn found<T>(outcome: HFResult<T>) -> Result<Option<T>> {
    match outcome {
        Err(HFError::EntryNotFound { .. }) => Ok(None),
        Err(error @ (HFError::AuthRequired { .. } | HFError::Forbidden { .. })) => {
            bail!("it is gated, private or misspelt; set HF_TOKEN to a token that may read it ({error})")
        }
        outcome => Ok(Some(outcome?)),
    }
}

/// The client stores whatever body it gets, a proxy's error page included, and would trust it ever after.
fn discard_if_partial(file: &Path, announced_bytes: Option<u64>) -> Result<()> {
    let bytes = file.metadata()?.len();
    let Some(announced) = announced_bytes.filter(|&announced| announced != 0 && announced != bytes) else {
        return Ok(());
    };
    std::fs::remove_file(file.canonicalize()?)?;
    bail!("{} arrived with {bytes} of {announced} bytes and was discarded; try again", file.display())
}

/// Draws only on a terminal.
struct ShowProgress(ProgressBar);

impl ProgressHandler for ShowProgress {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Start { total_bytes, .. }) => self.0.set_length(*total_bytes),
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, .. }) => {
                self.0.set_position(*bytes_completed);
            }
            _ => {}
        }
    }
}
