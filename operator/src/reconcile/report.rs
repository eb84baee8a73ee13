//! Writes the status, no more often than it is worth, and raises a Warning when trouble begins.

use std::time::{Duration, Instant};

use inflight_crds::{InferenceDeployment, InferenceDeploymentStatus, api_resource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    Api, Resource,
    api::{DynamicObject, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::json;
use tracing::warn;

use super::{FIELD_MANAGER, Pass, events, status};

/// What changes with the load waits this long after the last write.
const REFRESH: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Report {
    status: InferenceDeploymentStatus,
    written: Option<Instant>,
}

impl Report {
    pub fn stored_on(resource: &DynamicObject) -> Self {
        Self {
            status: InferenceDeploymentStatus::deserialize(&resource.data["status"]).unwrap_or_default(),
            written: None,
        }
    }

    pub async fn publish(&mut self, pass: &Pass<'_>, facts: &status::Facts<'_>) {
        let status = status::build(pass.parent, facts, &self.status, jiff::Timestamp::now());
        let can_wait = milestones(&status) == milestones(&self.status);
        if status == self.status || (can_wait && self.written.is_some_and(|at| at.elapsed() < REFRESH)) {
            return;
        }
        if let Err(error) = write(pass, &status, facts.spec.is_some()).await {
            return warn!(resource = %pass.parent, "cannot write the status: {error}");
        }
        self.written = Some(Instant::now());
        let mut told = std::mem::replace(&mut self.status, status).conditions;
        for condition in self.status.conditions.iter().filter(|it| status::is_trouble(it)) {
            if told.iter().all(|it| it.reason != condition.reason) {
                events::trouble(pass, condition).await;
                told.push(condition.clone());
            }
        }
    }
}

/// What an HPA or `kubectl wait` acts on.
fn milestones(status: &InferenceDeploymentStatus) -> impl PartialEq {
    let awaited = |it: &&Condition| matches!(&*it.type_, "Ready" | "RolledOut");
    let verdicts: Vec<_> = status.conditions.iter().filter(awaited).map(|it| it.status == "True").collect();
    (status.observed_generation, status.replicas, status.ready_replicas, status.desired_replicas, verdicts)
}

async fn write(pass: &Pass<'_>, status: &InferenceDeploymentStatus, has_spec: bool) -> kube::Result<DynamicObject> {
    let patch = json!({
        "apiVersion": InferenceDeployment::api_version(&()),
        "kind": InferenceDeployment::kind(&()),
        "metadata": {"uid": pass.parent.uid},
        "status": status,
    });
    let resources = Api::namespaced_with(pass.cluster.client().clone(), pass.parent.namespace, &api_resource());
    let (name, params) = (pass.parent.name, PatchParams::apply(FIELD_MANAGER));
    match resources.patch_status(name, &params.clone().force(), &Patch::Apply(&patch)).await {
        // The API server applies nothing to an object that no longer fits its definition, as after a downgrade.
        Err(kube::Error::Api(_)) if !has_spec => resources.patch_status(name, &params, &Patch::Merge(&patch)).await,
        outcome => outcome,
    }
}
