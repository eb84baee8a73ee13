//! peft's `adapter_config.json`.

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::model::config_json::read_keys;

/// Each changes the arithmetic, or the base's weights, unless it is left out, null, false or empty.
const UNSUPPORTED_KEYS: [&str; 11] = [
    "use_dora",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "layer_replication",
    "alora_invocation_tokens",
    "use_qalora",
    "use_bdlora",
    "arrow_config",
    "kasa_config",
];
/// The values of `init_lora_weights` that leave the base as it is, besides true and false.
const PLAIN_INITIALISATIONS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];
/// Of `r` and `lora_alpha`.
const DEFAULT: f32 = 8.0;

#[derive(Deserialize)]
struct Keys {
    r: Option<f32>,
    lora_alpha: Option<f32>,
    use_rslora: Option<bool>,
    rank_pattern: Option<Map<String, Value>>,
    alpha_pattern: Option<Map<String, Value>>,
}

pub struct LoraConfig {
    rank: ByModule,
    alpha: ByModule,
    divides_by_root: bool,
    /// These two are empty if the config does not list them.
    target_modules: Vec<String>,
    layers: Vec<u64>,
    pub base_model: Option<String>,
}

/// A number, and the patterns of the modules that have another. The first that matches counts.
struct ByModule {
    usual: f32,
    exceptions: Vec<(Regex, f32)>,
}

impl LoraConfig {
    pub fn from_json(json: &Value) -> Result<Self> {
        ensure_is_supported(json)?;
        let keys: Keys = read_keys(json)?;
        Ok(Self {
            rank: ByModule::new(keys.r, keys.rank_pattern).context("rank_pattern")?,
            alpha: ByModule::new(keys.lora_alpha, keys.alpha_pattern).context("alpha_pattern")?,
            divides_by_root: keys.use_rslora == Some(true),
            target_modules: read_keys(&json["target_modules"]).unwrap_or_default(),
            layers: match json["layers_to_transform"].as_u64() {
                Some(layer) => vec![layer],
                None => read_keys(&json["layers_to_transform"]).unwrap_or_default(),
            },
            base_model: json["base_model_name_or_path"].as_str().map(str::to_owned),
        })
    }

    /// peft would ignore the weights of a module that the config leaves out, and vLLM would use them.
    ///
    /// Only the names' last parts are compared, since the others differ between versions of transformers.
    pub fn ensure_selects(&self, module: &str) -> Result<()> {
        let is_target = |target: &String| target.rsplit('.').next() == module.rsplit('.').next();
        ensure!(
            self.target_modules.is_empty() || self.target_modules.iter().any(is_target),
            "it has weights for {module}, which is not in its target_modules"
        );
        let layer = module.split('.').find_map(|part| part.parse().ok());
        ensure!(
            self.layers.is_empty() || layer.is_none_or(|layer| self.layers.contains(&layer)),
            "it has weights for {module}, which is not in its layers_to_transform"
        );
        Ok(())
    }

    /// `module` is named as in the adapter's file.
    pub fn rank(&self, module: &str) -> usize {
        self.rank.of(module) as usize
    }

    pub fn scale(&self, module: &str) -> f32 {
        let rank = self.rank.of(module);
        self.alpha.of(module) / if self.divides_by_root { rank.sqrt() } else { rank }
    }
}

fn ensure_is_supported(json: &Value) -> Result<()> {
    let is_one_of = |key: &str, words: &[&str]| {
        json[key].is_null() || json[key].as_str().is_some_and(|text| words.contains(&text.to_lowercase().as_str()))
    };
    let mut verdicts = vec![
        ("peft_type", is_one_of("peft_type", &["lora"])),
        ("bias", is_one_of("bias", &["none"])),
        (
            "init_lora_weights",
            json["init_lora_weights"].is_boolean() || is_one_of("init_lora_weights", &PLAIN_INITIALISATIONS),
        ),
    ];
    let unused = [Value::Null, json!(false), json!([]), json!({})];
    verdicts.extend(UNSUPPORTED_KEYS.map(|key| (key, unused.contains(&json[key]))));
    if let Some((key, _)) = verdicts.into_iter().find(|(_, is_supported)| !is_supported) {
        bail!("{key}: {:.80} is not supported; merge such an adapter into the weights", json[key].to_string());
    }
    Ok(())
}

impl ByModule {
    fn new(usual: Option<f32>, patterns: Option<Map<String, Value>>) -> Result<Self> {
        let mut exceptions = Vec::new();
        for (pattern, number) in patterns.into_iter().flatten() {
            ensure!(number.is_number(), "{pattern:.80} has {:.80}, which is not a number", number.to_string());
            // As in peft, it matches whole parts at the end of a name.
            let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$"));
            let regex = regex.ok().with_context(|| format!("{pattern:.80} is not a supported regular expression"))?;
            exceptions.push((regex, number.as_f64().unwrap_or_default() as f32));
        }
        Ok(Self { usual: usual.unwrap_or(DEFAULT), exceptions })
    }

    fn of(&self, module: &str) -> f32 {
        self.exceptions.iter().find(|(pattern, _)| pattern.is_match(module)).map_or(self.usual, |&(_, number)| number)
    }
}
