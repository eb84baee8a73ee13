//! Where a model's or an adapter's files come from. Every source ends in a [`ModelFolder`] on the local disk.
//!
//! `needs` knows which files a start needs. `hub` and `bucket` each bring those into the `cache`.

mod bucket;
mod cache;
mod folder;
mod hub;
mod json;
mod needs;
mod progress;
mod sentence_transformers;

use std::path::Path;

use anyhow::{Result, ensure};

pub use self::folder::ModelFolder;
pub use self::hub::HubSettings;
pub use self::needs::Needs;
pub use self::sentence_transformers::SentenceTransformer;

/// A model that fails it has no weights fetched.
pub type ConfigCheck = Box<dyn Fn(&ModelFolder) -> Result<()> + Send + Sync>;

pub struct Sources {
    pub settings: HubSettings,
    pub check_config: ConfigCheck,
}

impl Sources {
    /// `name` is a folder, the URL of a folder in a bucket, or a hub id. Only the hub has revisions.
    pub async fn locate(&self, name: &str, revision: &str, needs: Needs) -> Result<ModelFolder> {
        let is_weights_file = Path::new(name).is_file() && name.ends_with(".safetensors");
        ensure!(!is_weights_file, "{name} is a file; name the folder that has it");
        if Path::new(name).is_dir() {
            Ok(ModelFolder(name.into()))
        } else if name.contains("://") {
            bucket::locate(&self.settings.cache, name, needs, &self.check_config).await
        } else {
            hub::locate(&self.settings, name, revision, needs, &self.check_config).await
        }
    }
}
