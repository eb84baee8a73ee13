//! Writes the status, at a limited rate, and records a Warning Event when a condition begins to need one.

use std::time::{Duration, Instant};

use inflight_crds::InferenceDeploymentStatus;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::warn;

use super::{events, pass::Pass, status};
use crate::cluster::FIELD_MANAGER;

/// What changes with the load waits this long after the last write.
const MIN_WRITE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct StatusWriter {
    /// As the API server has it.
    status: InferenceDeploymentStatus,
    written_at: Option<Instant>,
}

impl StatusWriter {
    pub fn for_resource(resource: &DynamicObject) -> Self {
        Self {
            status: InferenceDeploymentStatus::deserialize(&resource.data["status"]).unwrap_or_default(),
            written_at: None,
        }
    }

    pub async fn publish(&mut self, pass: &Pass<'_>, inputs: &status::StatusInputs<'_>) {
        let status = status::build(pass.parent, inputs, &self.status);
        let can_wait = urgent_fields(&status) == urgent_fields(&self.status);
        if status == self.status || (can_wait && self.written_at.is_some_and(|at| at.elapsed() < MIN_WRITE_INTERVAL)) {
            return;
        }
        if write(pass, &status, inputs.spec.is_some()).await {
            self.written_at = Some(Instant::now());
            let before = std::mem::replace(&mut self.status, status);
            warn_of_new_trouble(pass, before.conditions, &self.status.conditions).await;
        }
    }
}

/// One Event for each new reason, even if several conditions have it.
pub async fn warn_of_new_trouble(pass: &Pass<'_>, mut reported: Vec<Condition>, conditions: &[Condition]) {
    for condition in conditions.iter().filter(|it| status::needs_warning(it)) {
        if reported.iter().all(|it| it.reason != condition.reason) {
            events::warning(pass, condition).await;
            reported.push(condition.clone());
        }
    }
}

/// What an HPA, Helm or `kubectl wait` acts on.
fn urgent_fields(status: &InferenceDeploymentStatus) -> impl PartialEq + use<> {
    let awaited = |it: &&Condition| matches!(&*it.type_, "Ready" | "Reconciling" | "Stalled" | "RolledOut");
    let holds: Vec<_> = status.conditions.iter().filter(awaited).map(|it| it.status == "True").collect();
    let reason = |type_| status.conditions.iter().find(|it| it.type_ == type_).map(|it| it.reason.clone());
    (
        status.observed_generation,
        status.replicas,
        status.ready_replicas,
        status.desired_replicas,
        status.summary.clone(),
        holds,
        // At zero this is known only while one pod proves the spec, which may be for a moment.
        reason("AdaptersLoaded"),
        reason("Joined"),
    )
}

/// False if that failed, which is logged.
pub async fn write(pass: &Pass<'_>, status: impl Serialize, has_spec: bool) -> bool {
    let kind = pass.parent.kind.api_resource();
    let patch = json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {"uid": pass.parent.uid},
        "status": status,
    });
    let resources = Api::<DynamicObject>::namespaced_with(pass.cluster.client().clone(), pass.parent.namespace, &kind);
    let name = pass.parent.name;
    let params = PatchParams::apply(FIELD_MANAGER);
    let written = match resources.patch_status(name, &params.clone().force(), &Patch::Apply(&patch)).await {
        // The API server applies nothing to an object that no longer fits its definition, as after a downgrade.
        Err(kube::Error::Api(_)) if !has_spec => resources.patch_status(name, &params, &Patch::Merge(&patch)).await,
        outcome => outcome,
    };
    written.inspect_err(|error| warn!(resource = %pass.parent, "cannot write the status: {error}")).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(type_: &str, reason: &str) -> InferenceDeploymentStatus {
        let time = "2026-01-01T00:00:00Z";
        let condition =
            json!({"type": type_, "status": "False", "reason": reason, "message": "", "lastTransitionTime": time});
        serde_json::from_value(json!({"conditions": [condition]})).unwrap()
    }

    #[test]
    fn news_of_the_adapters_is_written_at_once_and_news_of_the_load_waits() {
        let can_wait = |type_, from, to| urgent_fields(&status(type_, from)) == urgent_fields(&status(type_, to));
        assert!(!can_wait("AdaptersLoaded", "NoReadyPod", "LoadFailed"));
        assert!(can_wait("LoadKnown", "NoReadyPod", "SilentPods"));
    }
}
