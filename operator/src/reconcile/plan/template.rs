//! Which image and template options a resource's engines have. Pure.
//!
//! New ones wait until the pods change for another reason, so that an upgrade restarts no engine.

use inflight_crds::{InferenceDeploymentSpec, Runtime};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    cluster::Parent,
    reconcile::{
        desired::{self, TemplateOptions},
        pod_defaults::PodDefaults,
    },
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateChoice {
    pub image: String,
    /// Of the pod template without a default image, to tell when the pods change for another reason.
    #[serde(rename = "templateHash")]
    pub hash: String,
    #[serde(rename = "templateOptions", default)]
    pub options: TemplateOptions,
}

impl TemplateChoice {
    pub fn next(
        before: Option<&Self>,
        parent: Parent<'_>,
        spec: &InferenceDeploymentSpec,
        defaults: &PodDefaults,
    ) -> Self {
        let image = spec.engine.image.as_ref().unwrap_or(match spec.engine.runtime {
            Runtime::Inflight => &defaults.engine_image,
            Runtime::Vllm => &defaults.vllm_image,
        });
        if let Some(before) = before
            && before.hash == hash(parent, spec, before.options)
            && (before.options.live_adapters || spec.model.adapters.is_empty())
            && (before.image == *image || !defaults.follow_engine_image)
        {
            return before.clone();
        }
        let options = defaults.template_options();
        Self { image: image.clone(), hash: hash(parent, spec, options), options }
    }

    /// Short enough for a name or a label. Unlike `hash`, it covers the image.
    pub fn id(&self) -> String {
        blake3::hash(format!("{} {}", self.hash, self.image).as_bytes()).to_hex()[..10].to_owned()
    }
}

pub(super) fn hash(parent: Parent<'_>, spec: &InferenceDeploymentSpec, options: TemplateOptions) -> String {
    let template = json!(desired::engine_pod(parent, spec, options)).to_string();
    blake3::hash(template.as_bytes()).to_hex()[..16].to_owned()
}
