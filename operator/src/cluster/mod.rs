//! What every replica knows: the cluster's objects from `watch`, and each resource's pods with their load in `fleet`.

mod fleet;
mod identity;
mod watch;

use std::sync::Arc;

use anyhow::Result;
pub use fleet::{Fleet, Member};
use futures::{Stream, stream};
pub use identity::{Component, Owner, Parent, owner};
use inflight_crds::{DEPLOYMENT_LABEL, api_resource};
use k8s_openapi::api::{
    apps::v1::Deployment,
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{Pod, Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client,
    api::DynamicObject,
    runtime::{reflector::Store, watcher::Config},
};
use tokio::sync::broadcast::{self, error::RecvError};
pub use watch::{cache, events};

#[cfg(test)]
pub use self::identity::CHAT;
use self::watch::Scope;
use crate::load::Poller;

/// What overflows this is seen at the controller's next tick.
const PENDING_CHANGES: usize = 4096;

pub struct Cluster {
    scope: Scope,
    changes: broadcast::Sender<Owner>,
    poller: Arc<Poller<Owner>>,
    pods: Store<Pod>,
    /// Untyped, so that one resource that does not parse cannot fail the list that holds the others.
    pub resources: Store<DynamicObject>,
    pub autoscalers: Store<HorizontalPodAutoscaler>,
    pub deployments: Store<Deployment>,
    pub services: Store<Service>,
    pub budgets: Store<PodDisruptionBudget>,
    pub accounts: Store<ServiceAccount>,
    pub roles: Store<Role>,
    pub bindings: Store<RoleBinding>,
}

impl Cluster {
    /// Watches one namespace or all. Returns once the caches are filled.
    pub async fn watch(client: Client, namespace: Option<String>) -> Result<Self> {
        let scope = Scope { client, namespace };
        let changes = broadcast::Sender::new(PENDING_CHANGES);
        let poller = Arc::new(Poller::new(changes.clone()));
        let (pod_poller, pod_changes) = (poller.clone(), changes.clone());
        let follow = move |pods: &Store<Pod>, changed: Option<&Pod>| {
            pod_poller.follow(pods.state().iter().filter_map(|pod| fleet::target(pod)));
            watch::announce(&pod_changes, changed);
        };
        let (pods, resources, autoscalers, deployments, services, budgets, accounts, roles, bindings) = tokio::try_join!(
            cache(events(scope.api(), Config::default().labels(DEPLOYMENT_LABEL)), (), follow),
            cache(events(scope.untyped(), Config::default()), api_resource(), |_, _| {}),
            cache(events(scope.api(), Config::default()), (), |_, _| {}),
            scope.owned(&changes),
            scope.owned(&changes),
            scope.owned(&changes),
            scope.owned(&changes),
            scope.owned(&changes),
            scope.owned(&changes),
        )?;
        Ok(Self {
            scope,
            changes,
            poller,
            pods,
            resources,
            autoscalers,
            deployments,
            services,
            budgets,
            accounts,
            roles,
            bindings,
        })
    }

    pub fn client(&self) -> &Client {
        &self.scope.client
    }

    pub fn watches(&self, namespace: &str) -> bool {
        self.scope.namespace.as_ref().is_none_or(|only| only == namespace)
    }

    pub fn resources_api(&self) -> Api<DynamicObject> {
        self.scope.untyped()
    }

    /// Names a resource whenever one of its objects or its load changes.
    pub fn changes(&self) -> impl Stream<Item = Owner> + use<> {
        stream::unfold(self.changes.subscribe(), async |mut changes| {
            loop {
                match changes.recv().await {
                    Ok(owner) => return Some((owner, changes)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        })
    }

    /// `None` if there is no such resource.
    pub fn fleet_named(&self, namespace: &str, name: &str) -> Option<Fleet> {
        let resource = self.resources.get(&owner(namespace, name))?;
        Some(self.fleet(Parent::of(&resource.metadata)?))
    }

    pub fn fleet(&self, parent: Parent<'_>) -> Fleet {
        Fleet::survey(self.pods.state_filter(|pod| parent.labels(&pod.metadata)), |uid| self.poller.reading(uid))
    }
}
