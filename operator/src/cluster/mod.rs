//! What every replica knows: the cluster's objects from `watch`, and each resource's pods with their load in `pod_set`.

mod identity;
mod pod;
mod pod_index;
mod pod_set;
mod watch;

use std::sync::Arc;

use anyhow::Result;
use futures::{Stream, StreamExt, stream};
use inflight_crds::{DEPLOYMENT_LABEL, api_resource};
use inflight_protocol::AdapterReports;
use k8s_openapi::api::{
    apps::v1::Deployment,
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{ConfigMap, Pod, Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client,
    api::DynamicObject,
    runtime::{WatchStreamExt, reflector::Store, watcher::Config},
};
use tokio::sync::broadcast::{self, error::RecvError};

#[cfg(test)]
pub use self::identity::CHAT;
use self::{identity::parent_ref, pod_index::PodIndex, watch::Scope};
pub use self::{
    identity::{Component, FIELD_MANAGER, Parent, ParentRef},
    pod::{
        CANARY_LABEL, TEMPLATE_HASH_LABEL, VLLM_LOAD_TRACKING, changed_at, has_finished, is_canary, node_name,
        unschedulable,
    },
    pod_set::{PodSet, PolledPod},
    watch::{cache, events},
};
use crate::load::LatencyReading;

/// What overflows this is seen at the controller's next resync.
const PENDING_CHANGES: usize = 4096;

pub struct Cluster {
    scope: Scope,
    changes: broadcast::Sender<ParentRef>,
    pods: Arc<PodIndex>,
    /// Untyped, so that one resource that does not parse cannot fail the list that holds the others.
    pub resources: Store<DynamicObject>,
    pub autoscalers: Store<HorizontalPodAutoscaler>,
    pub deployments: Store<Deployment>,
    pub services: Store<Service>,
    pub config_maps: Store<ConfigMap>,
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
        let pods = Arc::new(PodIndex::new(changes.clone()));
        let on_pod_change = {
            let changes = changes.clone();
            let pods = pods.clone();
            move |store: &Store<Pod>, changed: Option<&Pod>| {
                match changed {
                    Some(pod) => pods.update(store, pod),
                    None => pods.rebuild(store),
                }
                watch::announce(&changes, changed);
            }
        };
        let pod_events =
            events(scope.api(), Config::default().labels(DEPLOYMENT_LABEL)).modify(pod::strip_unread_fields).boxed();
        let pod_cache = cache(pod_events, (), on_pod_change);
        let resources = cache(events(scope.untyped(), Config::default()), api_resource(), |_, _| {});
        let autoscalers = cache(events(scope.api(), Config::default()), (), |_, _| {});
        let (_, resources, autoscalers, deployments, services, config_maps, budgets, accounts, roles, bindings) = tokio::try_join!(
            pod_cache,
            resources,
            autoscalers,
            scope.owned::<Deployment>(&changes),
            scope.owned::<Service>(&changes),
            scope.owned::<ConfigMap>(&changes),
            scope.owned::<PodDisruptionBudget>(&changes),
            scope.owned::<ServiceAccount>(&changes),
            scope.owned::<Role>(&changes),
            scope.owned::<RoleBinding>(&changes),
        )?;
        Ok(Self {
            scope,
            changes,
            pods,
            resources,
            autoscalers,
            deployments,
            services,
            config_maps,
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
    pub fn changes(&self) -> impl Stream<Item = ParentRef> + use<> {
        stream::unfold(self.changes.subscribe(), async |mut changes| {
            loop {
                match changes.recv().await {
                    Ok(parent_ref) => return Some((parent_ref, changes)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        })
    }

    /// Asks for a pass over a resource now.
    pub fn announce(&self, namespace: &str, name: &str) {
        // Nobody listens on a replica that does not lead.
        let _ = self.changes.send(parent_ref(namespace, name));
    }

    /// `None` if there is no such resource.
    pub fn pod_set_named(&self, namespace: &str, name: &str) -> Option<PodSet> {
        let resource = self.resources.get(&parent_ref(namespace, name))?;
        Some(self.pod_set(Parent::of(&resource.metadata)?))
    }

    /// See [`PodIndex::latencies`].
    pub fn latencies(&self, uid: &str) -> LatencyReading {
        self.pods.latencies(uid)
    }

    pub fn adapter_reports(&self, uid: &str) -> Option<Arc<AdapterReports>> {
        self.pods.adapter_reports(uid)
    }

    pub fn pod_set(&self, parent: Parent<'_>) -> PodSet {
        self.pods.pod_set(&parent_ref(parent.namespace, parent.name))
    }
}
