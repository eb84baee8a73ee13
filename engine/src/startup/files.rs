//! Finds a model's files, and reads its tokenizer from them.

use anyhow::{Result, anyhow};
use inflight_flags::{LoadFormat, ModelArgs, ServeArgs};
use inflight_protocol::Fingerprint;

use crate::fingerprint;
use crate::model::{ConfigCheck, HubSettings, ModelFolder, Needs, Sources};
use crate::text::Tokenizer;

#[derive(Clone)]
pub struct ModelFiles {
    pub model: ModelFolder,
    /// It has the tokenizer and the chat template.
    pub text: ModelFolder,
}

pub fn sources(args: &ModelArgs, check_config: ConfigCheck) -> Sources {
    let settings = HubSettings::from_environment(args.download_dir.clone(), args.hf_token.as_deref(), args.offline);
    Sources { settings, check_config }
}

impl ModelFiles {
    /// A repository is asked only for its own part.
    pub async fn locate(args: &ModelArgs, needs_weights: bool, check_config: ConfigCheck) -> Result<Self> {
        let sources = sources(args, check_config);
        let tokenizer = args.tokenizer.as_deref().unwrap_or(args.name());
        let default_revision = if tokenizer == args.name() { &args.revision } else { "main" };
        let tokenizer_revision = args.tokenizer_revision.as_deref().unwrap_or(default_revision);
        let are_together = tokenizer == args.name() && tokenizer_revision == args.revision;
        let needs = Needs { config: true, weights: needs_weights, tokenizer: are_together, ..Needs::default() };
        if are_together {
            let folder = sources.locate(args.name(), &args.revision, needs).await?;
            return Ok(Self { model: folder.clone(), text: folder });
        }
        // The tokenizer first, so that a wrong name is found before the weights are fetched.
        let only_tokenizer = Needs { tokenizer: true, ..Needs::default() };
        let text = sources.locate(tokenizer, tokenizer_revision, only_tokenizer).await?;
        Ok(Self { model: sources.locate(args.name(), &args.revision, needs).await?, text })
    }

    /// Of the weights and the tokenizer, with the flags that change them. It may read every file.
    pub fn fingerprint(&self, args: &ServeArgs) -> Result<Fingerprint> {
        Ok(fingerprint::of_value((
            self.model.model_fingerprint(args.load_format != LoadFormat::Dummy)?,
            self.text.tokenizer_fingerprint()?,
            &args.model.hf_overrides,
            format!("{:?} {:?} {:?}", args.quantization, args.kv_cache_dtype, args.dtype),
        )))
    }

    /// Reads the tokenizer on another thread while `load` runs, since each can take a second.
    pub fn tokenizer_beside<T>(
        &self,
        args: &ServeArgs,
        vocab_size: usize,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Tokenizer)> {
        let is_only_a_config = args.load_format == LoadFormat::Dummy && !self.text.has_tokenizer();
        let read = || if is_only_a_config { Tokenizer::of_numbers(vocab_size) } else { self.text.tokenizer() };
        std::thread::scope(|scope| {
            let reading = scope.spawn(read);
            let (loaded, tokenizer) = (load(), reading.join());
            Ok((loaded?, tokenizer.map_err(|_| anyhow!("the tokenizer is damaged"))??))
        })
    }
}
