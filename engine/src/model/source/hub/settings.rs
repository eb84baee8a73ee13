//! The variables of Python's `huggingface_hub`, with its defaults.

use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct HubSettings {
    pub(super) endpoint: String,
    pub(in crate::model::source) cache: PathBuf,
    pub(super) token: Option<String>,
    pub(super) offline: bool,
    pub(super) use_xet: bool,
    /// For the answer to a HEAD.
    pub(super) metadata_timeout: Duration,
    /// For the next bytes of a file.
    pub(super) download_timeout: Duration,
}

impl HubSettings {
    /// The arguments come from flags, and take precedence.
    pub fn from_environment(cache: Option<PathBuf>, token: Option<&str>, offline: bool) -> Self {
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned()),
            cache: cache.unwrap_or_else(cache_from_environment),
            token: token.and_then(trimmed).or_else(token_from_environment),
            offline: offline || (variable("HF_HUB_OFFLINE").is_none() && is_true("TRANSFORMERS_OFFLINE")),
            use_xet: !is_true("HF_HUB_DISABLE_XET"),
            metadata_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
        }
    }
}

fn cache_from_environment() -> PathBuf {
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| hf_home().join("hub"))
}

fn hf_home() -> PathBuf {
    let user_caches = path("XDG_CACHE_HOME").unwrap_or_else(|| home().join(".cache"));
    path("HF_HOME").unwrap_or(user_caches.join("huggingface"))
}

/// No shell has expanded a `~` in a pod's variables.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    Some(path.strip_prefix("~").map_or(path.clone(), |rest| home().join(rest)))
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(std::env::temp_dir)
}

fn token_from_environment() -> Option<String> {
    // The second is the older name, which many manifests for vLLM still set.
    if let Some(token) = variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")) {
        return Some(token);
    }
    if is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let files = path("HF_TOKEN_PATH").into_iter().chain([hf_home().join("token")]);
    files.filter_map(|file| std::fs::read_to_string(file).ok()).find_map(|text| trimmed(&text))
}

fn timeout(name: &str) -> Duration {
    let seconds = variable(name).and_then(|text| text.parse().ok()).unwrap_or(0.0);
    Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero()).unwrap_or(DEFAULT_TIMEOUT)
}

fn is_true(name: &str) -> bool {
    variable(name).is_some_and(|text| ["1", "on", "yes", "true"].contains(&text.to_lowercase().as_str()))
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    trimmed(&std::env::var(name).ok()?)
}

/// A Secret often ends with a newline.
fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
