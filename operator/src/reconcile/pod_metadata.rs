//! Writes to pods' metadata: one annotation on several of them, or the label that lends one.

use futures::{StreamExt, stream};
use inflight_crds::DEPLOYMENT_LABEL;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tracing::warn;

use super::{pass::Pass, problem::Problem};

const CONCURRENT_WRITES: usize = 16;

/// Sets it to the time. Any change of a pod makes its kubelet update the pod's mounted files at once.
pub async fn touch(pass: &Pass<'_>, annotation: &str, pods: Vec<String>) {
    set(pass, annotation, pods.into_iter().map(|pod| (pod, pass.time.to_string())).collect()).await;
}

/// `values` has each pod's name and its value. A failure is only logged.
pub async fn set(pass: &Pass<'_>, annotation: &str, values: Vec<(String, String)>) {
    let pods = &Api::<Pod>::namespaced(pass.cluster.client().clone(), pass.parent.namespace);
    let write = async |(name, value): (String, String)| {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation: value}}}));
        if let Err(error) = pods.patch_metadata(&name, &PatchParams::default(), &patch).await {
            warn!(resource = %pass.parent, "cannot set {annotation} on pod {name}: {error}");
        }
    };
    stream::iter(values).for_each_concurrent(CONCURRENT_WRITES, write).await;
}

/// Puts a pool's pod among a resource's engines, or takes it out.
pub async fn set_holder(pass: &Pass<'_>, pod: String, holder: Option<&str>) -> Result<(), Problem> {
    let pods = Api::<Pod>::namespaced(pass.cluster.client().clone(), pass.parent.namespace);
    let patch = Patch::Merge(json!({"metadata": {"labels": {DEPLOYMENT_LABEL: holder}}}));
    ignore_absent(pods.patch_metadata(&pod, &PatchParams::default(), &patch).await.map(drop))
}

/// Of a write to a pod, which may be gone by then.
pub fn ignore_absent(outcome: kube::Result<()>) -> Result<(), Problem> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => other.map_err(Problem::from_api::<Pod>),
    }
}
