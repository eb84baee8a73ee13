//! The objects that a resource should own. Pure.

pub mod adapters;
pub mod api_keys;
mod common;
mod engine_pod;
pub mod gateway;
pub mod own_gateway;
mod pod;
pub mod pool;
pub mod pooled;
pub mod shared_gateway;
mod template_options;

use std::collections::BTreeMap;

use inflight_crds::{InferenceDeploymentSpec, PORT, ServiceSettings};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{Pod, PodTemplateSpec, Service, ServicePort, ServiceSpec},
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelectorRequirement, util::intstr::IntOrString},
};
use serde_json::{Value, json};

use self::common::{deployment, metadata, selector};
pub use self::{
    common::version_of, engine_pod::build as engine_pod, pod::START_SECONDS, template_options::TemplateOptions,
};
use super::{plan::Plan, service_target::ServiceTarget};
use crate::cluster::{CANARY_LABEL, Component, Parent};

pub fn engines(parent: Parent<'_>, spec: &InferenceDeploymentSpec, plan: &Plan) -> Deployment {
    let template =
        with_image(engine_pod(parent, &plan.running_spec(spec), plan.template.options), &plan.template.image);
    let mut deployment = deployment(parent, Component::Engine, template, plan.deployed_replicas(), plan.keep_ready);
    deployment.metadata.annotations = Some(plan.annotations());
    deployment
}

/// The pod that tries the plan's update. It has the engines' labels, and so serves as soon as it is ready.
pub fn canary(parent: Parent<'_>, spec: &InferenceDeploymentSpec, plan: &Plan, name: &str) -> Option<Pod> {
    let choice = &plan.update.as_ref()?.template;
    let template = with_image(engine_pod(parent, spec, choice.options), &choice.image);
    let mut pod_metadata = template.metadata?;
    pod_metadata.name = Some(name.into());
    pod_metadata.labels.get_or_insert_default().insert(CANARY_LABEL.into(), choice.id());
    pod_metadata.owner_references = metadata(parent, Component::Engine).owner_references;
    Some(Pod { metadata: pod_metadata, spec: template.spec, status: None })
}

fn with_image(mut template: PodTemplateSpec, image: &str) -> PodTemplateSpec {
    for container in template.spec.iter_mut().flat_map(|pod| &mut pod.containers) {
        container.image = Some(image.into());
    }
    template
}

/// A merge patch that gives the Deployment the plan's count and leaves its pods as they are.
pub fn resize(plan: &Plan) -> Value {
    json!({"metadata": {"annotations": plan.annotations()}, "spec": {"replicas": plan.deployed_replicas()}})
}

/// Where clients connect.
pub fn service(parent: Parent<'_>, settings: &ServiceSettings, target: &ServiceTarget) -> Service {
    service_to(parent, Component::Engine, settings, target.selector(parent), target.port())
}

/// The Service that has the resource's name. `component` is for its labels.
fn service_to(
    parent: Parent<'_>,
    component: Component,
    settings: &ServiceSettings,
    selector: BTreeMap<String, String>,
    target_port: u16,
) -> Service {
    let mut metadata = metadata(parent, component);
    metadata.name = Some(parent.name.into());
    let mut labels = settings.labels.clone();
    labels.extend(metadata.labels.unwrap_or_default());
    metadata.labels = Some(labels);
    metadata.annotations.clone_from(&settings.annotations);
    let port = ServicePort {
        name: Some("http".into()),
        port: PORT.into(),
        target_port: Some(IntOrString::Int(target_port.into())),
        protocol: Some("TCP".into()),
        ..ServicePort::default()
    };
    Service {
        metadata,
        spec: Some(ServiceSpec { selector: Some(selector), ports: Some(vec![port]), ..ServiceSpec::default() }),
        status: None,
    }
}

/// Where the gateway finds the engines.
pub fn engine_service(parent: Parent<'_>) -> Service {
    let mut service = service(parent, &ServiceSettings::default(), &ServiceTarget::Engines);
    service.metadata.name = Some(parent.component_name(Component::Engine));
    let spec = service.spec.get_or_insert_default();
    spec.cluster_ip = Some("None".into());
    // Istio routes an HTTP port by `Host`. Only on a TCP port does it know a pod's IP, and use mutual TLS to it.
    for port in spec.ports.iter_mut().flatten() {
        port.app_protocol = Some("tcp".into());
    }
    service
}

pub fn budget(parent: Parent<'_>, component: Component) -> PodDisruptionBudget {
    let mut selector = selector(parent, component);
    // A budget adds up the counts of its pods' owners. With a canary's it would expect twice the pods, and block evictions.
    let no_canary =
        LabelSelectorRequirement { key: CANARY_LABEL.into(), operator: "DoesNotExist".into(), values: None };
    selector.match_expressions = Some(vec![no_canary]);
    PodDisruptionBudget {
        metadata: metadata(parent, component),
        spec: Some(PodDisruptionBudgetSpec {
            selector: Some(selector),
            max_unavailable: Some(IntOrString::Int(1)),
            // A model that cannot load must not keep a node from being drained.
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
            min_available: None,
        }),
        status: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::CHAT;

    #[test]
    fn a_mesh_sees_http_where_clients_connect_and_tcp_where_pods_are_dialled() {
        let port = |service: Service| json!(service)["spec"]["ports"][0].clone();
        let mut expected = json!({"name": "http", "port": 8000, "targetPort": 8000, "protocol": "TCP"});
        assert_eq!(port(service(CHAT, &ServiceSettings::default(), &ServiceTarget::OwnGateway)), expected);
        expected["appProtocol"] = "tcp".into();
        assert_eq!(port(engine_service(CHAT)), expected);
    }
}
