//! The engine's own image in a pool, with keys, adapters and a shared gateway.

use anyhow::{Result, ensure};
use inflight_e2e::{Call, PoolHandle, Reply, eventually, kubectl};
use serde_json::{Value, json};

use super::join;
use crate::{
    fixture::{Fixture, from_zero},
    shared_gateway::SharedGateway,
};

async fn ask(resource: &Fixture, key: &str, model: &str) -> Result<Reply> {
    let body = json!({"model": model, "prompt": [5], "temperature": 0, "max_tokens": 8, "ignore_eos": true});
    Call { body: Some(body), ..resource.call("/v1/completions") }.header("x-api-key", key).send().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn two_real_models_trade_an_engine_each_with_its_own_keys_and_adapters() -> Result<()> {
    let tuned = Fixture::heavy("pooled-tuned").await?;
    let member = tuned.neighbor("pooled-member").await?;
    let gateway = SharedGateway::named("pooled-llm").await?;
    gateway.apply(json!({"replicas": 1})).await?;
    kubectl("create secret generic pooled-tuned --from-literal key=secret").await?;
    let pool = PoolHandle("real");
    pool.remove().await?;
    pool.apply(json!({"cache": {"claimName": "models"}, "engine": {"resources": {"limits": {"cpu": 1}, "requests": {"cpu": "100m"}}}})).await?;

    let adapter = |name: &str| json!({"name": name, "source": format!("/cache/tiny/adapters/{name}")});
    let mut spec = from_zero(600);
    spec["pool"]["name"] = "real".into();
    let mut member_spec = spec.clone();
    spec["model"] = json!({"name": "/cache/tiny", "servedName": "base", "adapters": [adapter("sql")]});
    spec["apiKeySecretRef"] = json!({"name": "pooled-tuned", "key": "key"});
    spec["gateway"]["replicas"] = 1.into();
    member_spec["model"] = json!({"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "servedName": "chat"});
    member_spec["gateway"]["name"] = "pooled-llm".into();
    tokio::try_join!(join(&tuned, spec), join(&member, member_spec))?;
    pool.wait_for_condition("WeightsCached", "Cached").await?;

    let of_peft: Value =
        serde_json::from_str(include_str!("../../../../engine/tests/data/adapters/sql/expected.json"))?;
    let expected: String =
        of_peft[0]["steps"].as_array().into_iter().flatten().map(|step| format!(" t{}", step["token"])).collect();
    for _ in 0..2 {
        let answer = member
            .service()
            .chat("What is the capital of France?", json!({"temperature": 0, "max_tokens": 16}))
            .await?;
        assert!(answer.text.contains("Paris"), "{answer:?}");
        assert_eq!(ask(&member, "", "sql").await?.status, 404);

        assert_eq!(ask(&tuned, "wrong", "sql").await?.status, 401);
        let reply = ask(&tuned, "secret", "sql").await?;
        assert!(reply.body.contains(&expected), "{reply:?}");
    }

    let engine = tuned.pod(&tuned.pods().await?[0]);
    let loaded_at = engine.get("/load").await?["started_at"].clone();
    tuned.edit(json!({"model": {"adapters": [adapter("sql"), adapter("poem")]}})).await?;
    tuned.wait_for_condition("AdaptersLoaded", "Loaded").await?;
    eventually(async || {
        let reply = ask(&tuned, "secret", "poem").await?;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(())
    })
    .await?;

    // At zero the engine keeps the model, and waking loads nothing.
    tuned.edit(json!({"autoscaling": {"scaleDownDelaySeconds": 0}})).await?;
    tokio::try_join!(tuned.wait_for_no_engine(), pool.wait_for_engines(1, 1))?;
    assert_eq!(ask(&tuned, "secret", "poem").await?.status, 200);
    assert_eq!(engine.get("/load").await?["started_at"], loaded_at);

    // Nothing stays of a resource that is deleted.
    tuned.finish().await?;
    eventually(async || {
        ensure!(engine.get("/load").await?["pool"]["phase"] == "empty", "the model is still loaded");
        Ok(())
    })
    .await?;
    tokio::try_join!(member.finish(), gateway.finish(), pool.remove()).map(drop)
}
