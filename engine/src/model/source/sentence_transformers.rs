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
const TRANSFORMER_CONFIG: &str = "sentence_bert_config.json";
const MODEL_CONFIG: &str = "config_sentence_transformers.json";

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
    /// It goes before every text.
    pub default_prompt: String,
    pub default_dimensions: Option<usize>,
    /// A cross-encoder's, as a class of torch.
    pub activation: Option<String>,
}

#[derive(Deserialize)]
struct Module {
    path: Option<String>,
    r#type: String,
}

#[derive(Default, Deserialize)]
struct TransformerConfig {
    max_seq_length: Option<NonZeroUsize>,
    do_lower_case: Option<bool>,
}

#[derive(Default, Deserialize)]
struct ModelConfig {
    prompts: Option<BTreeMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
    truncate_dim: Option<NonZeroUsize>,
    activation_fn: Option<String>,
}

#[derive(Deserialize)]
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
            found.map(|(mode, ..)| *mode).with_context(|| format!("pooling_mode: {name:.80?} is not known"))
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
        let mut files = vec![TRANSFORMER_CONFIG.to_owned(), MODEL_CONFIG.to_owned()];
        for module in modules.iter().filter(|module| module.class() == "Pooling") {
            files.push(module.config_file()?);
        }
        Ok(files)
    }

    /// `None` if it has no `modules.json`.
    pub(in crate::model) fn sentence_transformer(&self) -> Result<Option<SentenceTransformer>> {
        let Some(modules) = self.json::<Vec<Module>>(MODULES)? else { return Ok(None) };
        let transformer: TransformerConfig = self.json(TRANSFORMER_CONFIG)?.unwrap_or_default();
        let model: ModelConfig = self.json(MODEL_CONFIG)?.unwrap_or_default();
        let default_prompt = model.default_prompt_name.and_then(|name| model.prompts?.remove(&name)?);
        let mut found = SentenceTransformer {
            max_seq_length: transformer.max_seq_length.map(usize::from),
            lowers_case: transformer.do_lower_case.unwrap_or(false),
            default_prompt: default_prompt.unwrap_or_default(),
            default_dimensions: model.truncate_dim.map(usize::from),
            activation: model.activation_fn,
            ..SentenceTransformer::default()
        };
        for module in &modules {
            match module.class() {
                "Transformer" => {}
                "Normalize" => found.normalizes = true,
                "Pooling" => found.poolings = self.poolings(module, !found.default_prompt.is_empty())?,
                other => {
                    return Err(unsupported(format!("{MODULES} has a module {other:.80}, which is not supported")));
                }
            }
        }
        Ok(Some(found))
    }

    fn poolings(&self, module: &Module, has_prompt: bool) -> Result<Vec<Pooling>> {
        let file = module.config_file()?;
        let config: PoolingConfig =
            self.json(&file)?.with_context(|| format!("{} has no {file}, which {MODULES} names", self.0.display()))?;
        if has_prompt && config.include_prompt == Some(false) {
            return Err(unsupported(format!(
                "{file} leaves the default prompt out of pooling, which is not supported"
            )));
        }
        config.modes().with_context(|| self.cannot_read(&file))
    }
}
