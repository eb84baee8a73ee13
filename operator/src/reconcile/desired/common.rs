//! What the engines' objects and the gateway's have in common.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::PodTemplateSpec,
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
        util::intstr::IntOrString,
    },
};
use serde::Serialize;
use serde_json::json;

use super::pod;
use crate::cluster::{Component, FIELD_MANAGER, Parent};

/// An old pod leaves only once a new one serves. With `keep_ready` there is no room for that, and only that many must serve.
pub fn deployment(
    parent: Parent<'_>,
    component: Component,
    template: PodTemplateSpec,
    replicas: i32,
    keep_ready: Option<i32>,
) -> Deployment {
    let unavailable = keep_ready.map_or(0, |ready| (replicas - ready).max(1));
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

pub fn selector(parent: Parent<'_>, component: Component) -> LabelSelector {
    LabelSelector { match_labels: Some(parent.selector(component)), ..LabelSelector::default() }
}

pub fn metadata(parent: Parent<'_>, component: Component) -> ObjectMeta {
    let mut labels = parent.selector(component);
    labels.insert("app.kubernetes.io/managed-by".into(), FIELD_MANAGER.into());
    ObjectMeta {
        name: Some(parent.object_name(component)),
        namespace: Some(parent.namespace.into()),
        labels: Some(labels),
        owner_references: Some(vec![OwnerReference {
            api_version: parent.kind.api_resource().api_version,
            kind: parent.kind.api_resource().kind,
            name: parent.name.into(),
            uid: parent.uid.into(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }]),
        ..ObjectMeta::default()
    }
}

/// For a file that pods follow. It differs whenever the contents do, and is never the 0 of a pod without the file.
pub fn version_of(contents: impl Serialize) -> u32 {
    let [a, b, c, d, ..] = *blake3::hash(json!(contents).to_string().as_bytes()).as_bytes();
    u32::from_le_bytes([a, b, c, d]).max(1)
}
