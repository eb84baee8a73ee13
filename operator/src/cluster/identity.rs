//! How a resource and the objects that belong to it are told apart from all others.

use std::{collections::BTreeMap, fmt};

use inflight_crds::{
    DEPLOYMENT_LABEL, GATEWAY_LABEL, POOL_LABEL, api_resource, gateway_api_resource, pool_api_resource,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    api::{ApiResource, DynamicObject},
    runtime::reflector::ObjectRef,
};

/// The name under which the operator writes to the API server.
pub const FIELD_MANAGER: &str = "inflight-operator";

const COMPONENT_LABEL: &str = "app.kubernetes.io/component";

/// The kinds of resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    InferenceDeployment,
    InferenceGateway,
    EnginePool,
}

impl Kind {
    pub fn api_resource(self) -> ApiResource {
        match self {
            Self::InferenceDeployment => api_resource(),
            Self::InferenceGateway => gateway_api_resource(),
            Self::EnginePool => pool_api_resource(),
        }
    }

    /// The label that names the resource on its objects.
    pub fn label(self) -> &'static str {
        match self {
            Self::InferenceDeployment => DEPLOYMENT_LABEL,
            Self::InferenceGateway => GATEWAY_LABEL,
            Self::EnginePool => POOL_LABEL,
        }
    }

    pub fn parent_ref(self, namespace: &str, name: &str) -> ParentRef {
        ObjectRef::new_with(name, self.api_resource()).within(namespace)
    }

    /// The resource of this kind that an object's label names.
    pub fn parent_ref_of(self, object: &ObjectMeta) -> Option<ParentRef> {
        Some(self.parent_ref(object.namespace.as_ref()?, label(object, self.label())?))
    }
}

/// The kind, namespace and name of a resource: the key by which a controller queues it.
pub type ParentRef = ObjectRef<DynamicObject>;

/// Of an InferenceDeployment.
pub fn parent_ref(namespace: &str, name: &str) -> ParentRef {
    Kind::InferenceDeployment.parent_ref(namespace, name)
}

/// The resource that an object's label names. For a pod that is lent, that is its holder.
pub fn parent_ref_of(object: &ObjectMeta) -> Option<ParentRef> {
    let kinds = [Kind::InferenceDeployment, Kind::InferenceGateway, Kind::EnginePool];
    kinds.into_iter().find_map(|kind| kind.parent_ref_of(object))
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

/// The identity of a resource, which is known even when its spec cannot be read.
#[derive(Clone, Copy)]
pub struct Parent<'a> {
    pub kind: Kind,
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

impl<'a> Parent<'a> {
    /// An InferenceDeployment.
    pub fn of(metadata: &'a ObjectMeta) -> Option<Self> {
        Self::of_kind(Kind::InferenceDeployment, metadata)
    }

    pub fn of_kind(kind: Kind, metadata: &'a ObjectMeta) -> Option<Self> {
        Some(Self {
            kind,
            namespace: metadata.namespace.as_ref()?,
            name: metadata.name.as_ref()?,
            uid: metadata.uid.as_ref()?,
        })
    }

    pub fn owns(self, object: &ObjectMeta) -> bool {
        object.owner_references.iter().flatten().any(|owner| owner.uid == self.uid)
    }

    pub fn selector(self, component: Component) -> BTreeMap<String, String> {
        [(COMPONENT_LABEL.into(), component.name().into()), (self.kind.label().into(), self.name.into())].into()
    }

    pub fn selector_text(self, component: Component) -> String {
        let pairs: Vec<_> = self.selector(component).iter().map(|(key, value)| format!("{key}={value}")).collect();
        pairs.join(",")
    }

    /// Of a component's Deployment, and of the objects that go with it.
    pub fn object_name(self, component: Component) -> String {
        match (self.kind, component) {
            // So that a pool and an InferenceDeployment may have one name.
            (Kind::EnginePool, _) => format!("{}-pool", self.name),
            (_, Component::Engine) => self.name.to_owned(),
            (_, Component::Gateway) => self.component_name(component),
        }
    }

    /// `NAME-engine` or `NAME-gateway`.
    pub fn component_name(self, component: Component) -> String {
        format!("{}-{}", self.name, component.name())
    }
}

impl fmt::Display for Parent<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
pub const CHAT: Parent<'static> =
    Parent { kind: Kind::InferenceDeployment, namespace: "team", name: "chat", uid: "1234" };
