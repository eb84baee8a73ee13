//! An InferenceDeployment as it was read, whichever release wrote it.

use inflight_crds::{InferenceDeploymentSpec, InferenceDeploymentStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;

#[derive(Clone)]
pub struct InferenceResource {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    /// `None` if this release cannot read it.
    pub spec: Option<InferenceDeploymentSpec>,
    pub status: InferenceDeploymentStatus,
    /// Whether the status is of the current spec.
    pub is_observed: bool,
}

impl InferenceResource {
    pub fn read(object: &DynamicObject) -> Self {
        let status = InferenceDeploymentStatus::deserialize(&object.data["status"]).unwrap_or_default();
        Self {
            name: object.name_any(),
            namespace: object.namespace().unwrap_or_default(),
            uid: object.uid().unwrap_or_default(),
            spec: InferenceDeploymentSpec::deserialize(&object.data["spec"]).ok(),
            is_observed: status.observed_generation == object.metadata.generation,
            status,
        }
    }

    pub fn if_true(&self, type_: &str) -> Option<&Condition> {
        self.condition(type_, "True")
    }

    pub fn if_false(&self, type_: &str) -> Option<&Condition> {
        self.condition(type_, "False")
    }

    /// The operator's message, if an object of the resource's name belongs to something else.
    pub fn name_conflict(&self) -> Option<&str> {
        let ready = self.if_false("Ready")?;
        (ready.reason == "NameTaken").then_some(&ready.message)
    }

    fn condition(&self, type_: &str, status: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.type_ == type_ && condition.status == status)
    }
}

/// Reads the argument `NAME`, also in the form that `kubectl get -o name` prints.
pub fn resource_name(text: &str) -> Result<String, &'static str> {
    let name = match text.split_once('/') {
        Some((kind, name)) if kind == "idep" || kind.to_lowercase().starts_with("inferencedeployment") => name,
        _ => text,
    };
    if name.is_empty() || !name.chars().all(|character| character.is_ascii_alphanumeric() || character == '-') {
        return Err(
            "give the name of an InferenceDeployment, as `kubectl get idep` lists them: not a model, pool or gateway",
        );
    }
    Ok(name.to_owned())
}
