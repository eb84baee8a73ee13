//! Which image and template options a resource's engines have. Pure.
//!
//! New ones wait until the pods change for another reason, so that an upgrade restarts no engine.

use inflight_crds::{EnginePoolSpec, InferenceDeploymentSpec, Runtime};
use k8s_openapi::api::core::v1::PodTemplateSpec;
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
        let before = before.filter(|before| before.options.live_adapters || spec.model.adapters.is_empty());
        Self::keep_or_renew(before, image, defaults, |options| hash(parent, spec, options))
    }

    pub fn next_of_pool(
        before: Option<&Self>,
        parent: Parent<'_>,
        spec: &EnginePoolSpec,
        defaults: &PodDefaults,
    ) -> Self {
        let image = spec.engine.image.as_ref().unwrap_or(&defaults.engine_image);
        Self::keep_or_renew(before, image, defaults, |options| {
            hash_of(&desired::pool::pod_template(parent, spec, options))
        })
    }

    fn keep_or_renew(
        before: Option<&Self>,
        image: &str,
        defaults: &PodDefaults,
        hash: impl Fn(TemplateOptions) -> String,
    ) -> Self {
        if let Some(before) = before
            && before.hash == hash(before.options)
            && (before.image == image || !defaults.follow_engine_image)
        {
            return before.clone();
        }
        let options = defaults.template_options();
        Self { image: image.to_owned(), hash: hash(options), options }
    }

    /// Short enough for a name or a label. Unlike `hash`, it covers the image.
    pub fn id(&self) -> String {
        blake3::hash(format!("{} {}", self.hash, self.image).as_bytes()).to_hex()[..10].to_owned()
    }
}

pub(super) fn hash(parent: Parent<'_>, spec: &InferenceDeploymentSpec, options: TemplateOptions) -> String {
    hash_of(&desired::engine_pod(parent, spec, options))
}

fn hash_of(template: &PodTemplateSpec) -> String {
    blake3::hash(json!(template).to_string().as_bytes()).to_hex()[..16].to_owned()
}
