//! Keeps one owned object as desired, by server-side apply, and writes only when something has changed.

use std::{
    fmt::Debug,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::reflector::{ObjectRef, Store},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tracing::warn;

use super::{FIELD_MANAGER, desired::Parent, problem::Problem};

/// A refusal can end with no change that the operator sees, as when a quota is raised.
const RETRY_REFUSED: Duration = Duration::from_secs(30);
const RETRY_FAILED: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Child<K> {
    /// The last object sent, when it was sent, and how that went.
    attempt: Option<(K, Instant, Result<(), Problem>)>,
    /// The API server's reply to the last write: what was sent, with defaults filled in and quantities normalised.
    stored: Option<Arc<K>>,
}

impl<K> Child<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + Debug + PartialEq + Serialize + DeserializeOwned + 'static,
{
    /// The owned object as last seen, in the cache or in a reply that the cache has yet to catch up with.
    pub fn newest(&self, parent: Parent<'_>, cache: &Store<K>) -> Option<Arc<K>> {
        let cached =
            cache.get(&ObjectRef::new(parent.name).within(parent.namespace)).filter(|it| parent.owns(it.meta()));
        match (cached, &self.stored) {
            (Some(cached), Some(stored)) if is_older(&*cached, stored) => Some(stored.clone()),
            (Some(cached), _) => Some(cached),
            (None, stored) => stored.clone(),
        }
    }

    /// The object of the resource's name, if there is one. It is a problem if that belongs to anything else.
    pub async fn find(
        &mut self,
        client: &Client,
        parent: Parent<'_>,
        cache: &Store<K>,
    ) -> Result<Option<Arc<K>>, Problem> {
        let cached = cache.get(&ObjectRef::new(parent.name).within(parent.namespace));
        if cached.is_some_and(|cached| parent.owns(cached.meta())) {
            return Ok(self.newest(parent, cache));
        }
        // The cache holds labelled objects only, so absence from it proves nothing.
        let live = api::<K>(client, parent).get_opt(parent.name).await.map_err(Problem::from_api::<K>)?;
        if live.as_ref().is_some_and(|live| parent.owns(live.meta())) {
            return Ok(live.map(Arc::new));
        }
        self.stored = None;
        match live {
            Some(_) => Err(Problem::NameTaken { kind: K::kind(&()).into_owned(), name: parent.name.to_owned() }),
            None => Ok(None),
        }
    }

    /// Makes `live`, which came from `find`, match `desired`.
    pub async fn apply(
        &mut self,
        client: &Client,
        parent: Parent<'_>,
        live: Option<&K>,
        desired: K,
    ) -> Result<(), Problem> {
        if let Some((_, at, outcome)) = self.attempt.as_ref().filter(|(sent, ..)| *sent == desired) {
            let settled = match outcome {
                Ok(()) => {
                    live.zip(self.stored.as_deref()).is_some_and(|(live, stored)| content(live) == content(stored))
                }
                Err(Problem::Refused { .. }) => at.elapsed() < RETRY_REFUSED,
                Err(_) => at.elapsed() < RETRY_FAILED,
            };
            if settled {
                return outcome.clone();
            }
        }

        // Should a stranger's object take the name after `find`, the uid fails an update, and a conflict a creation.
        let mut sent = desired.clone();
        sent.meta_mut().uid = live.and_then(ResourceExt::uid);
        let params = PatchParams { force: live.is_some(), ..PatchParams::apply(FIELD_MANAGER) };
        let mut outcome = self.write(client, parent, &params, &Patch::Apply(&sent)).await;
        // An apply cannot remove a list entry whose key someone changed, such as a port's number, and is then refused
        // for having both. A merge patch replaces whole lists.
        if matches!(outcome, Err(Problem::Refused { .. }))
            && live.is_some()
            && self.patch(client, parent, json!(sent)).await.is_ok()
        {
            outcome = self.write(client, parent, &params, &Patch::Apply(&sent)).await;
        }
        if let Err(problem) = &outcome {
            warn!(resource = %parent, "{problem}");
        }
        self.attempt = Some((desired, Instant::now(), outcome.clone()));
        outcome
    }

    /// Changes only the fields in `patch`.
    pub async fn patch(&mut self, client: &Client, parent: Parent<'_>, patch: Value) -> Result<(), Problem> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        self.write(client, parent, &params, &Patch::Merge(patch)).await
    }

    async fn write(
        &mut self,
        client: &Client,
        parent: Parent<'_>,
        params: &PatchParams,
        patch: &Patch<impl Serialize + Debug>,
    ) -> Result<(), Problem> {
        let reply = api::<K>(client, parent).patch(parent.name, params, patch).await.map_err(Problem::from_api::<K>)?;
        self.stored = Some(Arc::new(reply));
        Ok(())
    }
}

fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(client: &Client, parent: Parent<'_>) -> Api<K> {
    Api::namespaced(client.clone(), parent.namespace)
}

fn is_older<K: Resource>(cached: &K, stored: &K) -> bool {
    cached.meta().uid == stored.meta().uid && cached.meta().generation < stored.meta().generation
}

/// All that drift can touch: not the status, nor the metadata that the API server keeps.
fn content<K: Resource + Serialize>(object: &K) -> Value {
    json!([object.labels(), object.annotations(), object.owner_references(), json!(object)["spec"]])
}
