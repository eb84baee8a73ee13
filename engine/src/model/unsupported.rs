//! Refusing a model that is sound, but needs arithmetic that is not implemented.

use anyhow::{Result, anyhow};
use inflight_kernels::KernelSet;
use serde_json::Value;

/// `problem` names what is not implemented.
pub fn unsupported(problem: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{problem}. To serve this model with vLLM instead, set `runtime: VLLM` in its InferenceDeployment")
}

/// For a key that changes the arithmetic, unless it is left out, null or one of `neutral`.
pub fn refuse_unless(config: &Value, key: &str, neutral: &[Value]) -> Result<()> {
    let value = &config[key];
    if value.is_null() || neutral.contains(value) {
        return Ok(());
    }
    Err(unsupported(format!("{key}: {:.80} is not supported", value.to_string())))
}

/// Needs no GPU and no weights.
pub fn ensure_gpu_has(sets: &[KernelSet]) -> Result<()> {
    for set in sets {
        if let Err(error) = set.ensure_is_supported() {
            return Err(unsupported(format!("{error} (--device cpu serves without the GPU)")));
        }
    }
    Ok(())
}
