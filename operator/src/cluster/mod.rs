//! What every replica knows: the cluster's objects from `watch`, and each resource's pods with their load in `pod_set`.

mod identity;
mod pod;
mod pod_index;
mod pod_set;
mod shared_pods;
mod watch;

use std::{future::ready, sync::Arc};

use anyhow::Result;
use futures::{Stream, StreamExt, stream};
use inflight_crds::{GATEWAY_LABEL, api_resource};
use inflight_protocol::{AdapterReports, Load};
use inflight_serving::key_hash;
use k8s_openapi::api::{
    apps::v1::Deployment,
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{ConfigMap, Pod, Service, ServiceAccount},
    policy::v1::PodDisruptionBudget,
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams},
    runtime::{
        WatchStreamExt,
        reflector::{ObjectRef, Store},
        watcher::Config,
    },
};
use tokio::sync::broadcast::{self, error::RecvError};
use tracing::warn;

#[cfg(test)]
pub use self::identity::CHAT;
use self::{identity::parent_ref, pod_index::PodIndex, shared_pods::SharedPods, watch::Scope};
pub use self::{
    identity::{Component, FIELD_MANAGER, Kind, Parent, ParentRef},
    pod::{
        CANARY_LABEL, TEMPLATE_HASH_LABEL, VLLM_LOAD_TRACKING, address, changed_at, has_finished, is_canary, node_name,
        pool_of, unschedulable,
    },
    pod_set::{PodSet, PolledPod},
    shared_pods::SharedPod,
    watch::{cache, events},
};
use crate::load::{LatencyReading, Reading};

/// What overflows this is seen at the controller's next resync.
const PENDING_CHANGES: usize = 4096;

pub struct Cluster {
    scope: Scope,
    changes: broadcast::Sender<ParentRef>,
    pods: Arc<PodIndex>,
    /// A pod that is lent is in both.
    pool_pods: Arc<PodIndex>,
    shared_pods: Arc<SharedPods>,
    /// Untyped, so that one resource that does not parse cannot fail the list that holds the others.
    pub resources: Store<DynamicObject>,
    /// The InferenceGateways, untyped for the same reason.
    pub gateways: Store<DynamicObject>,
    pub pools: Store<DynamicObject>,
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
        let pods = Arc::new(PodIndex::new(Kind::InferenceDeployment, changes.clone()));
        let pool_pods = Arc::new(PodIndex::new(Kind::EnginePool, changes.clone()));
        let resources =
            cache(events(scope.untyped(Kind::InferenceDeployment), Config::default()), api_resource(), |_, _| {});
        let autoscalers = cache(events(scope.api(), Config::default()), (), |_, _| {});
        let shared_pods = Arc::new(SharedPods::new(changes.clone()));
        let ((), (), (), gateways, pools) = tokio::try_join!(
            follow_pods(&scope, pods.clone(), changes.clone()),
            follow_pods(&scope, pool_pods.clone(), changes.clone()),
            follow_shared_pods(&scope, shared_pods.clone(), changes.clone()),
            watch_if_installed(&scope, Kind::InferenceGateway),
            watch_if_installed(&scope, Kind::EnginePool),
        )?;
        let (resources, autoscalers, deployments, services, config_maps, budgets, accounts, roles, bindings) = tokio::try_join!(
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
            pool_pods,
            shared_pods,
            resources,
            gateways,
            pools,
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

    pub fn resources_api(&self, kind: Kind) -> Api<DynamicObject> {
        self.scope.untyped(kind)
    }

    /// Names a resource of this kind whenever one of its objects or its load changes.
    pub fn changes(&self, kind: Kind) -> impl Stream<Item = ParentRef> + use<> {
        let kind = kind.api_resource();
        let all = stream::unfold(self.changes.subscribe(), async |mut changes| {
            loop {
                match changes.recv().await {
                    Ok(parent_ref) => return Some((parent_ref, changes)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        all.filter(move |changed| ready(changed.dyntype == kind))
    }

    /// Asks for a pass over a resource now.
    pub fn announce(&self, kind: Kind, namespace: &str, name: &str) {
        // Nobody listens on a replica that does not lead.
        let _ = self.changes.send(kind.parent_ref(namespace, name));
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

    /// Of an InferenceDeployment.
    pub fn pod_set(&self, parent: Parent<'_>) -> PodSet {
        let parent_ref = parent_ref(parent.namespace, parent.name);
        let mut pod_set = self.pods.pod_set(&parent_ref);
        for polled in pod_set.engines.iter_mut().filter(|polled| pool_of(&polled.pod).is_some()) {
            polled.reading = self.reading_of_lent(polled, parent);
        }
        let resource = self.resources.get(&parent_ref);
        let service = self.services.get(&ObjectRef::new(parent.name).within(parent.namespace));
        let selected =
            service.as_ref().and_then(|service| service.spec.as_ref()?.selector.as_ref()?.get(GATEWAY_LABEL));
        let named = resource.as_deref().and_then(named_gateway);
        let gateways = Vec::from_iter(named.into_iter().chain(selected.map(String::as_str)));
        let shared_pods = self.shared_pods.in_namespace(parent.namespace);
        pod_set.gateways.extend(shared_pods.iter().filter_map(|pod| pod.as_gateway_of(parent.name, &gateways)));
        pod_set
    }

    /// A pod gets its holder's label before its model, and another model's load must not count for the holder.
    fn reading_of_lent(&self, polled: &PolledPod, holder: Parent<'_>) -> Reading {
        // The pool has been reading it since before it was lent.
        let reading = match (&polled.reading, &polled.pod.metadata.uid) {
            (Reading::Pending, Some(uid)) => self.pool_pods.reading(uid),
            (reading, _) => reading.clone(),
        };
        let serves_holder = |load: &Load| load.pool.is_some_and(|pool| pool.serves(key_hash(holder.uid.as_bytes())));
        match reading {
            Reading::Fresh(load) if !serves_holder(&load) => Reading::NotServing,
            reading => reading,
        }
    }

    /// Of an EnginePool, lent or not.
    pub fn pool_pod_set(&self, pool: Parent<'_>) -> PodSet {
        self.pool_pods.pod_set(&Kind::EnginePool.parent_ref(pool.namespace, pool.name))
    }

    /// The pods of one InferenceGateway.
    pub fn shared_pods(&self, namespace: &str, gateway: &str) -> Vec<SharedPod> {
        let mut pods = self.shared_pods.in_namespace(namespace);
        pods.retain(|pod| pod.is_of(gateway));
        pods
    }
}

/// An InferenceDeployment's `spec.gateway.name`, which holds even if the rest of the spec cannot be read.
pub fn named_gateway(resource: &DynamicObject) -> Option<&str> {
    resource.data["spec"]["gateway"]["name"].as_str()
}

/// The same for `spec.pool.name`.
pub fn named_pool(resource: &DynamicObject) -> Option<&str> {
    resource.data["spec"]["pool"]["name"].as_str()
}

async fn follow_pods(scope: &Scope, pods: Arc<PodIndex>, changes: broadcast::Sender<ParentRef>) -> Result<()> {
    let selected = Config::default().labels(pods.kind.label());
    let pod_events = events(scope.api(), selected).modify(pod::strip_unread_fields).boxed();
    let on_change = move |store: &Store<Pod>, changed: Option<&Pod>| {
        let Some(pod) = changed else { return pods.rebuild(store) };
        pods.update(store, pod);
        if let Some(parent_ref) = pods.kind.parent_ref_of(&pod.metadata) {
            // Nobody listens on a replica that does not lead.
            let _ = changes.send(parent_ref);
        }
    };
    cache(pod_events, (), on_change).await.map(drop)
}

async fn follow_shared_pods(scope: &Scope, pods: Arc<SharedPods>, changes: broadcast::Sender<ParentRef>) -> Result<()> {
    let selected = Config::default().labels(shared_pods::SELECTOR);
    let pod_events = events(scope.api(), selected).modify(pod::strip_unread_fields).boxed();
    let on_change = move |store: &Store<Pod>, changed: Option<&Pod>| {
        pods.follow(store);
        watch::announce(&changes, changed);
    };
    cache(pod_events, (), on_change).await.map(drop)
}

/// Where an administrator installs the definitions, a newer one may be missing after an upgrade. That must stop no scaling.
async fn watch_if_installed(scope: &Scope, kind: Kind) -> Result<Store<DynamicObject>> {
    let api = scope.untyped(kind);
    let listed = api.list_metadata(&ListParams::default().limit(1)).await;
    let store = watch::start_cache(events(api, Config::default()), kind.api_resource(), |_, _| {});
    match listed {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => {
            warn!("{kind:?}s have no effect until their definition and the operator's rights are installed");
        }
        _ => store.wait_until_ready().await?,
    }
    Ok(store)
}
