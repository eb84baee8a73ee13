//! Makes a change of the API keys reach all of a resource's pods together.
//!
//! Each kubelet updates a mounted Secret at its own moment, within a minute or so, and at once when the pod changes. So
//! when one pod reports new keys, the others are annotated. A key that works once then works everywhere.

use std::collections::HashMap;

use kube::ResourceExt;

use super::{pass::Pass, pod_metadata};
use crate::cluster::PolledPod;

const ANNOTATION: &str = "inflight.dev/keys-changed-at";

#[derive(Default)]
pub struct KeySync {
    /// What each pod last reported, by its uid.
    key_changes: HashMap<String, u32>,
}

impl KeySync {
    pub async fn spread_changes(&mut self, pass: &Pass<'_>, pods: Vec<&PolledPod>) {
        let stale = self.pods_to_refresh(pods);
        pod_metadata::touch(pass, ANNOTATION, stale).await;
    }

    /// The names of those that have not just changed, if any has.
    fn pods_to_refresh(&mut self, pods: Vec<&PolledPod>) -> Vec<String> {
        let before = std::mem::take(&mut self.key_changes);
        let mut has_changed = false;
        let mut unchanged = Vec::new();
        for polled in pods {
            let uid = polled.pod.uid().unwrap_or_default();
            let reported = polled.load().and_then(|load| load.key_changes);
            if let Some(count) = reported {
                self.key_changes.insert(uid.clone(), count);
            }
            if before.get(&uid).is_some_and(|&earlier| reported > Some(earlier)) {
                has_changed = true;
            } else {
                unchanged.push(polled.pod.name_any());
            }
        }
        if has_changed { unchanged } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use inflight_protocol::Load;
    use serde_json::json;

    use super::*;
    use crate::load::Reading;

    #[test]
    fn the_other_pods_are_refreshed_when_one_reports_new_keys() {
        let mut sync = KeySync::default();
        let mut report = |counts: &[u32]| {
            let polled = |(name, &count): (&str, &u32)| PolledPod {
                pod: Arc::new(serde_json::from_value(json!({"metadata": {"name": name, "uid": name}})).unwrap()),
                reading: Reading::Fresh(Load { key_changes: Some(count), ..Load::default() }),
            };
            let engines: Vec<_> = ["a", "b", "c"].into_iter().zip(counts).map(polled).collect();
            sync.pods_to_refresh(engines.iter().collect()).join(" ")
        };
        assert_eq!([report(&[4, 0]), report(&[4, 0, 2]), report(&[4, 1, 2]), report(&[4, 1, 2])], ["", "", "a c", ""]);
    }
}
