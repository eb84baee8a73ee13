//! Watches the cluster, and runs the reconciler for a resource whenever it, its objects or its load change.

use std::{convert::Infallible, fmt::Debug, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{Router, routing::get};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use inflight_crds::{DEPLOYMENT_LABEL, api_resource};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::DynamicObject,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Error},
        reflector::{self, ObjectRef, Store},
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;
use tokio::{
    net::TcpListener,
    sync::mpsc::{self, UnboundedSender},
};
use tracing::{info, warn};

use crate::{
    load::{Poller, Target},
    reconcile::{Caches, DefaultImage, Owner, Reconciler, fleet},
};

/// Delays run out with nothing to announce it, so every resource is also looked at this often.
const TICK: Duration = Duration::from_secs(1);

/// Runs until SIGTERM or SIGINT. `/health` opens once the caches are filled.
pub async fn run(client: Client, default_image: DefaultImage, health_address: SocketAddr) -> anyhow::Result<()> {
    let (wake, mut woken) = mpsc::unbounded_channel();
    let poller = Arc::new(Poller::new(wake.clone()).context("cannot make the HTTP client that polls /load")?);
    let pod_poller = poller.clone();
    let (deployments, services, pods) = tokio::try_join!(
        cache(labelled(&client), &wake, |_| {}),
        cache(labelled(&client), &wake, |_| {}),
        cache(labelled(&client), &wake, move |pods| pod_poller
            .follow(pods.state().iter().filter_map(|pod| target(pod)))),
    )?;

    let listener = TcpListener::bind(health_address)
        .await
        .with_context(|| format!("cannot listen on {health_address}: choose another --health-address"))?;
    tokio::spawn(axum::serve(listener, Router::new().route("/health", get("ok"))).into_future());
    info!(engine_image = default_image.name, "watching InferenceDeployments");

    let caches = Caches { deployments, services, pods };
    let reconciler = Arc::new(Reconciler::new(client.clone(), default_image, caches, poller));
    // Untyped, so that one resource that does not parse cannot fail the list that holds the others.
    Controller::new_with(Api::all_with(client, &api_resource()), watcher::Config::default(), api_resource())
        .reconcile_on(stream::poll_fn(move |context| woken.poll_recv(context)))
        .shutdown_on_signal()
        .run(reconcile, |_, never, _| match *never {}, reconciler.clone())
        .for_each(|outcome| {
            match outcome {
                Ok(_) => {}
                // The next tick of a deleted resource ends here.
                Err(Error::ObjectNotFound(owner)) => reconciler.forget(&owner),
                Err(error) => warn!("cannot watch InferenceDeployments: {:#}", anyhow::Error::from(error)),
            }
            std::future::ready(())
        })
        .await;
    Ok(())
}

/// Failures go into the resource's conditions, and the next tick tries again.
async fn reconcile(object: Arc<DynamicObject>, reconciler: Arc<Reconciler>) -> Result<Action, Infallible> {
    reconciler.reconcile(&object).await;
    Ok(Action::requeue(TICK))
}

type Watch<K> = BoxStream<'static, watcher::Result<Event<K>>>;

/// Every `K` that carries a resource's label.
fn labelled<K>(client: &Client) -> Watch<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher::watcher(Api::<K>::all(client.clone()), watcher::Config::default().labels(DEPLOYMENT_LABEL))
        .default_backoff()
        .modify(|object| object.meta_mut().managed_fields = None)
        .boxed()
}

/// Keeps a watch's objects, and wakes a resource when one of its own changes. Returns once filled.
async fn cache<K>(
    watch: Watch<K>,
    wake: &UnboundedSender<Owner>,
    on_change: impl Fn(&Store<K>) + Send + 'static,
) -> anyhow::Result<Store<K>>
where
    K: Resource<DynamicType = ()> + Clone + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let mut events = watch.reflect(writer).boxed();
    let (objects, wake) = (store.clone(), wake.clone());
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(object) | Event::Delete(object)) => {
                    on_change(&objects);
                    if owner(&object).is_some_and(|owner| wake.send(owner).is_err()) {
                        break;
                    }
                }
                // After a cut watch, what was deleted meanwhile is just absent from the new list.
                Ok(Event::InitDone) => on_change(&objects),
                Ok(Event::Init | Event::InitApply(_)) => {}
                Err(error) => warn!("cannot watch {}: {error}", K::plural(&())),
            }
        }
    });
    store.wait_until_ready().await?;
    Ok(store)
}

fn owner(object: &impl Resource) -> Option<Owner> {
    Some(ObjectRef::new_with(object.labels().get(DEPLOYMENT_LABEL)?, api_resource()).within(&object.namespace()?))
}

fn target(pod: &Pod) -> Option<Target<Owner>> {
    Some(Target { uid: pod.uid()?, address: fleet::address(pod)?, ready: fleet::is_ready(pod), owner: owner(pod)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_pod_deleted_while_the_watch_was_cut_is_dropped_at_the_next_list() {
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
        let (followed, mut counts) = mpsc::unbounded_channel();
        let (wake, _woken) = mpsc::unbounded_channel();
        cache(stream::iter(events).boxed(), &wake, move |pods| followed.send(pods.len()).unwrap()).await.unwrap();
        assert_eq!([counts.recv().await, counts.recv().await, counts.recv().await], [Some(2), Some(1), None]);
    }
}
