//! The command line. Flags that vLLM has keep vLLM's names.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};

#[derive(Parser)]
#[command(name = "inflight-engine", version, about, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a model over HTTP
    Serve(Box<ServeArgs>),
    /// Fetch a model into the hub cache and print its folder
    Download(ModelArgs),
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A hub id such as HuggingFaceTB/SmolLM2-135M-Instruct, or a folder
    #[arg(value_name = "MODEL", required_unless_present = "model")]
    model_tag: Option<String>,
    /// The same as MODEL
    #[arg(long, conflicts_with = "model_tag")]
    model: Option<String>,
    /// A branch, tag or commit on the hub
    #[arg(long, default_value = "main")]
    pub revision: String,
    /// The hub cache [default: $HF_HUB_CACHE, or hub/ in $HF_HOME]
    #[arg(long)]
    pub download_dir: Option<PathBuf>,
    /// A token for gated and private models [default: $HF_TOKEN]
    #[arg(long)]
    pub hf_token: Option<String>,
    /// Use only the hub cache
    #[arg(long, env = "HF_HUB_OFFLINE", value_parser = FalseyValueParser::new())]
    pub offline: bool,
}

impl ModelArgs {
    pub fn name(&self) -> &str {
        self.model_tag.as_deref().or(self.model.as_deref()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Device {
    /// A GPU if there is one, and otherwise the CPU
    Auto,
    Cpu,
    /// The first visible NVIDIA GPU
    Cuda,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LoadFormat {
    /// The model's safetensors
    #[value(alias = "safetensors")]
    Auto,
    /// Random weights in the config's shapes, for timing
    Dummy,
}

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The names that requests may use; replies and metrics carry the first [default: MODEL]
    #[arg(long, num_args = 1.., action = clap::ArgAction::Set)]
    pub served_model_name: Vec<String>,
    /// Take the tokenizer and chat template from this hub id or folder
    #[arg(long)]
    pub tokenizer: Option<String>,
    /// A Jinja file, or the template itself, in place of the model's
    #[arg(long)]
    pub chat_template: Option<String>,
    /// Where the model runs
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub device: Device,
    /// Where the weights come from
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub load_format: LoadFormat,

    /// The address to listen on; :: takes IPv6 too
    #[arg(long, default_value = "0.0.0.0", help_heading = "Server")]
    pub host: String,
    /// The port to listen on
    #[arg(long, default_value_t = 8000, help_heading = "Server")]
    pub port: u16,
    /// Seconds that open requests get to finish after SIGTERM
    #[arg(long, default_value_t = 300, value_name = "SECONDS", help_heading = "Server")]
    pub shutdown_timeout: u32,
    /// Add the `metrics` object to every reply
    #[arg(long, help_heading = "Server")]
    pub enable_per_request_metrics: bool,

    #[command(flatten)]
    pub capacity: CapacityArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Capacity")]
pub struct CapacityArgs {
    /// The most tokens in a prompt and its reply together [default: the model's]
    #[arg(long)]
    pub max_model_len: Option<NonZeroUsize>,
    /// The most sequences that run at once [default: 256 on a GPU, 16 on a CPU]
    #[arg(long)]
    pub max_num_seqs: Option<NonZeroUsize>,
    /// The most tokens computed in one step [default: 2048 on a GPU, 256 on a CPU]
    #[arg(long)]
    pub max_num_batched_tokens: Option<NonZeroUsize>,
    /// The share of the GPU's memory to use; the KV cache gets what the model leaves of it
    #[arg(long, default_value_t = 0.92, value_parser = share, value_name = "SHARE")]
    pub gpu_memory_utilization: f64,
    /// The size of the KV cache, such as 512MiB [default on a CPU: 2GiB or one context, within the memory limit]
    #[arg(long, value_name = "BYTES")]
    pub kv_cache_memory_bytes: Option<ByteSize>,
    /// The size of the KV cache in blocks of 16 tokens
    #[arg(long, value_name = "BLOCKS")]
    pub num_gpu_blocks_override: Option<NonZeroUsize>,
    /// Reuse the KV blocks of prompts that begin alike (the default)
    #[arg(long, overrides_with = "no_enable_prefix_caching")]
    enable_prefix_caching: bool,
    /// Compute every prompt in full
    #[arg(long)]
    pub no_enable_prefix_caching: bool,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0).ok_or("it must be above 0 and at most 1")
}
