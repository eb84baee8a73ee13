//! Brings `model.adapters` to a resource's running pods.

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use super::{child::Child, desired::adapters, pass::Pass, problem::Problem, reminders::Reminders};
use crate::cluster::PolledPod;

const ANNOTATION: &str = "inflight.dev/adapters-changed-at";

#[derive(Default)]
pub struct AdapterSync {
    config_map: Child<ConfigMap>,
    reminders: Reminders,
}

impl AdapterSync {
    pub async fn converge(&mut self, pass: &Pass<'_>, spec: &InferenceDeploymentSpec) -> Result<(), Problem> {
        let (list, cache) = (adapters::list(spec), &pass.cluster.config_maps);
        if list.adapters.is_empty() {
            self.config_map.remove(pass, &adapters::config_map_name(pass.parent), cache).await?;
        } else {
            self.config_map.ensure(pass, cache, adapters::config_map(pass.parent, &list)).await?;
        }
        // A pod that reports no version follows no such file.
        let reported = |polled: &PolledPod| polled.load()?.adapter_list_version;
        let behind =
            pass.pod_set.all().filter(|polled| reported(polled).is_some_and(|version| version != list.version));
        self.reminders.send(pass, ANNOTATION, list.version, behind.map(|polled| polled.pod.name_any()).collect()).await;
        Ok(())
    }
}
