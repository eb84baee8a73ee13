//! The files that sentence-transformers saves beside a model, which say how a text becomes a vector.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use inflight_kernels::Pooling;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::ModelFolder;
use super::folder::is_inside;
use crate::model::unsupported::unsupported;

pub const MODULES: &str = "modules.json";
/// The first that is there counts.
const TRANSFORMER_CONFIGS: [&str; 3] =
    ["sentence_bert_config.json", "sentence_roberta_config.json", "sentence_xlm-roberta_config.json"];
const PIPELINE_CONFIG: &str = "config_sentence_transformers.json";

/// Each mode with its name, and its flag in older files. Where several flags are set, this is their order.
const POOLING_MODES: [(Pooling, &str, &str); 6] = [
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::MeanSqrtLen, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
];

/// The default is that of a folder without such files.
#[derive(Clone, Default)]
pub struct SentenceTransformer {
    /// Their vectors are joined. Empty if there is no such module.
    pub poolings: Vec<Pooling>,
    pub normalizes: bool,
    pub max_seq_length: Option<usize>,
    pub lowers_case: bool,
    /// It goes before every text, unless a request names one of `prompts`.
    pub default_prompt: String,
    pub prompts: BTreeMap<String, String>,
    pub default_dimensions: Option<usize>,
    /// A cross-encoder's, as a class of torch.
    pub activation: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a type")]
struct Module {
    path: Option<String>,
    r#type: String,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct TransformerConfig {
    max_seq_length: Option<NonZeroUsize>,
    do_lower_case: Option<bool>,
    modality_config: Option<Map<String, Value>>,
    processing_kwargs: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct PipelineConfig {
    prompts: Option<BTreeMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
    truncate_dim: Option<NonZeroUsize>,
    activation_fn: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct PoolingConfig {
    pooling_mode: Option<Modes>,
    include_prompt: Option<bool>,
    #[serde(flatten)]
    flags: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Modes {
    One(String),
    Many(Vec<String>),
}

impl Module {
    /// Its package has moved between releases.
    fn class(&self) -> &str {
        self.r#type.rsplit('.').next().unwrap_or_default()
    }

    fn config_file(&self) -> Result<String> {
        let path = self.path.as_deref().unwrap_or_default().trim_end_matches('/');
        ensure!(is_inside(path), "{MODULES} names {path:?}, which is not a folder within the model's");
        Ok(format!("{path}/config.json"))
    }
}

impl PoolingConfig {
    fn modes(self) -> Result<Vec<Pooling>> {
        let names = match self.pooling_mode {
            Some(Modes::One(name)) => vec![name],
            Some(Modes::Many(names)) if !names.is_empty() => names,
            _ => return modes_of_flags(&self.flags),
        };
        let mode = |name: &String| {
            let found = POOLING_MODES.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name));
            found.map(|(mode, ..)| *mode).with_context(|| {
                format!("pooling_mode: {name:.80?} is none of {}", POOLING_MODES.map(|(_, known, _)| known).join(", "))
            })
        };
        names.iter().map(mode).collect()
    }
}

fn modes_of_flags(flags: &Map<String, Value>) -> Result<Vec<Pooling>> {
    let mut modes = Vec::new();
    for (mode, _, flag) in POOLING_MODES {
        match flags.get(flag).unwrap_or(&Value::Null) {
            Value::Bool(true) => modes.push(mode),
            Value::Bool(false) | Value::Null => {}
            _ => bail!("{flag}: expected true or false"),
        }
    }
    Ok(if modes.is_empty() { vec![Pooling::Mean] } else { modes })
}

impl ModelFolder {
    /// Those that count beside `modules.json`, if that is there.
    pub(super) fn sentence_transformer_files(&self) -> Result<Vec<String>> {
        let Some(modules) = self.json::<Vec<Module>>(MODULES)? else { return Ok(Vec::new()) };
        let mut files = Vec::from(TRANSFORMER_CONFIGS.map(str::to_owned));
        files.push(PIPELINE_CONFIG.to_owned());
        for module in modules.iter().filter(|module| module.class() == "Pooling") {
            files.push(module.config_file()?);
        }
        Ok(files)
    }

    /// `None` if it has no `modules.json`.
    pub(in crate::model) fn sentence_transformer(&self) -> Result<Option<SentenceTransformer>> {
        let Some(modules) = self.json::<Vec<Module>>(MODULES)? else { return Ok(None) };
        let transformer = self.transformer_config()?;
        let pipeline: PipelineConfig = self.json(PIPELINE_CONFIG)?.unwrap_or_default();
        let mut found = SentenceTransformer {
            max_seq_length: transformer.max_seq_length.map(usize::from),
            lowers_case: transformer.do_lower_case.unwrap_or(false),
            default_dimensions: pipeline.truncate_dim.map(usize::from),
            activation: pipeline.activation_fn,
            // These two are always known, and empty unless the file has them.
            prompts: ["query", "document"].map(|name| (name.to_owned(), String::new())).into(),
            ..SentenceTransformer::default()
        };
        for (name, prompt) in pipeline.prompts.unwrap_or_default() {
            found.prompts.insert(name, prompt.unwrap_or_default());
        }
        if let Some(name) = pipeline.default_prompt_name {
            let missing = || format!("{PIPELINE_CONFIG}: default_prompt_name {name:.80?} is not among its prompts");
            found.default_prompt = found.prompts.get(&name).with_context(missing)?.clone();
        }
        for module in &modules {
            match module.class() {
                "Transformer" => {}
                "Normalize" => found.normalizes = true,
                "Pooling" => self.read_pooling(module, &mut found)?,
                other => {
                    return Err(unsupported(format!("{MODULES} has a module {other:.80}, which is not supported")));
                }
            }
        }
        Ok(Some(found))
    }

    fn transformer_config(&self) -> Result<TransformerConfig> {
        for file in TRANSFORMER_CONFIGS {
            let Some(config) = self.json::<TransformerConfig>(file)? else { continue };
            if config.modality_config.as_ref().is_some_and(|modalities| modalities.contains_key("message")) {
                return Err(unsupported(format!(
                    "{file} passes texts through a chat template, which is not supported"
                )));
            }
            if config.processing_kwargs.as_ref().is_some_and(|arguments| !arguments.is_empty()) {
                return Err(unsupported(format!("{file} has processing_kwargs, which are not supported")));
            }
            return Ok(config);
        }
        Ok(TransformerConfig::default())
    }

    fn read_pooling(&self, module: &Module, found: &mut SentenceTransformer) -> Result<()> {
        let file = module.config_file()?;
        let config: PoolingConfig =
            self.json(&file)?.with_context(|| format!("{} has no {file}, which {MODULES} names", self.0.display()))?;
        if config.include_prompt == Some(false) {
            if !found.default_prompt.is_empty() {
                let problem = format!("{file} leaves the default prompt out of pooling, which is not supported");
                return Err(unsupported(problem));
            }
            found.prompts.retain(|_, prompt| prompt.is_empty());
        }
        found.poolings = config.modes().with_context(|| self.cannot_read(&file))?;
        Ok(())
    }
}
