//! Keeps objects in memory as the API server changes them.

use std::{fmt::Debug, hash::Hash};

use anyhow::Result;
use futures::{StreamExt, stream::BoxStream};
use inflight_protocol::MANAGED_SELECTOR;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        reflector::{Store, store::Writer},
        watcher::{self, Config, Event},
    },
};
use serde::de::DeserializeOwned;
use tokio::sync::broadcast;
use tracing::warn;

use super::identity::{Kind, ParentRef, parent_ref_of};

/// A page is parsed whole, and the largest one sets the operator's peak memory.
const PAGE_SIZE: u32 = 100;

type Events<K> = BoxStream<'static, watcher::Result<Event<K>>>;

pub struct Scope {
    pub client: Client,
    /// `None` is every namespace.
    pub namespace: Option<String>,
}

impl Scope {
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        match &self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    pub fn untyped(&self, kind: Kind) -> Api<DynamicObject> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &kind.api_resource()),
            None => Api::all_with(self.client.clone(), &kind.api_resource()),
        }
    }

    /// Every `K` that the operator has made. Its resource is announced when one changes.
    pub async fn owned<K>(&self, changes: &broadcast::Sender<ParentRef>) -> Result<Store<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let labelled = events(self.api(), Config::default().labels(MANAGED_SELECTOR));
        let changes = changes.clone();
        cache(labelled, (), move |_, changed| announce(&changes, changed)).await
    }
}

pub fn announce(changes: &broadcast::Sender<ParentRef>, changed: Option<&impl Resource>) {
    if let Some(parent_ref) = changed.and_then(|object| parent_ref_of(object.meta())) {
        // Nobody listens on a replica that does not lead.
        let _ = changes.send(parent_ref);
    }
}

pub fn events<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static>(
    api: Api<K>,
    config: Config,
) -> Events<K> {
    watcher::watcher(api, config.page_size(PAGE_SIZE))
        .default_backoff()
        .modify(|object| object.meta_mut().managed_fields = None)
        .boxed()
}

/// Returns once filled. `on_change` gets the object that changed, or none after a whole new list.
pub async fn cache<K>(
    events: Events<K>,
    kind: K::DynamicType,
    on_change: impl Fn(&Store<K>, Option<&K>) + Send + 'static,
) -> Result<Store<K>>
where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync> + Clone + Send + Sync + 'static,
{
    let store = start_cache(events, kind, on_change);
    store.wait_until_ready().await?;
    Ok(store)
}

/// The same, but it returns at once.
pub fn start_cache<K>(
    events: Events<K>,
    kind: K::DynamicType,
    on_change: impl Fn(&Store<K>, Option<&K>) + Send + 'static,
) -> Store<K>
where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync> + Clone + Send + Sync + 'static,
{
    let plural = K::plural(&kind).into_owned();
    let writer = Writer::new(kind);
    let store = writer.as_reader();
    let objects = store.clone();
    let mut events = events.reflect(writer).boxed();
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(object) | Event::Delete(object)) => on_change(&objects, Some(&object)),
                // After a broken watch, what was deleted meanwhile is just absent from the new list.
                Ok(Event::InitDone) => on_change(&objects, None),
                Ok(Event::Init | Event::InitApply(_)) => {}
                Err(error) => warn!("cannot watch {plural}: {error}"),
            }
        }
    });
    store
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[tokio::test]
    async fn a_pod_deleted_while_the_watch_was_broken_is_dropped_at_the_next_list() {
        let pod = |name: &str| serde_json::from_value::<Pod>(serde_json::json!({"metadata": {"name": name}})).unwrap();
        let events = [
            Ok(Event::Init),
            Ok(Event::InitApply(pod("stays"))),
            Ok(Event::InitApply(pod("goes"))),
            Ok(Event::InitDone),
            Err(watcher::Error::NoResourceVersion),
            Ok(Event::Init),
            Ok(Event::InitApply(pod("stays"))),
            Ok(Event::InitDone),
        ];
        let (followed, mut counts) = tokio::sync::mpsc::unbounded_channel();
        cache(futures::stream::iter(events).boxed(), (), move |pods, _| followed.send(pods.len()).unwrap())
            .await
            .unwrap();
        assert_eq!([counts.recv().await, counts.recv().await, counts.recv().await], [Some(2), Some(1), None]);
    }
}
