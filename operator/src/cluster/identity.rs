//! How a resource and the objects that belong to it are told apart from all others.

use std::{collections::BTreeMap, fmt};

use inflight_crds::{DEPLOYMENT_LABEL, api_resource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{api::DynamicObject, runtime::reflector::ObjectRef};

const COMPONENT_LABEL: &str = "app.kubernetes.io/component";

/// Names an InferenceDeployment.
pub type Owner = ObjectRef<DynamicObject>;

pub fn owner(namespace: &str, name: &str) -> Owner {
    ObjectRef::new_with(name, api_resource()).within(namespace)
}

/// The resource that an object's label names.
pub fn owner_of(object: &ObjectMeta) -> Option<Owner> {
    Some(owner(object.namespace.as_ref()?, label(object, DEPLOYMENT_LABEL)?))
}

fn label<'a>(object: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(object.labels.as_ref()?.get(key)?)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Engine,
    Gateway,
}

impl Component {
    pub fn of(object: &ObjectMeta) -> Option<Self> {
        [Self::Engine, Self::Gateway].into_iter().find(|it| label(object, COMPONENT_LABEL) == Some(it.name()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Engine => "engine",
            Self::Gateway => "gateway",
        }
    }
}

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

    pub fn selector(self, component: Component) -> BTreeMap<String, String> {
        [(COMPONENT_LABEL.into(), component.name().into()), (DEPLOYMENT_LABEL.into(), self.name.into())].into()
    }

    /// `NAME-engine` or `NAME-gateway`.
    pub fn suffixed(self, component: Component) -> String {
        format!("{}-{}", self.name, component.name())
    }
}

impl fmt::Display for Parent<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
pub const CHAT: Parent<'static> = Parent { namespace: "team", name: "chat", uid: "1234" };
