//! An InferenceGateway, and resources that join it.

mod clients;
mod joining;
mod mistakes;

use anyhow::{Context, Result, ensure};
use inflight_e2e::{Call, Reply, eventually, kubectl, run};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::{Value, json};

use crate::fixture::{Fixture, scripted};

/// In the default namespace. Its Secret has the same name.
pub struct SharedGateway {
    name: &'static str,
}

impl SharedGateway {
    /// Removes what a failed test has left.
    pub async fn named(name: &'static str) -> Result<Self> {
        Self { name }.finish().await?;
        Ok(Self { name })
    }

    pub async fn apply(&self, spec: Value) -> Result<()> {
        let manifest = json!({
            "apiVersion": "inflight.dev/v1alpha1", "kind": "InferenceGateway", "metadata": {"name": self.name}, "spec": spec,
        });
        run("kubectl apply -f -", &manifest.to_string()).await.map(drop)
    }

    /// The pods are annotated, or their kubelet would take up to a minute and a half.
    pub async fn save_keys(&self, entries: Value) -> Result<()> {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.name}, "stringData": entries});
        run("kubectl apply -f -", &secret.to_string()).await?;
        let refresh =
            format!("annotate pods -l inflight.dev/gateway={} --overwrite at={}", self.name, rand::random::<u32>());
        kubectl(&refresh).await.map(drop)
    }

    /// Waits until the condition has this reason, for the latest spec.
    pub async fn wait_for_condition(&self, type_: &str, reason: &str) -> Result<Condition> {
        eventually(async || {
            let gateway: Value = serde_json::from_str(&kubectl(&format!("get igw {} -o json", self.name)).await?)?;
            let status = &gateway["status"];
            ensure!(
                status["observedGeneration"] == gateway["metadata"]["generation"],
                "the status is of an older spec"
            );
            let conditions: Vec<Condition> = serde_json::from_value(status["conditions"].clone())?;
            let found = conditions.into_iter().find(|it| it.type_ == type_ && it.reason == reason);
            found.with_context(|| format!("{type_} is not {reason}: {status:#}"))
        })
        .await
    }

    pub async fn wait_until_settled(&self) -> Result<()> {
        self.wait_for_condition("Reconciling", "Settled").await.map(drop)
    }

    /// Their names and restarts.
    async fn pods(&self) -> Result<String> {
        let fields = "jsonpath={.items[*].metadata.name},{..restartCount}";
        kubectl(&format!("get pods -l inflight.dev/gateway={} -o {fields}", self.name)).await
    }

    /// A spec of the scripted model that joins this gateway.
    pub fn member(&self, served_name: &str, spec: Value) -> Value {
        let mut spec = scripted(spec);
        spec["model"]["servedName"] = served_name.into();
        spec["gateway"]["name"] = self.name.into();
        spec
    }

    /// Waits for the answer to a short completion, from the gateway's Service.
    pub async fn ask(&self, key: &str, model: &str) -> Result<Reply> {
        ask_service(self.name, key, model).await
    }

    pub async fn finish(self) -> Result<()> {
        kubectl(&format!("delete igw,secret {} --ignore-not-found --cascade=foreground", self.name)).await.map(drop)
    }
}

async fn ask_service(service: &str, key: &str, model: &str) -> Result<Reply> {
    let call =
        Call::get(format!("http://{service}:8000/v1/completions")).header("Authorization", &format!("Bearer {key}"));
    Call { body: Some(json!({"model": model, "prompt": "1", "max_tokens": 3})), ..call }.send().await
}

/// Returns once the resource's Service leads to the gateway, and kube-proxy has heard of it.
pub async fn join(resource: &Fixture, spec: Value) -> Result<()> {
    resource.apply(spec).await?;
    resource.wait_for_condition("Reconciling", "Settled").await?;
    resource.wait_for_routing().await
}
