//! Calls to the API server. Each failure becomes one line that names its cause.

mod args;
mod resource;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use inflight_crds::{api_resource, gateway_api_resource, pool_api_resource};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;

pub use self::args::ClusterArgs;
pub use self::resource::{InferenceResource, resource_name};

/// The most names that an error lists.
const MAX_NAMES: usize = 10;

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    url: String,
    timeout: Duration,
}

impl Cluster {
    /// Awaits a call to the API server.
    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.timeout, call).await {
            Ok(result) => result.map_err(|error| self.explain(error)),
            Err(_) => bail!("the cluster at {} gave no answer within {:?} (--request-timeout)", self.url, self.timeout),
        }
    }

    /// `None` for a 404.
    async fn call_unless_missing<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
        self.call(async {
            match call.await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                result => result.map(Some),
            }
        })
        .await
    }

    pub fn api<K>(&self, namespace: &str) -> Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// A `namespace` of `None` is all of them, here and below.
    pub async fn list<K>(&self, namespace: Option<&str>, params: &ListParams) -> Result<Vec<K>>
    where
        K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + DeserializeOwned + std::fmt::Debug,
    {
        let api = namespace.map_or_else(|| Api::all(self.client.clone()), |namespace| self.api(namespace));
        Ok(self.call(api.list(params)).await?.items)
    }

    /// `None` if the cluster does not know the kind. The objects are untyped, so that one which this release cannot
    /// read does not hide the others.
    pub async fn list_kind(&self, kind: &ApiResource, namespace: Option<&str>) -> Result<Option<Vec<DynamicObject>>> {
        let api: Api<DynamicObject> = match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, kind),
            None => Api::all_with(self.client.clone(), kind),
        };
        Ok(self.call_unless_missing(api.list(&ListParams::default())).await?.map(|list| list.items))
    }

    pub async fn resources(&self, namespace: Option<&str>) -> Result<Vec<InferenceResource>> {
        let objects = self.list_kind(&api_resource(), namespace).await?.ok_or_else(|| self.no_crd())?;
        Ok(objects.iter().map(InferenceResource::read).collect())
    }

    pub async fn resource(&self, name: &str) -> Result<InferenceResource> {
        let namespace = &self.namespace;
        let api: Api<DynamicObject> = Api::namespaced_with(self.client.clone(), namespace, &api_resource());
        if let Some(object) = self.call_unless_missing(api.get(name)).await? {
            return Ok(InferenceResource::read(&object));
        }
        // The list also tells a missing CRD from a missing resource. Without the right to it, the name is still wrong.
        let others = match self.list_kind(&api_resource(), Some(namespace)).await {
            Ok(None) => return Err(self.no_crd()),
            Ok(Some(others)) => others.iter().take(MAX_NAMES).map(ResourceExt::name_any).collect(),
            Err(_) => Vec::new(),
        };
        for kind in [pool_api_resource(), gateway_api_resource()] {
            let api: Api<DynamicObject> = Api::namespaced_with(self.client.clone(), namespace, &kind);
            if self.call(api.get(name)).await.is_ok() {
                bail!("{name} is an {}: name one of the InferenceDeployments that use it", kind.kind);
            }
        }
        if others.is_empty() {
            bail!("namespace {namespace} has no InferenceDeployment {name}; -n names another namespace");
        }
        bail!("namespace {namespace} has no InferenceDeployment {name}; it has {}", others.join(", "))
    }

    fn no_crd(&self) -> anyhow::Error {
        anyhow!("the cluster at {} has no CRD for InferenceDeployments: install Inflight's chart", self.url)
    }

    fn explain(&self, error: kube::Error) -> anyhow::Error {
        let url = &self.url;
        match error {
            kube::Error::Api(status) if status.code == 401 => {
                anyhow!("the cluster at {url} does not accept your credentials: log in again, or check --context")
            }
            kube::Error::Api(status) if status.code == 403 => anyhow!("a right is missing: {}", status.message),
            kube::Error::Api(status) => anyhow!("the cluster answered {}: {}", status.code, status.message),
            kube::Error::Auth(cause) => anyhow!("cannot get credentials for {url}: {cause}"),
            other => anyhow!("cannot reach the cluster at {url}: {}", anyhow::Error::new(other).root_cause()),
        }
    }
}
