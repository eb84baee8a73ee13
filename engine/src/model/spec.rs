//! What a model is served for: from its architecture, the files beside it, and the flags.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use inflight_flags::WantedTask;
use inflight_kernels::Pooling;
use serde_json::{Map, Value};
use tracing::warn;

use super::encoder::{EncoderConfig, EncoderHead};
use super::families::bert;
use super::source::SentenceTransformer;
use super::unsupported::unsupported;
use super::{ModelConfig, ModelFolder, overrides};

pub enum ModelSpec {
    Generating(ModelConfig),
    Pooling(Network, PoolingSettings),
}

pub enum Network {
    Encoder(EncoderConfig),
    /// Its last token's state is the embedding.
    Decoder(ModelConfig),
}

/// What is done to a text before the network, and to the network's output.
#[derive(Clone)]
pub struct PoolingSettings {
    pub output: PoolingOutput,
    /// The length that texts are cut to, if the folder has one beside the tokenizer's.
    pub max_seq_length: Option<usize>,
    pub lowers_case: bool,
    pub default_prompt: String,
    /// Those that a request may name instead.
    pub prompts: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug)]
pub enum PoolingOutput {
    Embedding {
        size: usize,
        default_dimensions: usize,
        normalizes: bool,
    },
    /// A cross-encoder's, for a pair of texts.
    Score {
        has_sigmoid: bool,
    },
}

impl ModelSpec {
    pub fn read(folder: &ModelFolder, overrides: &Map<String, Value>, task: WantedTask) -> Result<Self> {
        folder.read_config(overrides, |saved, overrides| {
            let json = overrides::apply(saved.clone(), overrides);
            if bert::has_architecture_of(&json) {
                return of_encoder(&json, folder.sentence_transformer()?, task);
            }
            of_decoder(&json, ModelConfig::from_json(saved, overrides)?, folder, task)
        })
    }
}

fn architecture(json: &Value) -> &str {
    json["architectures"][0].as_str().unwrap_or_default()
}

fn of_encoder(json: &Value, files: Option<SentenceTransformer>, task: WantedTask) -> Result<ModelSpec> {
    let mut files = files.unwrap_or_default();
    let has_classifier = architecture(json).to_lowercase().ends_with("forsequenceclassification");
    let is_cross_encoder = match task {
        WantedTask::Generate => bail!("it is an encoder, which cannot generate; leave out --runner and --task"),
        WantedTask::Embed => false,
        WantedTask::Score => has_classifier,
        WantedTask::Auto | WantedTask::Pool => has_classifier && files.poolings.is_empty(),
    };
    if is_cross_encoder {
        let config = bert::describe(json, None)?;
        let output = PoolingOutput::Score { has_sigmoid: has_sigmoid(json, &files)? };
        return Ok(ModelSpec::Pooling(Network::Encoder(config), settings(files, output)));
    }
    if files.poolings.is_empty() {
        warn!("no modules.json names a Pooling module, so an embedding is the mean of the tokens' states");
        files.poolings.push(Pooling::Mean);
    }
    let config = bert::describe(json, Some(EncoderHead::Pool(files.poolings.clone())))?;
    let output = embedding(&files, config.hidden_size * files.poolings.len());
    Ok(ModelSpec::Pooling(Network::Encoder(config), settings(files, output)))
}

fn of_decoder(json: &Value, config: ModelConfig, folder: &ModelFolder, task: WantedTask) -> Result<ModelSpec> {
    let has_no_head = architecture(json).ends_with("Model");
    let is_pooling = match task {
        WantedTask::Generate => false,
        WantedTask::Auto => has_no_head || is_saved_for_embedding(folder),
        WantedTask::Pool | WantedTask::Embed | WantedTask::Score => true,
    };
    if !is_pooling {
        return Ok(ModelSpec::Generating(config));
    }
    // vLLM normalises the embedding of a model that was not saved for that.
    let converted = || SentenceTransformer { normalizes: true, ..SentenceTransformer::default() };
    let files = folder.sentence_transformer()?.unwrap_or_else(converted);
    if !matches!(files.poolings[..], [] | [Pooling::Last]) {
        return Err(unsupported(format!("a decoder's embedding must be its last token's, not {:?}", files.poolings)));
    }
    let output = embedding(&files, config.hidden_size);
    Ok(ModelSpec::Pooling(Network::Decoder(config.without_logits()), settings(files, output)))
}

/// A decoder with a head generates, unless its folder plainly says otherwise.
fn is_saved_for_embedding(folder: &ModelFolder) -> bool {
    match folder.sentence_transformer() {
        Ok(files) => files.is_some_and(|files| files.poolings == [Pooling::Last]),
        Err(error) => {
            warn!("the model generates, and serves no embeddings: {error:#}");
            false
        }
    }
}

fn embedding(files: &SentenceTransformer, size: usize) -> PoolingOutput {
    let default_dimensions = files.default_dimensions.unwrap_or(size).min(size);
    PoolingOutput::Embedding { size, default_dimensions, normalizes: files.normalizes }
}

fn settings(files: SentenceTransformer, output: PoolingOutput) -> PoolingSettings {
    let SentenceTransformer { max_seq_length, lowers_case, default_prompt, prompts, .. } = files;
    PoolingSettings { output, max_seq_length, lowers_case, default_prompt, prompts }
}

/// sentence-transformers has saved the activation in three places over the years.
fn has_sigmoid(json: &Value, files: &SentenceTransformer) -> Result<bool> {
    let in_config = json["sentence_transformers"]["activation_fn"].as_str();
    let class = files.activation.as_deref().or(in_config).or(json["sbert_ce_default_activation_function"].as_str());
    match class.and_then(|class| class.rsplit('.').next()).map(str::to_lowercase).as_deref() {
        None | Some("sigmoid") => Ok(true),
        Some("identity") => Ok(false),
        Some(other) => Err(unsupported(format!("the score's activation {other:.80} is not supported"))),
    }
}
