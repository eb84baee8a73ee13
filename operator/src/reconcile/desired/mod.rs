//! The objects that a resource should own. Pure.

mod engine_pod;
pub mod gateway;
mod pod;

pub use engine_pod::build as engine_pod;
use inflight_crds::{InferenceDeployment, PORT};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{PodTemplateSpec, Service, ServicePort, ServiceSpec},
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
        util::intstr::IntOrString,
    },
};
use kube::Resource;
use serde_json::{Value, json};

use super::{FIELD_MANAGER, plan::Plan};
use crate::cluster::{Component, Parent};

pub fn engines(parent: Parent<'_>, mut template: PodTemplateSpec, plan: &Plan) -> Deployment {
    for container in template.spec.iter_mut().flat_map(|pod| &mut pod.containers) {
        container.image = Some(plan.image.clone());
    }
    // An old pod leaves only once a new one serves, so a wrong model name costs no capacity, unless there is no room.
    let unavailable = plan.keep_ready.map_or(0, |keep| (plan.replicas - keep).max(1));
    let mut deployment = deployment(parent, Component::Engine, template, plan.replicas, unavailable);
    deployment.metadata.annotations = Some(plan.annotations());
    deployment
}

/// A merge patch that gives the Deployment the plan's count and leaves its pods as they are.
pub fn resize(plan: &Plan) -> Value {
    json!({"metadata": {"annotations": plan.annotations()}, "spec": {"replicas": plan.replicas}})
}

/// Where clients connect.
pub fn service(parent: Parent<'_>, target: Component) -> Service {
    let port = ServicePort {
        name: Some("http".into()),
        port: PORT.into(),
        target_port: Some(IntOrString::Int(PORT.into())),
        protocol: Some("TCP".into()),
        ..ServicePort::default()
    };
    Service {
        metadata: metadata(parent, Component::Engine),
        spec: Some(ServiceSpec {
            selector: Some(parent.selector(target)),
            ports: Some(vec![port]),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

/// Where the gateway finds the engines.
pub fn engine_service(parent: Parent<'_>) -> Service {
    let mut service = service(parent, Component::Engine);
    service.metadata.name = Some(parent.suffixed(Component::Engine));
    service.spec.get_or_insert_default().cluster_ip = Some("None".into());
    service
}

pub fn budget(parent: Parent<'_>, component: Component) -> PodDisruptionBudget {
    PodDisruptionBudget {
        metadata: metadata(parent, component),
        spec: Some(PodDisruptionBudgetSpec {
            selector: Some(selector(parent, component)),
            max_unavailable: Some(IntOrString::Int(1)),
            // A model that cannot load must not keep a node from being drained.
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
            min_available: None,
        }),
        status: None,
    }
}

fn deployment(
    parent: Parent<'_>,
    component: Component,
    template: PodTemplateSpec,
    replicas: i32,
    unavailable: i32,
) -> Deployment {
    Deployment {
        metadata: metadata(parent, component),
        spec: Some(DeploymentSpec {
            replicas: Some(replicas),
            selector: selector(parent, component),
            strategy: Some(DeploymentStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(RollingUpdateDeployment {
                    max_surge: Some(IntOrString::String("25%".into())),
                    max_unavailable: Some(IntOrString::Int(unavailable)),
                }),
            }),
            // The default of ten minutes would call a slow model load a failure.
            progress_deadline_seconds: Some(pod::START_SECONDS + 600),
            template,
            ..DeploymentSpec::default()
        }),
        status: None,
    }
}

fn selector(parent: Parent<'_>, component: Component) -> LabelSelector {
    LabelSelector { match_labels: Some(parent.selector(component)), ..LabelSelector::default() }
}

fn metadata(parent: Parent<'_>, component: Component) -> ObjectMeta {
    let mut labels = parent.selector(component);
    labels.insert("app.kubernetes.io/managed-by".into(), FIELD_MANAGER.into());
    ObjectMeta {
        name: Some(if component == Component::Engine { parent.name.into() } else { parent.suffixed(component) }),
        namespace: Some(parent.namespace.into()),
        labels: Some(labels),
        owner_references: Some(vec![OwnerReference {
            api_version: InferenceDeployment::api_version(&()).into(),
            kind: InferenceDeployment::kind(&()).into(),
            name: parent.name.into(),
            uid: parent.uid.into(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }]),
        ..ObjectMeta::default()
    }
}
