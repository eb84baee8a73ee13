//! Brings `model.adapters` to a resource's running pods.

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use super::{child::Child, desired::adapters, pass::Pass, problem::Problem, reminders::Reminders};
use crate::cluster::{PodSet, PolledPod};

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
        self.reminders.send(pass, ANNOTATION, list.version, pods_behind(&pass.pod_set, list.version)).await;
        Ok(())
    }
}

/// A pod that reports no version follows no such file.
fn pods_behind(pod_set: &PodSet, version: u32) -> Vec<String> {
    let reported = |polled: &PolledPod| polled.load()?.adapter_list_version;
    let behind = pod_set.all().filter(|polled| reported(polled).is_some_and(|reported| reported != version));
    behind.map(|polled| polled.pod.name_any()).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use inflight_protocol::Load;
    use serde_json::json;

    use super::*;
    use crate::load::Reading;

    #[test]
    fn only_a_pod_that_reports_another_list_is_behind() {
        let polled = |(name, adapter_list_version): (&str, Option<u32>)| PolledPod {
            pod: Arc::new(serde_json::from_value(json!({"metadata": {"name": name}})).unwrap()),
            reading: Reading::Fresh(Load { adapter_list_version, ..Load::default() }),
        };
        let engines = [("behind", Some(0)), ("current", Some(7)), ("older-release", None)].map(polled).into();
        let pod_set = PodSet { engines, gateways: Vec::new() };

        assert_eq!(pods_behind(&pod_set, 7), ["behind"]);
        assert_eq!(pods_behind(&pod_set, 8), ["behind", "current"]);
    }
}
