//! vLLM's command lines, made into ours.
//!
//! A flag that only tunes vLLM's insides is dropped with a warning. One that would change results or topology if it
//! were dropped is refused, as is any flag that nobody knows.

use anyhow::{Result, bail};

#[derive(Clone, Copy)]
enum Treatment {
    /// What it switches on is always on here.
    Implied,
    Harmless,
    HarmlessWithValue,
    /// These values ask for what happens anyway.
    Only(&'static [&'static str], &'static str),
    Refused(&'static str),
}
use Treatment::{Harmless, HarmlessWithValue, Implied, Only, Refused};

const ONE_DEVICE: Treatment = Only(&["1"], "an engine uses one device; add replicas instead");
const NO_LORA: Treatment = Refused("LoRA adapters are not supported; merge the adapter into the weights");
const NO_TLS: Treatment = Refused("the engine speaks plain HTTP; end TLS at an ingress or in a mesh");
const TEXT_ONLY: Treatment = Only(&["auto", "generate"], "only text generation is supported");

const FLAGS: &[(&str, Treatment)] = &[
    ("--enable-auto-tool-choice", Implied),
    ("--enable-chunked-prefill", Implied),
    ("--enable-reasoning", Implied),
    ("--enable-server-load-tracking", Implied),
    ("--async-scheduling", Harmless),
    ("--disable-custom-all-reduce", Harmless),
    ("--disable-fastapi-docs", Harmless),
    ("--disable-frontend-multiprocessing", Harmless),
    ("--disable-log-requests", Harmless),
    ("--disable-log-stats", Harmless),
    ("--disable-uvicorn-access-log", Harmless),
    ("--enforce-eager", Harmless),
    ("--no-async-scheduling", Harmless),
    ("--no-enable-chunked-prefill", Harmless),
    ("--no-enable-log-requests", Harmless),
    ("--no-enforce-eager", Harmless),
    ("--trust-remote-code", Harmless),
    ("--attention-backend", HarmlessWithValue),
    ("--block-size", HarmlessWithValue),
    ("--compilation-config", HarmlessWithValue),
    ("--distributed-executor-backend", HarmlessWithValue),
    ("--guided-decoding-backend", HarmlessWithValue),
    ("--limit-mm-per-prompt", HarmlessWithValue),
    ("--max-log-len", HarmlessWithValue),
    ("--max-logprobs", HarmlessWithValue),
    ("--max-seq-len-to-capture", HarmlessWithValue),
    ("--structured-outputs-config.backend", HarmlessWithValue),
    ("--swap-space", HarmlessWithValue),
    ("--uvicorn-log-level", HarmlessWithValue),
    ("--api-server-count", Only(&["1"], "one process counts every request")),
    ("--chat-template-content-format", Only(&["auto", "string"], "templates get content as a string")),
    ("--cpu-offload-gb", Only(&["0"], "weights cannot be offloaded")),
    ("--data-parallel-size", ONE_DEVICE),
    (
        "--dtype",
        Only(&["auto", "bfloat16", "float16", "half"], "weights are kept in 16 bits, or 8 with --quantization int8"),
    ),
    ("--kv-cache-dtype", Only(&["auto", "bfloat16", "float16"], "the KV cache is kept in 16 bits")),
    ("--pipeline-parallel-size", ONE_DEVICE),
    ("--runner", TEXT_ONLY),
    ("--task", TEXT_ONLY),
    ("--tensor-parallel-size", ONE_DEVICE),
    ("--tokenizer-mode", Only(&["auto", "hf"], "the tokenizer is read from tokenizer.json")),
    ("-dp", ONE_DEVICE),
    ("-pp", ONE_DEVICE),
    ("-tp", ONE_DEVICE),
    ("--config", Refused("pass its settings as flags")),
    ("--enable-lora", NO_LORA),
    ("--kv-transfer-config", Refused("disaggregated prefill is not supported")),
    ("--lora-modules", NO_LORA),
    ("--rope-scaling", Refused("pass it as --hf-overrides '{\"rope_scaling\": ...}'")),
    ("--speculative-config", Refused("speculative decoding is not supported")),
    ("--ssl-certfile", NO_TLS),
    ("--ssl-keyfile", NO_TLS),
];

/// The arguments that are left for our own parser.
pub fn translate(arguments: impl IntoIterator<Item = String>) -> Result<Vec<String>> {
    let (mut arguments, mut kept) = (arguments.into_iter(), Vec::new());
    while let Some(argument) = arguments.next() {
        let (name, attached) =
            argument.split_once('=').map_or((&argument[..], None), |(name, value)| (name, Some(value)));
        // vLLM reads underscores in a flag's name as hyphens.
        let name = if name.starts_with("--") { name.replace('_', "-") } else { name.to_owned() };
        let mut value = || attached.map(str::to_owned).or_else(|| arguments.next()).unwrap_or_default();
        match FLAGS.iter().find(|(flag, _)| *flag == name).map(|(_, treatment)| treatment) {
            None => kept.push(attached.map_or(name.clone(), |value| format!("{name}={value}"))),
            Some(Implied) => {}
            Some(Harmless) => tracing::warn!("{name} has no effect here"),
            Some(HarmlessWithValue) => {
                // Read outside the macro, which skips its arguments when warnings are off.
                let value = value();
                tracing::warn!("{name} {value} has no effect here");
            }
            Some(Only(accepted, reason)) => match value() {
                value if accepted.contains(&&*value.to_lowercase()) => {
                    tracing::warn!("{name} {value} has no effect here")
                }
                value => bail!("{name} {value} cannot be honoured: {reason}"),
            },
            Some(Refused(reason)) => bail!("{name} cannot be honoured: {reason}"),
        }
    }
    Ok(kept)
}
