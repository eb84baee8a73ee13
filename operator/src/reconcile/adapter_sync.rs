//! Brings `model.adapters` to a resource's running pods.
//!
//! A kubelet updates a mounted ConfigMap within a minute or so, and at once when the pod changes. So each pod that still
//! reports another list is annotated. That is repeated, since its kubelet may hear of the pod before the ConfigMap.

use std::{collections::HashMap, time::Duration};

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use super::{child::Child, desired::adapters, pass::Pass, pod_annotations, problem::Problem};
use crate::cluster::PodSet;

const ANNOTATION: &str = "inflight.dev/adapters-changed-at";
/// Each wait is twice the last, so a pod that never catches up costs few writes.
const FIRST_WAIT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct AdapterSync {
    config_map: Child<ConfigMap>,
    /// The version that the reminders are of.
    version: u32,
    /// By the name of each pod that is behind.
    reminders: HashMap<String, Reminder>,
}

#[derive(Clone, Copy)]
struct Reminder {
    due: Duration,
    next_wait: Duration,
}

impl AdapterSync {
    pub async fn converge(&mut self, pass: &Pass<'_>, spec: &InferenceDeploymentSpec) -> Result<(), Problem> {
        let (list, cache) = (adapters::list(spec), &pass.cluster.config_maps);
        if list.adapters.is_empty() {
            self.config_map.remove(pass, &adapters::config_map_name(pass.parent), cache).await?;
        } else {
            self.config_map.ensure(pass, cache, adapters::config_map(pass.parent, &list)).await?;
        }
        let behind = self.pods_to_refresh(&pass.pod_set, list.version, pass.now);
        pod_annotations::set(pass, ANNOTATION, behind.into_iter().map(|pod| (pod, pass.time.to_string())).collect())
            .await;
        Ok(())
    }

    fn pods_to_refresh(&mut self, pod_set: &PodSet, version: u32, now: Duration) -> Vec<String> {
        let mut before = std::mem::take(&mut self.reminders);
        if std::mem::replace(&mut self.version, version) != version {
            before.clear();
        }
        let mut due = Vec::new();
        for polled in pod_set.all() {
            let reported = polled.load().and_then(|load| load.adapter_list_version);
            if reported.is_none_or(|reported| reported == version) {
                continue;
            }
            let name = polled.pod.name_any();
            let mut reminder = before.remove(&name).unwrap_or(Reminder { due: now, next_wait: FIRST_WAIT });
            if reminder.due <= now {
                reminder = Reminder { due: now + reminder.next_wait, next_wait: 2 * reminder.next_wait };
                due.push(name.clone());
            }
            self.reminders.insert(name, reminder);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use inflight_protocol::Load;
    use serde_json::json;

    use super::*;
    use crate::{cluster::PolledPod, load::Reading};

    #[test]
    fn a_pod_that_is_behind_is_refreshed_less_and_less_often_and_at_once_for_a_new_list() {
        let polled = |(name, adapter_list_version): (&str, Option<u32>)| PolledPod {
            pod: Arc::new(serde_json::from_value(json!({"metadata": {"name": name}})).unwrap()),
            reading: Reading::Fresh(Load { adapter_list_version, ..Load::default() }),
        };
        let engines = [("behind", Some(0)), ("current", Some(7)), ("older-release", None)].map(polled).into();
        let (pod_set, mut sync) = (PodSet { engines, gateways: Vec::new() }, AdapterSync::default());
        let mut refresh =
            |version, second| sync.pods_to_refresh(&pod_set, version, Duration::from_secs(second)).join(" ");

        assert_eq!(Vec::from_iter((0..30).filter(|&second| refresh(7, second) == "behind")), [0, 2, 5, 11, 23]);
        assert_eq!(refresh(8, 30), "behind current");
    }
}
