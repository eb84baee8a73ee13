//! Sums a resource's pods and their readings into the policy's sample. Pure.

use std::net::SocketAddr;

use inflight_crds::PORT;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::desired::ENGINE_LABEL;
use crate::{
    load::{LoadError, Reading},
    policy::Sample,
};

#[derive(Debug, Default)]
pub struct Fleet {
    pub sample: Sample,
    /// The silent pod whose name sorts first, and what went wrong with it.
    pub first_silent: Option<(String, LoadError)>,
}

impl Fleet {
    pub fn survey<'a>(pods: impl IntoIterator<Item = &'a Pod>, read: impl Fn(String, SocketAddr) -> Reading) -> Self {
        let mut fleet = Self::default();
        for pod in pods {
            let Some((uid, address)) = pod.uid().zip(address(pod)) else { continue };
            match read(uid, address) {
                Reading::Fresh(load) => {
                    fleet.sample.requests += u64::from(load.requests);
                    fleet.sample.reporting_pods += 1;
                }
                // The Service sends it nothing.
                _ if !is_ready(pod) => {}
                Reading::Pending => fleet.sample.pending_pods += 1,
                Reading::Stale(cause) => {
                    fleet.sample.silent_pods += 1;
                    let name = pod.name_any();
                    if fleet.first_silent.as_ref().is_none_or(|(first, _)| name < *first) {
                        fleet.first_silent = Some((name, cause));
                    }
                }
            }
        }
        fleet
    }
}

/// Where to read an engine's load. A terminating pod has no such place: it finishes its own requests, and a new
/// replica could take none of them. Nor has a finished pod, whose address may be another's by now.
pub fn address(pod: &Pod) -> Option<SocketAddr> {
    let status = pod.status.as_ref()?;
    let is_engine = pod.labels().get(ENGINE_LABEL.0).is_some_and(|component| component == ENGINE_LABEL.1);
    if !is_engine || pod.metadata.deletion_timestamp.is_some() || status.phase.as_deref() != Some("Running") {
        return None;
    }
    Some(SocketAddr::new(status.pod_ip.as_ref()?.parse().ok()?, PORT))
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::load::Load;

    /// The pod's name is also its uid, and says what it reports.
    fn pod(name: &str, ready: &str) -> Pod {
        serde_json::from_value(json!({
            "metadata": {"name": name, "uid": name, "labels": {"app.kubernetes.io/component": "engine"}},
            "status": {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": ready}]},
        }))
        .unwrap()
    }

    fn survey(pods: &[Pod]) -> Fleet {
        Fleet::survey(pods, |uid, _| match uid.parse() {
            Ok(requests) => Reading::Fresh(Load { requests }),
            Err(_) if uid == "new" => Reading::Pending,
            Err(_) => Reading::Stale(LoadError::Timeout),
        })
    }

    #[test]
    fn a_terminating_pods_load_asks_for_no_replica() {
        let mut draining = pod("50", "True");
        draining.metadata.deletion_timestamp = serde_json::from_value(json!("2026-01-01T00:00:00Z")).unwrap();
        assert_eq!(survey(&[draining, pod("0", "True")]).sample, Sample { reporting_pods: 1, ..Sample::default() });
    }

    #[test]
    fn an_unready_pod_counts_only_if_it_reports() {
        let fleet = survey(&[pod("7", "False"), pod("new", "False"), pod("crashed", "False")]);
        assert_eq!(fleet.sample, Sample { requests: 7, reporting_pods: 1, ..Sample::default() });
    }

    #[test]
    fn a_ready_pod_without_a_reading_is_not_a_zero() {
        let fleet =
            survey(&[pod("3", "True"), pod("4", "True"), pod("new", "True"), pod("z", "True"), pod("a", "True")]);
        assert_eq!(fleet.sample, Sample { requests: 7, reporting_pods: 2, silent_pods: 2, pending_pods: 1 });
        assert_eq!(fleet.first_silent, Some(("a".into(), LoadError::Timeout)));
    }
}
