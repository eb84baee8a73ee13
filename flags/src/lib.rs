//! The engine's command line. Flags that vLLM has keep vLLM's names, and the module `vllm` handles those that we lack.

mod check;
mod lora;
mod parsers;
mod precision;
mod python;
mod speculation;
mod task;
mod values;
mod vllm;
mod wanted_task;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::builder::FalseyValueParser;
use clap::{ArgAction, Args, CommandFactory, Parser, Subcommand, ValueEnum};
use serde_json::{Map, Value};

pub use self::check::check;
pub use self::lora::LoraArgs;
pub use self::parsers::{ReasoningParser, ToolCallParser};
pub use self::precision::{Dtype, KvCacheDtype, Quantization};
pub use self::python::words_after_serve;
pub use self::speculation::SpeculativeConfig;
pub use self::task::TaskArgs;
pub use self::values::ContextLength;
pub use self::vllm::{Translation, WrittenFlag};
pub use self::wanted_task::WantedTask;

type JsonObject = Map<String, Value>;

#[derive(Parser)]
#[command(name = "inflight-engine", version, args_override_self = true)]
#[command(about = "An OpenAI-compatible LLM server that reports its live load")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// Exits by itself after printing help, or a mistake in one of our own flags.
    pub fn from_process() -> Result<Self> {
        let mut arguments = Vec::new();
        for argument in std::env::args_os() {
            arguments.push(argument.into_string().map_err(|text| anyhow!("{text:?} is not UTF-8"))?);
        }
        if arguments.first().is_some_and(|program| python::is_python(program)) {
            arguments = [vec!["inflight-engine".to_owned()], python::to_our_arguments(&arguments[1..])?].concat();
        }
        let translate = match arguments.get(1).map(String::as_str) {
            Some("serve") => translate_serve,
            Some("download") => translate_download,
            _ => return Ok(Self::parse_from(arguments)),
        };
        let words = arguments.split_off(2);
        let translation = translate(words.clone());
        for sentence in &translation.ignored {
            tracing::warn!(target: "inflight_engine::cli", "{sentence}");
        }
        // On one line, which the operator copies into the resource's status.
        ensure!(translation.refused.is_empty(), "{}", translation.refused.join(". "));
        let mut cli = Self::parse_from([arguments, translation.arguments].concat());
        if let Command::Serve(args) = &mut cli.command {
            args.words = words;
        }
        Ok(cli)
    }
}

/// `words` are those after `serve`.
pub fn translate_serve(words: Vec<String>) -> Translation {
    vllm::translate(words, subcommand("serve"))
}

/// Which of those words each flag has, for a caller that rewrites them. It reads no `--config`.
pub fn locate_serve_flags(words: &[String]) -> Vec<WrittenFlag> {
    vllm::locate(words, subcommand("serve"))
}

fn translate_download(words: Vec<String>) -> Translation {
    vllm::translate(words, subcommand("download"))
}

fn subcommand(name: &str) -> clap::Command {
    Cli::command().find_subcommand(name).expect("it is a variant of Command").clone()
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a model over HTTP
    Serve(Box<ServeArgs>),
    /// Fetch a model into the hub cache and print its folder
    Download(Box<ModelArgs>),
    /// List the flags of serve that would be refused or ignored, without loading anything
    Check {
        /// The arguments of serve, or a whole command such as vllm serve MODEL ...
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Compile the grammar on standard input, for a server that wants to know what it costs
    #[command(hide = true)]
    TryGrammar,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelArgs {
    /// A hub id such as HuggingFaceTB/SmolLM2-135M-Instruct, a folder, or a folder in a bucket: s3://, gs:// or az://
    #[arg(value_name = "MODEL", required_unless_present_any = ["model", "pool_file"])]
    model_tag: Option<String>,
    /// The same as MODEL
    #[arg(long, conflicts_with = "model_tag")]
    model: Option<String>,
    /// Start with no model, and load those that the operator assigns. It writes this file for an EnginePool
    #[arg(long, env = inflight_protocol::pool::CONFIG_VARIABLE, value_name = "FILE", hide = true)]
    pub pool_file: Option<PathBuf>,
    /// A branch, tag or commit on the hub
    #[arg(long, default_value = "main")]
    pub revision: String,
    /// Take the tokenizer and chat template from this hub id, folder or bucket
    #[arg(long)]
    pub tokenizer: Option<String>,
    /// The tokenizer's revision [default: --revision, or main for another repository]
    #[arg(long)]
    pub tokenizer_revision: Option<String>,
    /// The hub cache [default: $HF_HUB_CACHE, or hub/ in $HF_HOME]
    #[arg(long)]
    pub download_dir: Option<PathBuf>,
    /// A token for gated and private models [default: $HF_TOKEN]
    #[arg(long)]
    pub hf_token: Option<String>,
    /// Use only the hub cache
    #[arg(long, env = "HF_HUB_OFFLINE", value_parser = FalseyValueParser::new())]
    pub offline: bool,
    /// A YAML file of flags and their values, beneath those given here
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Fields to replace in the model's config.json
    #[arg(long, value_name = "JSON", value_parser = values::json::<JsonObject>)]
    pub hf_overrides: Option<JsonObject>,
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
    #[value(aliases = ["safetensors", "runai_streamer"])]
    Auto,
    /// Random weights in the config's shapes, for timing
    Dummy,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum GenerationConfig {
    /// The model's generation_config.json
    Auto,
    /// Neutral values, whatever the model suggests
    Vllm,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum SchedulingPolicy {
    /// First come, first served
    Fcfs,
    /// The lowest `priority` first, and then first come
    Priority,
}

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The names that requests may use; replies and metrics carry the first [default: MODEL]
    #[arg(long, num_args = 1.., action = ArgAction::Set, value_name = "NAME")]
    pub served_model_name: Vec<String>,
    /// A Jinja file, or the template itself, in place of the model's
    #[arg(long)]
    pub chat_template: Option<String>,
    /// Variables for the chat template, beneath a request's chat_template_kwargs
    #[arg(long, value_name = "JSON", value_parser = values::json::<JsonObject>)]
    pub default_chat_template_kwargs: Option<JsonObject>,
    /// Where the sampling parameters that a request leaves out come from
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub generation_config: GenerationConfig,
    /// Defaults to put above those, such as {"temperature": 0.5}
    #[arg(long, value_name = "JSON", value_parser = values::json::<JsonObject>)]
    pub override_generation_config: Option<JsonObject>,
    /// Where the model runs
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub device: Device,
    /// The precision of the linear layers. A quantized checkpoint needs no flag
    #[arg(short, long, value_enum, ignore_case = true, default_value = "none")]
    pub quantization: Quantization,
    /// bfloat16 multiplies in bf16 on a CPU that can, which is faster. A GPU always does
    #[arg(long, value_parser = precision::dtype, default_value = "auto")]
    pub dtype: Dtype,
    /// The precision of the KV cache
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub kv_cache_dtype: KvCacheDtype,
    /// Where the weights come from
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pub load_format: LoadFormat,

    #[command(flatten)]
    pub task: TaskArgs,
    #[command(flatten)]
    pub capacity: CapacityArgs,
    #[command(flatten)]
    pub lora: LoraArgs,
    #[command(flatten)]
    pub listen: ListenArgs,
    #[command(flatten)]
    pub api: ApiArgs,
    #[command(flatten)]
    pub records: RecordArgs,
    /// As they were written. A pool's engine reads them again beneath each model's own.
    #[arg(skip)]
    pub words: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Capacity")]
pub struct CapacityArgs {
    /// The most tokens in a prompt and its reply together; auto is what the KV cache holds [default: the model's]
    #[arg(long, value_parser = values::context_length, allow_negative_numbers = true, value_name = "TOKENS")]
    pub max_model_len: Option<ContextLength>,
    /// The most sequences that run at once [default: 256 on a GPU, 16 on a CPU]
    #[arg(long, value_parser = values::count, value_name = "COUNT")]
    pub max_num_seqs: Option<NonZeroUsize>,
    /// The most tokens computed in one step [default: 2048 on a GPU, 256 on a CPU]
    #[arg(long, value_parser = values::count, value_name = "TOKENS")]
    pub max_num_batched_tokens: Option<NonZeroUsize>,
    /// While streams are decoding, cut prompts into chunks that make a step take this long; 0 never does
    #[arg(long, default_value_t = 150, value_name = "MILLISECONDS")]
    pub target_step_ms: u32,
    /// Guess tokens from the prompt and the reply so far, such as {"method": "ngram", "num_speculative_tokens": 4}
    #[arg(long, value_parser = speculation::parse, value_name = "JSON")]
    pub speculative_config: Option<SpeculativeConfig>,
    /// The share of the GPU's memory to use; the KV cache gets what the model leaves of it
    #[arg(long, default_value_t = 0.92, value_parser = values::share, value_name = "SHARE")]
    pub gpu_memory_utilization: f64,
    /// The size of the KV cache, such as 512MiB [default on a CPU: 2GiB or one context, within the memory limit]
    #[arg(long, value_parser = values::bytes, value_name = "BYTES")]
    pub kv_cache_memory_bytes: Option<NonZeroUsize>,
    /// The size of the KV cache in blocks of 16 tokens
    #[arg(long, value_parser = values::count, value_name = "BLOCKS")]
    pub num_gpu_blocks_override: Option<NonZeroUsize>,
    /// Reuse the KV blocks of prompts that begin alike (the default)
    #[arg(long, overrides_with = "no_enable_prefix_caching")]
    enable_prefix_caching: bool,
    /// Compute every prompt in full
    #[arg(long)]
    pub no_enable_prefix_caching: bool,
}

impl CapacityArgs {
    /// The most that `--max-model-len` may come to, for a model that takes `max_positions`.
    pub fn context_within(&self, max_positions: usize) -> Result<usize> {
        let Some(ContextLength::Tokens(tokens)) = self.max_model_len else { return Ok(max_positions) };
        ensure!(
            tokens.get() <= max_positions,
            "--max-model-len is {tokens}, but this model takes {max_positions} tokens"
        );
        Ok(tokens.get())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ListenArgs {
    /// The address to listen on; 0.0.0.0 and :: both take IPv4 and IPv6
    #[arg(long, default_value = "0.0.0.0")]
    pub host: String,
    /// The port to listen on
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    /// How long open requests get to finish after SIGTERM
    #[arg(long, default_value_t = 300, value_name = "SECONDS")]
    pub shutdown_timeout: u32,
}

/// A parser too, so that a test can write its settings as flags.
#[derive(Parser)]
#[command(next_help_heading = "API", about = None, long_about = None)]
pub struct ApiArgs {
    /// Keys, any of which opens the routes under /v1 and those for inference
    #[arg(long, num_args = 1.., env = "VLLM_API_KEY", hide_env_values = true, value_name = "KEY")]
    pub api_key: Vec<String>,
    /// A file of such keys, one a line, which is read again when it changes. It replaces VLLM_API_KEY
    #[arg(long, env = "INFLIGHT_API_KEY_FILE", value_name = "FILE")]
    pub api_key_file: Option<PathBuf>,
    /// What a gateway must send to resume another engine's reply [default: it must be on this machine]
    #[arg(long, env = inflight_protocol::resuming::KEY_VARIABLE, hide_env_values = true, value_name = "KEY")]
    pub hand_over_key: Option<String>,
    /// The origins from which browsers may call
    #[arg(long, default_value = r#"["*"]"#, value_name = "JSON", value_parser = values::json::<Box<[String]>>)]
    pub allowed_origins: Box<[String]>,
    /// A prefix under which every route answers too
    #[arg(long, value_parser = values::root_path)]
    pub root_path: Option<String>,
    /// Refuse with 503 beyond this many sequences, running and waiting together
    #[arg(long, default_value = "16384", value_name = "COUNT")]
    pub max_num_queued_reqs: NonZeroUsize,
    /// Refuse with 503 beyond this many prompt tokens waiting
    #[arg(long, default_value = "64M", value_parser = values::count, value_name = "TOKENS")]
    pub max_num_queued_tokens: NonZeroUsize,
    /// The order of the queue
    #[arg(long, value_enum, ignore_case = true, default_value = "fcfs")]
    pub scheduling_policy: SchedulingPolicy,
    /// How long a client may take to send its headers or its body, stay idle, or leave a reply unread
    #[arg(long, default_value_t = 75, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub client_timeout: u32,
    /// Send a comment on a stream that has been silent this long; 0 never does
    #[arg(long, default_value_t = 0, value_name = "SECONDS")]
    pub sse_keep_alive_interval: u32,
    /// The most log-probabilities that a request may ask for beside each token; -1 is the whole vocabulary
    #[arg(long, default_value = "20", value_parser = values::limit, allow_negative_numbers = true, value_name = "COUNT")]
    pub max_logprobs: usize,
    /// Seeds the requests that bring no seed, in their order of arrival
    #[arg(long)]
    pub seed: Option<u64>,
    /// How the model writes tool calls [default: as its chat template teaches]
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT")]
    pub tool_call_parser: Option<ToolCallParser>,
    /// What to return as `reasoning`; deepseek_r1 is the same as qwen3 [default: by the tags that the model has]
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT")]
    pub reasoning_parser: Option<ReasoningParser>,
    /// Add the `metrics` object to every reply
    #[arg(long)]
    pub enable_per_request_metrics: bool,
    /// Report the cached prompt tokens in `usage`
    #[arg(long)]
    pub enable_prompt_tokens_details: bool,
    /// Put `usage` in every chunk of every stream
    #[arg(long)]
    pub enable_force_include_usage: bool,
    /// Open the routes that load and unload adapters, with which any caller can make the engine read files and buckets
    #[arg(long, env = "VLLM_ALLOW_RUNTIME_LORA_UPDATING", value_parser = values::is_true)]
    pub allow_runtime_lora_updating: bool,
    /// Return X-Request-Id on replies
    #[arg(long)]
    pub enable_request_id_headers: bool,
}

impl ApiArgs {
    pub fn ensure_keys_are_usable(&self) -> Result<()> {
        let has_empty_key = self.api_key.iter().any(|key| key.trim().is_empty());
        ensure!(!has_empty_key || self.api_key_file.is_some(), "an API key is empty (--api-key, VLLM_API_KEY)");
        Ok(())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Records of finished requests")]
pub struct RecordArgs {
    /// Send a span for each to this OTLP collector
    #[arg(long, value_name = "URL")]
    pub otlp_traces_endpoint: Option<String>,
    /// The collector's protocol
    #[arg(long, env = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", default_value = "grpc", value_parser = ["grpc", "http/protobuf"])]
    pub otlp_traces_protocol: String,
    /// Print a line of JSON for each to standard output
    #[arg(long)]
    pub enable_log_requests: bool,
    /// Put every inter-token latency in those, beside the percentiles
    #[arg(long)]
    pub record_inter_token_latencies: bool,
}
