use anyhow::{Context, Result, ensure};
use inflight_crds::{EnginePoolStatus, POOL_LABEL};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Condition};
use serde_json::{Value, json};

use crate::{eventually, kubectl, run};

/// An EnginePool in the default namespace. It need not exist yet.
#[derive(Clone, Copy)]
pub struct PoolHandle(pub &'static str);

impl PoolHandle {
    pub async fn apply(self, spec: Value) -> Result<()> {
        let metadata = json!({"name": self.0});
        let manifest =
            json!({"apiVersion": "inflight.dev/v1alpha1", "kind": "EnginePool", "metadata": metadata, "spec": spec});
        run("kubectl apply -f -", &manifest.to_string()).await.map(drop)
    }

    pub async fn edit(self, spec: Value) -> Result<()> {
        kubectl(&format!("patch epool {} --type merge -p {}", self.0, json!({"spec": spec}))).await.map(drop)
    }

    pub async fn status(self) -> Result<EnginePoolStatus> {
        let mut pool: Value = serde_json::from_str(&kubectl(&format!("get epool {} -o json", self.0)).await?)?;
        ensure!(
            pool["status"]["observedGeneration"] == pool["metadata"]["generation"],
            "the status is of an older spec"
        );
        Ok(serde_json::from_value(pool["status"].take())?)
    }

    /// Waits until the condition has this reason.
    pub async fn wait_for_condition(self, type_: &str, reason: &str) -> Result<Condition> {
        eventually(async || {
            let conditions = self.status().await?.conditions;
            let found = conditions.iter().find(|condition| condition.type_ == type_ && condition.reason == reason);
            found.cloned().with_context(|| format!("{type_} is not {reason}: {conditions:#?}"))
        })
        .await
    }

    /// Waits until it has this many engines, all ready, and this many of them are spare.
    pub async fn wait_for_engines(self, count: i32, spare: i32) -> Result<()> {
        eventually(async || {
            let status = self.status().await?;
            let counts = [status.desired_replicas, status.replicas, status.ready_replicas, status.spare_replicas];
            ensure!(counts == [count, count, count, spare], "not {count} engines with {spare} spare: {status:#?}");
            Ok(())
        })
        .await
    }

    /// Terminating ones too.
    pub async fn pods(self) -> Result<Vec<Pod>> {
        let mut list: Value =
            serde_json::from_str(&kubectl(&format!("get pods -l {POOL_LABEL}={} -o json", self.0)).await?)?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    pub async fn remove(self) -> Result<()> {
        kubectl(&format!("delete epool {} --ignore-not-found", self.0)).await.map(drop)
    }
}
