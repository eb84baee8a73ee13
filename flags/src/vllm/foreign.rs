//! The flags that vLLM has and we lack, and what becomes of each.
//!
//! One that only tunes vLLM's insides is ignored. One that would change results or topology if it were ignored is
//! refused.

#[derive(Clone, Copy)]
pub enum Treatment {
    /// A switch for what is always on here.
    AlwaysOn,
    IgnoredSwitch,
    IgnoredValue,
    IgnoredValues,
    /// These values ask for what happens anyway, and are ignored. Any other is refused, with this reason.
    OnlyValues(&'static [&'static str], &'static str),
    /// The same for the keys of a JSON object.
    OnlyKeys(&'static [&'static str], &'static str),
    /// Switching it off is harmless.
    RefusedSwitch(&'static str),
    Refused(&'static str),
}
use Treatment::{AlwaysOn, IgnoredSwitch, IgnoredValue, IgnoredValues, OnlyKeys, OnlyValues, Refused, RefusedSwitch};

const ONE_DEVICE: &str = "an engine uses one device; add replicas instead";
const NO_TLS: &str = "the engine speaks plain HTTP; end TLS at an ingress or in a mesh";
const ONLY_NGRAM: &str = r#"use --speculative-config '{"method": "ngram", "num_speculative_tokens": 4}'"#;
const NO_PYTHON: &str = "the engine cannot load Python code";
const POOLING_OF_FOLDER: &str = "pooling follows the model's modules.json, as in sentence-transformers";

pub const FLAGS: &[(&str, Treatment)] = &[
    ("--enable-auto-tool-choice", AlwaysOn),
    ("--enable-chunked-prefill", AlwaysOn),
    ("--enable-reasoning", AlwaysOn),
    ("--enable-server-load-tracking", AlwaysOn),
    ("--enable-tokenizer-info-endpoint", AlwaysOn),
    // Logging.
    ("--aggregate-engine-logging", IgnoredSwitch),
    ("--disable-access-log-for-endpoints", IgnoredValue),
    ("--disable-fastapi-docs", IgnoredSwitch),
    ("--disable-log-requests", IgnoredSwitch),
    ("--disable-log-stats", IgnoredSwitch),
    ("--disable-uvicorn-access-log", IgnoredSwitch),
    ("--enable-log-outputs", IgnoredSwitch),
    ("--log-error-stack", IgnoredSwitch),
    ("--max-log-len", IgnoredValue),
    ("--use-tqdm-on-load", IgnoredSwitch),
    ("--uvicorn-log-level", IgnoredValue),
    // Compiling, and the choice of kernels.
    ("--attention-backend", IgnoredValue),
    ("--attention-config", IgnoredValue),
    ("--calculate-kv-scales", IgnoredSwitch),
    ("--compilation-config", IgnoredValue),
    ("--cuda-graph-sizes", IgnoredValues),
    ("--cudagraph-capture-sizes", IgnoredValues),
    ("--disable-cascade-attn", IgnoredSwitch),
    ("--enforce-eager", IgnoredSwitch),
    ("--max-context-len-to-capture", IgnoredValue),
    ("--max-cudagraph-capture-size", IgnoredValue),
    ("--max-seq-len-to-capture", IgnoredValue),
    ("--optimization-level", IgnoredValue),
    // Scheduling, and the KV cache's layout.
    ("--async-scheduling", IgnoredSwitch),
    ("--block-size", IgnoredValue),
    ("--disable-async-output-proc", IgnoredSwitch),
    ("--disable-hybrid-kv-cache-manager", IgnoredSwitch),
    ("--long-prefill-token-threshold", IgnoredValue),
    ("--max-long-partial-prefills", IgnoredValue),
    ("--max-num-partial-prefills", IgnoredValue),
    ("--multi-step-stream-outputs", IgnoredSwitch),
    ("--num-lookahead-slots", IgnoredValue),
    ("--num-scheduler-steps", IgnoredValue),
    ("--preemption-mode", IgnoredValue),
    ("--prefix-caching-hash-algo", IgnoredValue),
    ("--scheduler-delay-factor", IgnoredValue),
    ("--stream-interval", IgnoredValue),
    ("--swap-space", IgnoredValue),
    ("--use-v2-block-manager", IgnoredSwitch),
    // Processes and loading.
    ("--code-revision", IgnoredValue),
    ("--disable-custom-all-reduce", IgnoredSwitch),
    ("--disable-frontend-multiprocessing", IgnoredSwitch),
    ("--distributed-executor-backend", IgnoredValue),
    ("--engine-use-ray", IgnoredSwitch),
    ("--ignore-patterns", IgnoredValues),
    ("--max-parallel-loading-workers", IgnoredValue),
    ("--model-loader-extra-config", IgnoredValue),
    ("--safetensors-load-strategy", IgnoredValue),
    ("--tokenizer-pool-size", IgnoredValue),
    ("--trust-remote-code", IgnoredSwitch),
    ("--worker-use-ray", IgnoredSwitch),
    // Every adapter stays in the host's memory, in the type of its file.
    ("--fully-sharded-loras", IgnoredSwitch),
    ("--lora-dtype", IgnoredValue),
    ("--lora-extra-vocab-size", IgnoredValue),
    ("--max-cpu-loras", IgnoredValue),
    // Settings of features that are refused where they are asked for: images, and experts on several devices.
    ("--allowed-local-media-path", IgnoredValue),
    ("--disable-chunked-mm-input", IgnoredSwitch),
    ("--disable-mm-preprocessor-cache", IgnoredSwitch),
    ("--enable-expert-parallel", IgnoredSwitch),
    ("--language-model-only", IgnoredSwitch),
    ("--limit-mm-per-prompt", IgnoredValue),
    ("--mm-processor-cache-gb", IgnoredValue),
    ("--mm-processor-kwargs", IgnoredValue),
    // Structured output always uses llguidance.
    ("--guided-decoding-backend", IgnoredValue),
    ("--structured-outputs-config", OnlyKeys(&["backend", "disable_fallback"], "only its backend may be given")),
    // Accepted at a value that changes nothing.
    ("--api-server-count", OnlyValues(&["1"], "one process counts every request")),
    ("--chat-template-content-format", OnlyValues(&["auto", "string"], "templates get content as a string")),
    ("--config-format", OnlyValues(&["auto", "hf"], "the model is described by config.json")),
    ("--cpu-offload-gb", OnlyValues(&["0", "0.0"], "weights cannot be offloaded")),
    ("--data-parallel-size", OnlyValues(&["1"], ONE_DEVICE)),
    ("--logprobs-mode", OnlyValues(&["raw_logprobs"], "log-probabilities are the model's own, before any sampling")),
    ("--model-impl", OnlyValues(&["auto", "vllm"], NO_PYTHON)),
    ("--pipeline-parallel-size", OnlyValues(&["1"], ONE_DEVICE)),
    ("--response-role", OnlyValues(&["assistant"], "replies have the role assistant")),
    ("--tensor-parallel-size", OnlyValues(&["1"], ONE_DEVICE)),
    ("--tokenizer-mode", OnlyValues(&["auto", "hf"], "the tokenizer is read from tokenizer.json")),
    // Refused.
    ("--disable-sliding-window", RefusedSwitch("attention is computed as the model's config describes it")),
    ("--enable-sleep-mode", RefusedSwitch("an engine does not sleep; scale it to zero instead")),
    ("--grpc", RefusedSwitch("the engine speaks HTTP")),
    ("--headless", RefusedSwitch(ONE_DEVICE)),
    ("--kv-events-config", Refused("KV cache events are not published")),
    ("--kv-transfer-config", Refused("disaggregated prefill is not supported")),
    ("--logits-processors", Refused(NO_PYTHON)),
    ("--middleware", Refused(NO_PYTHON)),
    ("--num-speculative-tokens", Refused(ONLY_NGRAM)),
    ("--override-pooler-config", Refused(POOLING_OF_FOLDER)),
    ("--pooler-config", Refused(POOLING_OF_FOLDER)),
    ("--rope-scaling", Refused("pass it as --hf-overrides.rope_scaling")),
    ("--rope-theta", Refused("pass it as --hf-overrides.rope_theta")),
    ("--skip-tokenizer-init", RefusedSwitch("the tokenizer is always loaded")),
    ("--speculative-model", Refused(ONLY_NGRAM)),
    ("--ssl-ca-certs", Refused(NO_TLS)),
    ("--ssl-certfile", Refused(NO_TLS)),
    ("--ssl-keyfile", Refused(NO_TLS)),
    ("--tool-parser-plugin", Refused(NO_PYTHON)),
    ("--uds", Refused("the engine listens on a TCP port")),
];

/// Each short form, and the flag that it stands for.
pub const SHORT_FORMS: &[(&str, &str)] = &[
    ("-O", "--optimization-level"),
    ("-ac", "--attention-config"),
    ("-asc", "--api-server-count"),
    ("-cc", "--compilation-config"),
    ("-dp", "--data-parallel-size"),
    ("-ep", "--enable-expert-parallel"),
    ("-pp", "--pipeline-parallel-size"),
    ("-sc", "--speculative-config"),
    ("-tp", "--tensor-parallel-size"),
];

impl Treatment {
    /// Why the flag cannot be honoured with these values, if it cannot. A switch's value is `true` or `false`.
    pub fn objection(self, values: &[String]) -> Option<&'static str> {
        let value = values.first().map_or("", String::as_str);
        match self {
            AlwaysOn | IgnoredSwitch | IgnoredValue | IgnoredValues => None,
            OnlyValues(accepted, reason) => (!accepted.contains(&value.to_lowercase().as_str())).then_some(reason),
            OnlyKeys(accepted, reason) => (!has_only_keys(value, accepted)).then_some(reason),
            RefusedSwitch(reason) => (value == "true").then_some(reason),
            Refused(reason) => Some(reason),
        }
    }
}

fn has_only_keys(json: &str, accepted: &[&str]) -> bool {
    let Ok(serde_json::Value::Object(fields)) = json.parse() else { return false };
    fields.keys().all(|key| accepted.contains(&key.as_str()))
}
