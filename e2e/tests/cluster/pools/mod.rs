//! An EnginePool, and resources that borrow its engines.

mod changes;
mod lending;
mod real_models;

use anyhow::{Result, ensure};
use inflight_e2e::{Answer, PoolHandle, eventually};
use serde_json::{Value, json};

use crate::fixture::Fixture;

/// Its models are scripted: `scripted-N` counts in steps of N.
pub async fn scripted_pool(name: &'static str, mut spec: Value) -> Result<PoolHandle> {
    let pool = PoolHandle(name);
    pool.remove().await?;
    spec["engine"]["image"] = "localhost/inflight-stand-in:dev".into();
    pool.apply(spec).await?;
    Ok(pool)
}

/// All have one served name, so only a reply's text tells whose model wrote it.
pub fn borrower(pool: PoolHandle, step: usize, mut spec: Value) -> Value {
    spec["model"] = json!({"name": format!("scripted-{step}"), "servedName": "chat"});
    spec["pool"]["name"] = pool.0.into();
    spec["gateway"]["replicas"] = 1.into();
    spec
}

/// Returns once it has proved its spec, and its Service answers.
async fn join(resource: &Fixture, spec: Value) -> Result<()> {
    resource.apply(spec).await?;
    resource.wait_for_condition("Reconciling", "Settled").await?;
    resource.wait_for_routing().await
}

/// At 50 tokens a second.
async fn count(resource: &Fixture, step: usize, tokens: usize) -> Result<Answer> {
    resource.service().count(step, tokens).await
}

async fn wait_for_requests_on_engines(resource: &Fixture, count: u64) -> Result<()> {
    eventually(async || {
        let load = resource.service().get("/load").await?;
        ensure!(load["on_engines"] == count, "{load}");
        Ok(())
    })
    .await
}
