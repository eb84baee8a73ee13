//! All that shapes an engine's pod template besides the resource's spec and the image.
//!
//! A resource's plan records these and keeps them until its pods change for another reason, so an upgrade restarts no
//! engine. To change the template, add a field whose default builds the template as it was, and set it in `latest`.

use serde::{Deserialize, Serialize};

/// The defaults are those of a plan that an earlier release wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TemplateOptions {
    /// vLLM gets the model as its first argument, since it is dropping `--model`.
    pub vllm_positional_model: bool,
    /// vLLM gets a `HOME` that any user can write, and compiles into the cache.
    pub vllm_writable_home: bool,
    /// Pods are reached over IPv6, on which vLLM does not listen unless told.
    pub ipv6: bool,
    /// The platform assigns `fsGroup` and refuses any other, as OpenShift does.
    pub omit_fs_group: bool,
    /// The API keys are mounted as a file, which the engine follows.
    pub live_keys: bool,
    /// So is the list of adapters.
    pub live_adapters: bool,
    /// The engine gets the key by which it knows its gateways, and so resumes replies for them.
    pub hand_over_key: bool,
}

impl TemplateOptions {
    /// For pods that are being replaced anyway.
    pub fn latest(ipv6: bool, omit_fs_group: bool) -> Self {
        Self {
            vllm_positional_model: true,
            vllm_writable_home: true,
            ipv6,
            omit_fs_group,
            live_keys: true,
            live_adapters: true,
            hand_over_key: true,
        }
    }
}
