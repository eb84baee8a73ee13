//! What a pass has found out, from which the status is built.

use std::sync::Arc;

use inflight_crds::InferenceDeploymentSpec;
use inflight_policy::{Goal, Latency};
use inflight_protocol::AdapterReports;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use super::{engine_counts::EngineCounts, membership::Membership};
use crate::{
    cluster::{PodSet, PolledPod, TEMPLATE_HASH_LABEL, is_canary},
    reconcile::{
        diagnosis::{PodEvents, PodFailure, deployment_failure, pod_failure},
        plan::Plan,
        problem::Problem,
        writers::Conflict,
    },
};

pub struct StatusInputs<'a> {
    pub generation: Option<i64>,
    /// Whether the spec has only just changed, so that the pods may not show its effect yet.
    pub is_spec_new: bool,
    /// Absent if it cannot be read.
    pub spec: Option<&'a InferenceDeploymentSpec>,
    pub engines: Option<EngineCounts>,
    pub gateway: Option<&'a Deployment>,
    /// Only with `gateway.name`.
    pub membership: Option<Membership>,
    pub plan: Option<&'a Plan>,
    pub pod_set: &'a PodSet,
    /// One for each engine that takes requests. `None` until it has been read.
    pub adapter_reports: Vec<Option<Arc<AdapterReports>>>,
    pub pod_events: &'a PodEvents,
    /// Why the canary cannot be created yet.
    pub canary_failure: Option<&'a PodFailure>,
    pub is_room_coming: bool,
    pub goals: Vec<(Latency, &'a Goal)>,
    pub lacks_latencies: bool,
    pub conflict: Option<&'a Conflict>,
    pub has_hpa: bool,
    pub problem: Option<&'a Problem>,
    pub time: Timestamp,
}

impl StatusInputs<'_> {
    /// Of the pods that are neither ready nor terminating.
    pub fn failures<'a>(&self, pods: impl IntoIterator<Item = &'a PolledPod>) -> Vec<PodFailure> {
        let unready = pods.into_iter().filter(|polled| !polled.is_terminating() && !polled.takes_traffic());
        unready.filter_map(|polled| pod_failure(&polled.pod, self.pod_events, self.time)).collect()
    }

    /// Of the pods with the newest spec only. An older one's may be the very thing that a change corrects.
    pub fn engine_failures(&self) -> Vec<PodFailure> {
        let engines = &self.pod_set.engines;
        if let Some(trial) = self.plan.and_then(Plan::trial) {
            let mut failures = self.failures(engines.iter().filter(|it| it.pod.name_any() == trial.canary));
            failures.extend(self.canary_failure.cloned());
            return failures;
        }
        // A canary that has just proved its template is the first of the new pods.
        let deployed = || engines.iter().filter(|polled| !is_canary(&polled.pod) || polled.takes_traffic());
        let newest = deployed().max_by_key(|polled| &polled.pod.metadata.creation_timestamp);
        let template = |polled: &PolledPod| polled.pod.labels().get(TEMPLATE_HASH_LABEL).cloned();
        let mut failures = self.failures(deployed().filter(|polled| template(polled) == newest.and_then(template)));
        failures.extend(self.engines.as_ref().and_then(|engines| engines.failure.clone()));
        failures
    }

    pub fn gateway_failures(&self) -> Vec<PodFailure> {
        let mut failures = self.failures(self.pod_set.own_gateways());
        failures.extend(self.gateway.and_then(|deployment| deployment_failure(deployment, self.time)));
        failures
    }

    pub fn is_suspended(&self) -> bool {
        self.spec.is_some_and(|spec| spec.suspend)
    }
}
