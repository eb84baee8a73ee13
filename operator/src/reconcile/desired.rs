//! The objects that a resource should own. Pure.

use std::{collections::BTreeMap, fmt};

use inflight_crds::{DEPLOYMENT_LABEL, InferenceDeployment, PORT};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{PodTemplateSpec, Service, ServicePort, ServiceSpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
        util::intstr::IntOrString,
    },
};
use kube::Resource;
use serde_json::{Value, json};

use super::plan::Plan;

pub const ENGINE_LABEL: (&str, &str) = ("app.kubernetes.io/component", "engine");

/// The identity of an InferenceDeployment, which is known even when its spec cannot be read.
#[derive(Clone, Copy)]
pub struct Parent<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

impl<'a> Parent<'a> {
    pub fn of(metadata: &'a ObjectMeta) -> Option<Self> {
        Some(Self {
            namespace: metadata.namespace.as_ref()?,
            name: metadata.name.as_ref()?,
            uid: metadata.uid.as_ref()?,
        })
    }

    pub fn owns(self, object: &ObjectMeta) -> bool {
        object.owner_references.iter().flatten().any(|owner| owner.uid == self.uid)
    }

    pub fn selector(self) -> [(&'a str, &'a str); 2] {
        [ENGINE_LABEL, (DEPLOYMENT_LABEL, self.name)]
    }

    pub fn selects(self, pod: &ObjectMeta) -> bool {
        let has =
            |(key, value): (&str, &str)| pod.labels.as_ref().and_then(|all| all.get(key)).is_some_and(|it| it == value);
        pod.namespace.as_deref() == Some(self.namespace) && self.selector().into_iter().all(has)
    }

    pub fn selector_labels(self) -> BTreeMap<String, String> {
        self.selector().map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    fn child_metadata(self) -> ObjectMeta {
        let mut labels = self.selector_labels();
        labels.insert("app.kubernetes.io/managed-by".into(), super::FIELD_MANAGER.into());
        ObjectMeta {
            name: Some(self.name.into()),
            namespace: Some(self.namespace.into()),
            labels: Some(labels),
            owner_references: Some(vec![OwnerReference {
                api_version: InferenceDeployment::api_version(&()).into(),
                kind: InferenceDeployment::kind(&()).into(),
                name: self.name.into(),
                uid: self.uid.into(),
                controller: Some(true),
                block_owner_deletion: Some(true),
            }]),
            ..ObjectMeta::default()
        }
    }
}

impl fmt::Display for Parent<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

pub fn deployment(parent: Parent<'_>, mut template: PodTemplateSpec, plan: &Plan) -> Deployment {
    for container in template.spec.iter_mut().flat_map(|pod| &mut pod.containers) {
        container.image = Some(plan.image.clone());
    }
    Deployment {
        metadata: ObjectMeta { annotations: Some(plan.annotations()), ..parent.child_metadata() },
        spec: Some(DeploymentSpec {
            replicas: Some(plan.replicas),
            selector: LabelSelector { match_labels: Some(parent.selector_labels()), ..LabelSelector::default() },
            // An old pod leaves only once a new one serves, so a wrong model name costs no capacity.
            strategy: Some(DeploymentStrategy {
                type_: Some("RollingUpdate".into()),
                rolling_update: Some(RollingUpdateDeployment {
                    max_surge: Some(IntOrString::String("25%".into())),
                    max_unavailable: Some(IntOrString::Int(0)),
                }),
            }),
            template,
            ..DeploymentSpec::default()
        }),
        status: None,
    }
}

/// A merge patch that gives the Deployment the plan's count and leaves its pods as they are.
pub fn resize(plan: &Plan) -> Value {
    json!({"metadata": {"annotations": plan.annotations()}, "spec": {"replicas": plan.replicas}})
}

pub fn service(parent: Parent<'_>) -> Service {
    Service {
        metadata: parent.child_metadata(),
        spec: Some(ServiceSpec {
            selector: Some(parent.selector_labels()),
            ports: Some(vec![ServicePort {
                name: Some("http".into()),
                port: PORT.into(),
                target_port: Some(IntOrString::Int(PORT.into())),
                protocol: Some("TCP".into()),
                ..ServicePort::default()
            }]),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

#[cfg(test)]
pub const CHAT: Parent<'static> = Parent { namespace: "team", name: "chat", uid: "1234" };
