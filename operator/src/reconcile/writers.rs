//! Finds a HorizontalPodAutoscaler that competes for a resource's count. Pure. KEDA acts through one too.

use std::sync::Arc;

use inflight_crds::InferenceDeploymentSpec;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::ResourceExt;

use crate::cluster::{Component, Parent};

/// A second writer of a replica count. The text says which one takes effect, and how to remove the other.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error(
        "HorizontalPodAutoscaler {0} scales the Deployment itself, so the operator leaves the count to it: \
         point its scaleTargetRef at the InferenceDeployment, or delete it"
    )]
    OnDeployment(String),
    #[error(
        "HorizontalPodAutoscaler {0} scales the gateway, so gateway.replicas has no effect: delete it to change that"
    )]
    OnGateway(String),
    #[error(
        "HorizontalPodAutoscaler {0} writes spec.replicas, which has no effect while spec.autoscaling is set: \
         remove one of the two"
    )]
    BesideAutoscaling(String),
    #[error("HorizontalPodAutoscalers {0} and {1} both target this resource, and so neither acts: delete one")]
    TwoAutoscalers(String, String),
}

/// The autoscalers that bear on one resource.
#[derive(Default)]
pub struct Writers {
    pub conflict: Option<Conflict>,
    /// Whether one writes the resource's `spec.replicas`.
    pub has_autoscaler: bool,
    /// Of that one.
    pub min_replicas: Option<i32>,
}

/// `autoscalers` are those of the resource's namespace.
pub fn find(
    parent: Parent<'_>,
    spec: &InferenceDeploymentSpec,
    autoscalers: &[Arc<HorizontalPodAutoscaler>],
) -> Writers {
    let on_resource = targeting(autoscalers, "InferenceDeployment", parent.name);
    let on_engines = targeting(autoscalers, "Deployment", parent.name);
    let on_gateway = targeting(autoscalers, "Deployment", &parent.component_name(Component::Gateway));
    let conflict = if let Some(name) = on_engines.first() {
        Some(Conflict::OnDeployment(name.clone()))
    } else if let Some(name) = on_resource.first()
        && spec.autoscaling.is_some()
    {
        Some(Conflict::BesideAutoscaling(name.clone()))
    } else if let [first, second, ..] = &on_resource[..] {
        Some(Conflict::TwoAutoscalers(first.clone(), second.clone()))
    } else {
        on_gateway.first().cloned().map(Conflict::OnGateway)
    };
    let autoscaler = autoscalers.iter().find(|it| it.metadata.name.as_ref() == on_resource.first());
    let min_replicas = autoscaler.and_then(|it| it.spec.as_ref()).map(|spec| spec.min_replicas.unwrap_or(1));
    Writers { conflict, has_autoscaler: !on_resource.is_empty(), min_replicas }
}

/// The names of those that scale this object, sorted.
pub fn targeting(autoscalers: &[Arc<HorizontalPodAutoscaler>], kind: &str, name: &str) -> Vec<String> {
    let has_target = |it: &&Arc<HorizontalPodAutoscaler>| {
        let target = it.spec.as_ref().map(|spec| &spec.scale_target_ref);
        target.is_some_and(|target| target.kind == kind && target.name == name)
    };
    let mut names: Vec<_> = autoscalers.iter().filter(has_target).map(|it| it.name_any()).collect();
    names.sort();
    names
}
