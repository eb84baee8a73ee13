//! What the API knows of the model: its names, its end tokens, its template and its defaults.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use inflight_flags::{GenerationConfig, ServeArgs};
use inflight_protocol::{Fingerprint, lenient};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tracing::warn;

use super::files::ModelFiles;
use crate::frontend::ModelInfo;
use crate::generate::{SamplingSpec, ServedModel};
use crate::model::ModelFolder;
use crate::text::{ChatTemplate, Tokenizer, TokenizerConfig};

#[derive(Deserialize)]
struct Length {
    #[serde(default, deserialize_with = "lenient::option")]
    max_new_tokens: Option<usize>,
}

pub fn model_info(args: &ServeArgs, tokenizer_config: &TokenizerConfig, vocab_size: usize) -> ModelInfo {
    let root = args.model.name().to_owned();
    ModelInfo {
        names: if args.served_model_name.is_empty() { vec![root.clone()] } else { args.served_model_name.clone() },
        root,
        vocab_size,
        tokenizer_info: tokenizer_config.public_fields(),
        fingerprint: None,
    }
}

pub fn describe(
    args: &ServeArgs,
    files: &ModelFiles,
    checkpoint: Fingerprint,
    tokenizer: &Tokenizer,
    vocab_size: usize,
) -> Result<ServedModel> {
    let ModelFiles { model: folder, text: text_folder } = files;
    let generation_config = folder.generation_config();
    let tokenizer_config = text_folder.tokenizer_config()?;
    let mut end_tokens = folder.end_tokens(&generation_config)?;
    end_tokens.extend(tokenizer_config.special_tokens().get("eos_token").and_then(|text| tokenizer.token_id(text)));

    let suppressed = generation_config.get("suppress_tokens").and_then(Value::as_array).into_iter().flatten();
    let suppressed_tokens = suppressed
        .filter_map(Value::as_u64)
        .filter(|&token| token < vocab_size as u64)
        .map(|token| token as u32)
        .collect();

    let overrides = args.override_generation_config.clone().unwrap_or_default();
    // As in vLLM, the flag's length is a limit, and the model's own only a default.
    let (_, max_tokens_limit) = read_defaults(&overrides, vocab_size)
        .context("--override-generation-config has a default that no request could use")?;
    let mut defaults = Map::new();
    if args.generation_config == GenerationConfig::Auto {
        defaults = usable_defaults(generation_config, vocab_size);
    }
    defaults.extend(overrides);
    let (sampling_defaults, default_max_tokens) = read_defaults(&defaults, vocab_size)?;

    let chat_template = match &args.chat_template {
        Some(given) => Ok(given_template(given, &tokenizer_config)?),
        None => own_template(text_folder, &tokenizer_config),
    };
    let mut info = model_info(args, &tokenizer_config, vocab_size);
    if let Ok(template) = &chat_template {
        info.tokenizer_info.insert("chat_template".into(), template.source.clone().into());
    }
    Ok(ServedModel {
        info,
        checkpoint,
        suppressed_tokens,
        end_tokens: end_tokens.into_iter().filter(|&token| (token as usize) < vocab_size).collect(),
        chat_template,
        template_variables: args.default_chat_template_kwargs.clone().unwrap_or_default(),
        sampling_defaults,
        default_max_tokens,
        max_tokens_limit,
    })
}

/// transformers loads a model whatever its defaults, so one that no request could use is only left out.
fn usable_defaults(mut generation_config: Map<String, Value>, vocab_size: usize) -> Map<String, Value> {
    generation_config.retain(|key, value| {
        let alone = Map::from_iter([(key.clone(), value.clone())]);
        let Err(error) = read_defaults(&alone, vocab_size) else { return true };
        warn!("the {key} of generation_config.json is not used: {error:#}");
        false
    });
    generation_config
}

/// How to sample, and the length of a reply.
fn read_defaults(config: &Map<String, Value>, vocab_size: usize) -> Result<(SamplingSpec, Option<usize>)> {
    // As text, which is what lenient numbers are read from.
    let json = serde_json::to_string(config)?;
    let sampling: SamplingSpec = from_text(&json)?;
    SamplingSpec::default().resolve(&sampling, vocab_size).map_err(|error| anyhow!(error.message))?;
    let Length { max_new_tokens } = from_text(&json)?;
    ensure!(max_new_tokens != Some(0), "max_new_tokens must be at least 1");
    Ok((sampling, max_new_tokens))
}

fn from_text<T: DeserializeOwned>(json: &str) -> Result<T> {
    Ok(serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))?)
}

/// `given` is a file or the template itself. It must work, and serves requests with tools too.
fn given_template(given: &str, config: &TokenizerConfig) -> Result<ChatTemplate> {
    if given.contains('{') && !Path::new(given).exists() {
        return ChatTemplate::new(given, config.special_tokens());
    }
    let source = std::fs::read_to_string(given).with_context(|| format!("cannot read --chat-template {given}"))?;
    ChatTemplate::new(source.trim_start_matches('\u{feff}'), config.special_tokens())
}

/// A model whose template is missing or broken can still serve completions. The error is what a chat is told.
fn own_template(folder: &ModelFolder, config: &TokenizerConfig) -> Result<ChatTemplate, String> {
    let compile = || -> Result<ChatTemplate> {
        let sources = folder.chat_templates(config)?;
        let default = sources.default.context("this model has no chat template")?;
        let default = ChatTemplate::new(&default, config.special_tokens())?;
        match sources.tool_use.map(|source| ChatTemplate::new(&source, config.special_tokens())) {
            Some(Ok(tool_use)) => return Ok(default.with_tool_use(tool_use)),
            Some(Err(error)) => warn!("requests with tools get the default template, and not tool_use: {error:#}"),
            None => {}
        }
        Ok(default)
    };
    let template = compile().map_err(|error| format!("{error:#}; use /v1/completions, or start with --chat-template"));
    template.inspect_err(|cause| warn!("{cause}"))
}
