//! The plan, as it is kept in an annotation of the engines' Deployment, or with `pool` of a ConfigMap. Later releases must read it, so fields are only
//! added, each with a default.

use std::collections::BTreeMap;

use inflight_crds::{Engine, InferenceDeploymentSpec, Model, PodSettings, SecretKey};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{failure::Failure, inputs::PlanInputs, template::TemplateChoice};

/// The plan is written with the Deployment that carries it out, so a restart finds it, whatever has drifted.
const ANNOTATION: &str = "inflight.dev/plan";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The pods that are wanted. The Deployment may have fewer for a while: see [`Plan::deployed_replicas`].
    pub replicas: i32,
    /// `spec.replicas` when the plan was made, to tell when that changes.
    pub spec_replicas: i32,
    /// Of the Deployment's pods.
    #[serde(flatten)]
    pub template: TemplateChoice,
    /// What that template is built from. While an update is on trial or has failed, this is the last good spec.
    /// An earlier release did not keep it, so it is unknown if the spec changed before this one had seen it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_spec: Option<PodSpecFields>,
    /// Whether a pod of that template has been ready.
    #[serde(default)]
    pub proved: bool,
    /// Set when pods of that template were removed because they could not start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_failure: Option<StartFailure>,
    #[serde(default)]
    pub suspended: bool,
    /// Set while a rollout replaces pods in place: how many must stay ready. It is fixed when that begins, since a
    /// figure that followed the pods would fall with each one removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_ready: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Update>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_room: Option<OwnRoom>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
}

/// The fields of a spec that shape the engine pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpecFields {
    model: Model,
    engine: Engine,
    pod: PodSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    api_key_secret_ref: Option<SecretKey>,
    drain_timeout_seconds: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartFailure {
    /// Of the resource. Any edit may be the correction, or come with it.
    pub generation: Option<i64>,
    #[serde(flatten)]
    pub failure: Failure,
}

/// A change of the spec that no pod has proved yet. The table in `update.rs` has its transitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub template: TemplateChoice,
    /// `None` while it waits for its next trial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// Of the last trial that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    /// The pod's name.
    pub canary: String,
    pub started_at: Timestamp,
    pub room: CanaryRoom,
    /// Whether the only good pod has left for it.
    pub is_gap: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CanaryRoom {
    /// It runs beside the good pods, or waits until it can.
    Spare,
    /// The Deployment is cut to `keep` pods until the canary has a node.
    Making { keep: i32 },
    /// It runs in the place of a good pod.
    Taken,
}

/// The room that one of the resource's own pods leaves, and another of them needs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnRoom {
    /// The pods that the resource has once that room is used again.
    pub replicas: i32,
    /// `None` while a pod is still leaving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freed_at: Option<Timestamp>,
}

/// The Deployment stays at `replicas` until room that is being freed has reached another resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub replicas: i32,
    /// As NAMESPACE/NAME.
    pub for_resource: String,
    /// Whether that room is one of this resource's pods'.
    pub is_yield: bool,
}

impl Plan {
    /// Of a resource that has no Deployment yet.
    pub(super) fn first(inputs: &PlanInputs<'_>) -> Self {
        let spec = inputs.spec;
        Self {
            replicas: if spec.suspend { 0 } else { initial_replicas(spec) },
            spec_replicas: spec.replicas,
            template: TemplateChoice::next(None, inputs.parent, spec, inputs.pod_defaults),
            pod_spec: Some(PodSpecFields::of(spec)),
            suspended: spec.suspend,
            ..Self::default()
        }
    }

    /// The Deployment's count.
    pub fn deployed_replicas(&self) -> i32 {
        let replicas = self.hold.as_ref().map_or(self.replicas, |hold| hold.replicas.min(self.replicas));
        match self.canary_room() {
            Some(CanaryRoom::Making { keep }) => replicas.min(keep),
            _ => replicas,
        }
    }

    /// Whether no engine has shown yet if the template works.
    pub(super) fn awaits_proof(&self) -> bool {
        !self.proved && self.start_failure.is_none()
    }

    /// Whether an edit can replace the template without a trial, since that has never served. With `replicas: 0` it is
    /// kept, because no engine would ever show whether the edit works.
    pub(super) fn has_nothing_to_keep(&self, spec: &InferenceDeploymentSpec) -> bool {
        !self.proved && (self.replicas > 0 || spec.autoscaling.is_some())
    }

    /// Whether the annotation was lost, and with it which template the pods have.
    pub(super) fn has_lost_template(&self) -> bool {
        self.template == TemplateChoice::default()
    }

    /// Whether a canary that has no node must leave room to a neighbor. Room that is made for it is its own.
    pub(super) fn holds_canary(&self) -> bool {
        self.hold.is_some() && !self.is_making_room()
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.update.as_ref()?.trial.as_ref()
    }

    pub(super) fn canary_room(&self) -> Option<CanaryRoom> {
        Some(self.trial()?.room)
    }

    pub(super) fn is_making_room(&self) -> bool {
        matches!(self.canary_room(), Some(CanaryRoom::Making { .. }))
    }

    /// `spec`, with the fields that the Deployment's pods were built from.
    pub fn running_spec(&self, spec: &InferenceDeploymentSpec) -> InferenceDeploymentSpec {
        let Some(PodSpecFields { model, engine, pod, api_key_secret_ref, drain_timeout_seconds }) =
            self.pod_spec.clone()
        else {
            return spec.clone();
        };
        InferenceDeploymentSpec { model, engine, pod, api_key_secret_ref, drain_timeout_seconds, ..spec.clone() }
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        [(ANNOTATION.to_owned(), json!(self).to_string())].into()
    }

    /// A Deployment copies its annotations to its newest ReplicaSet.
    pub fn in_annotations(annotations: &BTreeMap<String, String>) -> Option<Self> {
        serde_json::from_str(annotations.get(ANNOTATION)?).ok()
    }

    /// If the annotation was lost, as by `kubectl replace`, the live count still stands until the policy moves it.
    pub fn recorded_on(deployment: &Deployment) -> Option<Self> {
        if let Some(plan) = Self::in_annotations(deployment.annotations()) {
            return Some(plan);
        }
        let replicas = deployment.spec.as_ref()?.replicas?;
        Some(Self { replicas, spec_replicas: replicas, ..Self::default() })
    }
}

impl PodSpecFields {
    pub fn of(spec: &InferenceDeploymentSpec) -> Self {
        let InferenceDeploymentSpec { model, engine, pod, api_key_secret_ref, drain_timeout_seconds, .. } =
            spec.clone();
        // The adapters shape no pod, and could outgrow an annotation.
        Self { model: Model { adapters: Vec::new(), ..model }, engine, pod, api_key_secret_ref, drain_timeout_seconds }
    }
}

/// A gateway must agree with the engines on the model's name and the keys, also while a change to those is on trial.
pub fn spec_for_gateway(spec: &InferenceDeploymentSpec, plan: Option<&Plan>) -> InferenceDeploymentSpec {
    plan.map_or_else(|| spec.clone(), |plan| plan.running_spec(spec))
}

/// One pod even at `minReplicas: 0`, to show that the model loads.
pub fn initial_replicas(spec: &InferenceDeploymentSpec) -> i32 {
    spec.autoscaling.as_ref().map_or(spec.replicas, |autoscaling| autoscaling.min_replicas.max(1))
}
