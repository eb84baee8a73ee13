//! Which of a repository's files a start needs.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::time::timeout;

use super::ModelFolder;
use super::folder::{
    CONFIG, GENERATION_CONFIG, LORA_CONFIG, LORA_WEIGHTS, OPTIONAL_TOKENIZER_FILES, QUANTIZATION_CONFIG, TOKENIZER,
    is_weights_index,
};
use super::sentence_transformers::MODULES;

/// A pod is not ready until each adapter has loaded or failed.
const LORA_TIME_TO_ANSWER: Duration = Duration::from_secs(15);

/// The source has the files, and they cannot be served. So an older copy must not hide the error.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Unusable(anyhow::Error);

/// Brings files into one snapshot.
pub trait Fetcher {
    fn folder(&self) -> ModelFolder;

    /// Whether the source has the file.
    async fn fetch(&mut self, name: &str) -> Result<bool>;

    /// For a file that a model can do without.
    async fn fetch_optional(&mut self, name: &str) -> Result<()> {
        self.fetch(name).await.map(|_| ())
    }
}

pub type FolderCheck<'a> = &'a (dyn Fn(&ModelFolder) -> Result<()> + Sync);

#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub config: bool,
    pub weights: bool,
    pub tokenizer: bool,
    /// An adapter's config and weights.
    pub lora: bool,
    /// A cached copy will not do if the source cannot be asked.
    pub newest: bool,
}

impl Needs {
    /// The most that `folder` meets.
    pub(super) fn met_by(folder: &ModelFolder) -> Self {
        Self {
            config: folder.has(CONFIG),
            weights: folder.has_weights(),
            tokenizer: folder.has(TOKENIZER),
            lora: folder.has(LORA_CONFIG) && folder.has(LORA_WEIGHTS),
            newest: false,
        }
    }

    /// How long a source may take to say what it has, when nothing is cached.
    pub(super) fn time_to_answer(self) -> Option<Duration> {
        self.lora.then_some(LORA_TIME_TO_ANSWER)
    }

    /// A file that the repository must have.
    pub(super) fn first_file(self) -> &'static str {
        match self {
            Self { config: true, .. } => CONFIG,
            Self { lora: true, .. } => LORA_CONFIG,
            _ => TOKENIZER,
        }
    }

    /// Optional files are not looked at: only the source knows whether one is missing.
    pub(super) fn are_met_by(self, folder: &ModelFolder) -> bool {
        let met = Self::met_by(folder);
        (met.config || !self.config)
            && (met.weights || !self.weights)
            && (met.tokenizer || !self.tokenizer)
            && (met.lora || !self.lora)
    }

    /// Fetches whatever the snapshot lacks, whichever tool began it. The weights come last, so that what cannot be
    /// served is refused before its gigabytes are fetched.
    pub(super) async fn fetch(self, fetcher: &mut impl Fetcher, check_config: FolderCheck<'_>) -> Result<()> {
        let folder = fetcher.folder();
        if self.config {
            require(fetcher, CONFIG).await?;
            fetcher.fetch_optional(QUANTIZATION_CONFIG).await?;
            fetcher.fetch_optional(MODULES).await?;
            // Whether a damaged list matters is for the check to say.
            for name in folder.sentence_transformer_files().unwrap_or_default() {
                fetcher.fetch_optional(&name).await?;
            }
            check_config(&folder)?;
            fetcher.fetch_optional(GENERATION_CONFIG).await?;
        }
        if self.tokenizer {
            for name in OPTIONAL_TOKENIZER_FILES {
                fetcher.fetch_optional(name).await?;
            }
            let has_tokenizer = fetcher.fetch(TOKENIZER).await?;
            ensure!(has_tokenizer, "it has no {TOKENIZER}; name a repository or folder that has one with --tokenizer");
        }
        if self.weights {
            let first =
                first_weights_file(fetcher, &folder).await?.context("it has no weights in safetensors files")?;
            if is_weights_index(&first) {
                for name in folder.weight_files()? {
                    require(fetcher, &name).await?;
                }
            }
        }
        if self.lora {
            require(fetcher, LORA_CONFIG).await?;
            folder.lora_config().map_err(Unusable)?;
            require(fetcher, LORA_WEIGHTS).await?;
        }
        Ok(())
    }
}

pub async fn within<T>(limit: Option<Duration>, question: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(limit) = limit else { return question.await };
    timeout(limit, question).await.map_err(|_| anyhow!("no answer in {limit:?}"))?
}

async fn first_weights_file(fetcher: &mut impl Fetcher, folder: &ModelFolder) -> Result<Option<String>> {
    for name in folder.weights_candidates()? {
        if fetcher.fetch(&name).await? {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

async fn require(fetcher: &mut impl Fetcher, name: &str) -> Result<()> {
    ensure!(fetcher.fetch(name).await?, "it has no {name}");
    Ok(())
}
