//! A model's files, and which of them count, as in transformers.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use inflight_protocol::Fingerprint;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tracing::warn;

use super::json;
use crate::fingerprint;
use crate::model::ModelConfig;
use crate::model::lora_config::LoraConfig;
use crate::text::{Tokenizer, TokenizerConfig, TokenizerFiles};

pub const CONFIG: &str = "config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
/// Where older ModelOpt checkpoints have what others have under `quantization_config`.
pub const QUANTIZATION_CONFIG: &str = "hf_quant_config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const LORA_CONFIG: &str = "adapter_config.json";
pub const LORA_WEIGHTS: &str = "adapter_model.safetensors";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens.json";
const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub const TOOL_USE_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

/// What a tokenizer reads if it is there. The model's type in `config.json` has a say in the tokenizer's class.
pub const OPTIONAL_TOKENIZER_FILES: [&str; 6] =
    [CONFIG, TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS, CHAT_TEMPLATE, TOOL_USE_TEMPLATE];

#[derive(Clone)]
pub struct ModelFolder(pub PathBuf);

/// The sources of a model's chat templates.
pub struct ChatTemplates {
    pub default: Option<String>,
    pub tool_use: Option<String>,
}

#[derive(Deserialize)]
struct EndTokens {
    eos_token_id: Option<OneOrMany>,
    text_config: Option<Box<EndTokens>>,
}

/// Some configs have -1 for none.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token id or a list of them")]
enum OneOrMany {
    One(i64),
    Many(Vec<Option<i64>>),
}

#[derive(Deserialize)]
struct WeightsName {
    transformers_weights: Option<String>,
}

#[derive(Deserialize)]
struct WeightsIndex {
    weight_map: BTreeMap<String, String>,
}

impl ModelFolder {
    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// Of a decoder.
    pub fn config(&self, overrides: &Map<String, Value>) -> Result<ModelConfig> {
        self.read_config(overrides, ModelConfig::from_json)
    }

    /// `read` is given `config.json` and the overrides.
    pub(in crate::model) fn read_config<T>(
        &self,
        overrides: &Map<String, Value>,
        read: impl FnOnce(Map<String, Value>, &Map<String, Value>) -> Result<T>,
    ) -> Result<T> {
        let is_adapter = self.has(LORA_CONFIG) && !self.has(CONFIG);
        ensure!(!is_adapter, "{} is an adapter; serve its base model, and name it in --lora-modules", self.0.display());
        let mut saved: Map<_, _> =
            self.json(CONFIG)?.with_context(|| format!("{} has no {CONFIG}", self.0.display()))?;
        let mut of_modelopt: Value = self.json(QUANTIZATION_CONFIG)?.unwrap_or_default();
        let lacks_own = saved.get("quantization_config").is_none_or(|own| own["quant_method"].is_null());
        if lacks_own && !of_modelopt["quantization"]["quant_algo"].is_null() {
            of_modelopt["quantization"]["quant_method"] = "modelopt".into();
            saved.insert("quantization_config".into(), of_modelopt["quantization"].take());
        }
        let mut overrides = overrides.clone();
        overrides.values_mut().for_each(json::whole_floats_to_integers);
        read(saved, &overrides).with_context(|| format!("cannot serve {}", self.0.join(CONFIG).display()))
    }

    pub(in crate::model) fn lora_config(&self) -> Result<LoraConfig> {
        let json: Map<_, _> =
            self.json(LORA_CONFIG)?.with_context(|| format!("{} has no {LORA_CONFIG}", self.0.display()))?;
        LoraConfig::from_json(&json.into()).context(LORA_CONFIG)
    }

    pub(in crate::model) fn lora_weights_file(&self) -> Result<PathBuf> {
        ensure!(self.has(LORA_WEIGHTS), "{} has no {LORA_WEIGHTS}; only safetensors can be served", self.0.display());
        Ok(self.0.join(LORA_WEIGHTS))
    }

    /// transformers does without one that it cannot read.
    pub fn generation_config(&self) -> Map<String, Value> {
        match self.json(GENERATION_CONFIG) {
            Ok(config) => config.unwrap_or_default(),
            Err(error) => {
                warn!("{error:#}; its sampling defaults and end tokens are not used");
                Map::new()
            }
        }
    }

    /// From both configs: chat models often name their end-of-turn token in only one of them.
    pub fn end_tokens(&self, generation_config: &Map<String, Value>) -> Result<BTreeSet<u32>> {
        let of_generation = self.read_fields(GENERATION_CONFIG, generation_config.clone().into())?;
        let mut tokens = Vec::new();
        let mut of_model = self.json::<EndTokens>(CONFIG)?;
        let of_decoder = of_model.as_mut().and_then(|config| config.text_config.take()).map(|config| *config);
        for config in [of_model, of_decoder, Some(of_generation)].into_iter().flatten() {
            match config.eos_token_id {
                Some(OneOrMany::One(token)) => tokens.push(token),
                Some(OneOrMany::Many(many)) => tokens.extend(many.into_iter().flatten()),
                None => {}
            }
        }
        Ok(tokens.into_iter().filter_map(|token| token.try_into().ok()).collect())
    }

    pub fn has_tokenizer(&self) -> bool {
        self.has(TOKENIZER)
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let Some(json) = self.text(TOKENIZER)? else {
            bail!("{} has no {TOKENIZER}; name a repository or folder that has one with --tokenizer", self.0.display());
        };
        Tokenizer::from_json(&json, &self.tokenizer_config()?).with_context(|| self.cannot_read(TOKENIZER))
    }

    pub fn tokenizer_config(&self) -> Result<TokenizerConfig> {
        let mut files = TokenizerFiles {
            tokenizer_config: self.json(TOKENIZER_CONFIG)?.unwrap_or_default(),
            model_config: self.json(CONFIG)?.unwrap_or_default(),
            ..TokenizerFiles::default()
        };
        if files.needs_older_files() {
            files.special_tokens_map = self.json(SPECIAL_TOKENS)?.unwrap_or_default();
            files.added_tokens = self.json(ADDED_TOKENS)?.unwrap_or_default();
        }
        TokenizerConfig::new(files).with_context(|| self.cannot_read(TOKENIZER_CONFIG))
    }

    /// `chat_template.jinja` replaces every template of `config`, not only the default.
    pub fn chat_templates(&self, config: &TokenizerConfig) -> Result<ChatTemplates> {
        let mut templates =
            ChatTemplates { default: self.text(CHAT_TEMPLATE)?, tool_use: self.text(TOOL_USE_TEMPLATE)? };
        if templates.default.is_none() {
            templates.default = config.chat_template("default").map(str::to_owned);
            templates.tool_use = templates.tool_use.or(config.chat_template("tool_use").map(str::to_owned));
        }
        Ok(templates)
    }

    /// The first of these that exists holds the weights, or is their index. An index beside a single file is often
    /// left from an earlier save.
    pub(super) fn weights_candidates(&self) -> Result<Vec<String>> {
        let Some(name) = self.json::<WeightsName>(CONFIG)?.and_then(|config| config.transformers_weights) else {
            return Ok(vec![WEIGHTS.to_owned(), WEIGHTS_INDEX.to_owned()]);
        };
        ensure!(is_inside(&name), "{CONFIG} names {name:?}, which is outside the model's folder");
        Ok(vec![name])
    }

    /// The names of the safetensors files.
    pub fn weight_files(&self) -> Result<BTreeSet<String>> {
        let candidates = self.weights_candidates()?;
        let Some(name) = candidates.iter().find(|name| self.has(name)) else {
            bail!("{} has no {}; only safetensors can be served", self.0.display(), candidates.join(" or "));
        };
        if !is_weights_index(name) {
            return Ok([name.clone()].into());
        }
        let index: WeightsIndex = self.json(name)?.with_context(|| self.cannot_read(name))?;
        for file in index.weight_map.values() {
            ensure!(is_inside(file), "{name} names {file:?}, which is outside the model's folder");
        }
        Ok(index.weight_map.into_values().collect())
    }

    /// Of the configs, and of the weights if it `has_weights` that are used.
    pub fn model_fingerprint(&self, has_weights: bool) -> Result<Fingerprint> {
        let weights = if has_weights { self.weight_files()? } else { BTreeSet::new() };
        self.fingerprint([CONFIG, QUANTIZATION_CONFIG].into_iter().chain(weights.iter().map(String::as_str)))
    }

    pub fn tokenizer_fingerprint(&self) -> Result<Fingerprint> {
        self.fingerprint([TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, ADDED_TOKENS])
    }

    pub fn lora_fingerprint(&self) -> Result<Fingerprint> {
        self.fingerprint([LORA_CONFIG, LORA_WEIGHTS])
    }

    /// Of those of these files that exist.
    fn fingerprint<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Fingerprint> {
        let mut files = Vec::new();
        for name in names.into_iter().filter(|name| self.has(name)) {
            files.push((name, fingerprint::of_file(&self.0.join(name)).with_context(|| self.cannot_read(name))?));
        }
        Ok(fingerprint::of_value(files))
    }

    pub(super) fn has_weights(&self) -> bool {
        self.weight_files().is_ok_and(|files| files.iter().all(|name| self.has(name)))
    }

    /// `None` if there is no such file. A byte order mark is dropped.
    fn text(&self, name: &str) -> Result<Option<String>> {
        match std::fs::read_to_string(self.0.join(name)) {
            Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| self.cannot_read(name)),
        }
    }

    pub(super) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let value = json::parse(&text).with_context(|| self.cannot_read(name))?;
        Ok(Some(self.read_fields(name, value)?))
    }

    fn read_fields<T: DeserializeOwned>(&self, name: &str, value: Value) -> Result<T> {
        serde_path_to_error::deserialize(value).with_context(|| self.cannot_read(name))
    }

    pub(super) fn cannot_read(&self, name: &str) -> String {
        format!("cannot read {}", self.0.join(name).display())
    }
}

pub fn is_weights_index(name: &str) -> bool {
    name.ends_with(".index.json")
}

/// Whether `name`, joined to a folder, names something within it.
pub fn is_inside(name: &str) -> bool {
    let mut parts = Path::new(name).components().filter(|part| *part != Component::CurDir).peekable();
    parts.peek().is_some() && parts.all(|part| matches!(part, Component::Normal(_)))
}
