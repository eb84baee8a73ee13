//! The flags for LoRA adapters.

use std::path::PathBuf;

use clap::{ArgAction, Args};
use inflight_protocol::{ADAPTER_LIST_VARIABLE, AdapterSource};
use serde::Deserialize;

#[derive(Args)]
#[command(next_help_heading = "LoRA adapters")]
pub struct LoraArgs {
    /// Keep room for adapters, which requests choose by `model`
    #[arg(long)]
    pub enable_lora: bool,
    /// Adapters to load at the start, each from a hub id, a folder or a bucket
    #[arg(long, num_args = 1.., action = ArgAction::Set, value_name = "NAME=SOURCE", value_parser = module)]
    pub lora_modules: Vec<AdapterSource>,
    /// The most adapters in one step; requests for others wait their turn [default: 1, or 4 for a resource's model.adapters]
    #[arg(long, value_name = "COUNT")]
    pub max_loras: Option<usize>,
    /// The highest rank that an adapter may have
    #[arg(long, default_value_t = 16, value_name = "RANK")]
    pub max_lora_rank: usize,
    /// The operator's list of adapters, which is read again when it changes
    #[arg(long, env = ADAPTER_LIST_VARIABLE, hide = true)]
    pub adapters_file: Option<PathBuf>,
}

/// vLLM's other way to write one. Its `base_model_name` only labels the adapter.
#[derive(Deserialize)]
struct JsonModule {
    name: String,
    path: String,
}

fn module(text: &str) -> Result<AdapterSource, String> {
    let (name, source) = if text.trim_start().starts_with('{') {
        let JsonModule { name, path } = serde_json::from_str(text).map_err(|error| error.to_string())?;
        (name, path)
    } else {
        let (name, source) = text.split_once('=').ok_or(r#"it must be NAME=SOURCE, or {"name": ..., "path": ...}"#)?;
        (name.trim().to_owned(), source.trim().to_owned())
    };
    Ok(AdapterSource { name, source, revision: None })
}
