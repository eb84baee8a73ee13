//! Edits, mistakes and failures, under traffic.

use anyhow::{Result, ensure};
use inflight_e2e::{PoolHandle, Traffic, add_node_capacity, eventually, kill, kubectl, manifest, run};
use kube::ResourceExt;
use serde_json::json;

use super::{borrower, count, join, scripted_pool, wait_for_requests_on_engines};
use crate::fixture::{Fixture, from_zero, names, scripted, wait_for_operator};

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_model_that_cannot_load_shows_as_a_failed_pod_would_and_an_update_keeps_the_last_good_one() -> Result<()> {
    let resource = Fixture::shared("edited").await?;
    PoolHandle("edits").remove().await?;
    let mut spec = borrower(PoolHandle("edits"), 2, json!({"replicas": 2}));
    spec["engine"]["args"] = json!(["--device", "cpu"]);
    resource.apply(spec).await?;
    resource.wait_for_condition("Ready", "PoolNotFound").await?;

    let pool = scripted_pool("edits", json!({"replicas": 2})).await?;
    let stalled = resource.wait_for_condition("Stalled", "Crashed").await?;
    assert!(stalled.message.contains("a pooled engine cannot take --device"), "{stalled:?}");
    pool.wait_for_condition("WeightsCached", "FetchFailed").await?;
    pool.wait_for_engines(2, 2).await?;

    resource.edit(json!({"engine": {"args": null}})).await?;
    let engines = names(&resource.wait_for_rollout(2).await?);
    resource.wait_for_routing().await?;
    let traffic = Traffic::start("edited").await?;
    resource.edit(json!({"model": {"name": "misspelt"}})).await?;
    let stalled = resource.wait_for_condition("Stalled", "Crashed").await?;
    assert!(
        stalled.message.contains("the last one that served stays in use") && stalled.message.contains("no such model"),
        "{stalled:?}"
    );
    count(&resource, 2, 5).await?;

    resource.edit(json!({"model": {"name": "slow"}, "update": {"timeoutSeconds": 2}})).await?;
    resource.wait_for_condition("Stalled", "TimedOut").await?;

    // The pool has no engine to spare, so each takes the new model in turn.
    resource.edit(json!({"model": {"name": "scripted-3"}, "update": {"timeoutSeconds": null}})).await?;
    assert_eq!(names(&resource.wait_for_rollout(2).await?), engines);
    tokio::try_join!(count(&resource, 3, 20), count(&resource, 3, 20))?;
    traffic.stop_and_expect_no_failure().await?;
    tokio::try_join!(resource.finish(), pool.remove()).map(drop)
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_setting_that_a_pooled_engine_cannot_take_is_refused_by_name() -> Result<()> {
    let secret = json!({"name": "secret", "key": "key"});
    for (named, mut spec) in [
        ("engine.image", json!({"engine": {"image": "other"}})),
        ("engine.resources", json!({"engine": {"resources": {"limits": {"cpu": 1}}}})),
        ("engine.env", json!({"engine": {"env": [{"name": "A", "value": "1"}]}})),
        ("engine.runtime", json!({"engine": {"runtime": "VLLM"}})),
        ("pod.nodeSelector", json!({"pod": {"nodeSelector": {"gpu": "h100"}}})),
        ("model.cache", json!({"model": {"cache": {"claimName": "models"}}})),
        ("model.tokenSecretRef", json!({"model": {"tokenSecretRef": secret}})),
        ("gateway.enabled", json!({"gateway": {"enabled": false}})),
        ("apiKeySecretRef", json!({"gateway": {"name": "llm"}, "apiKeySecretRef": secret})),
    ] {
        spec["model"]["name"] = "org/model".into();
        let apply = async |spec| run("kubectl apply --dry-run=server -f -", &manifest("refused", spec)).await;
        apply(spec.clone()).await?;
        spec["pool"]["name"] = "gpus".into();
        let refusal = apply(spec).await.unwrap_err().to_string();
        assert!(refusal.contains("a pooled engine") && refusal.contains(named), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn joining_a_pool_updating_its_pods_on_a_full_node_and_leaving_it_drop_no_request() -> Result<()> {
    let resource = Fixture::shared("mover").await?;
    add_node_capacity("example.com/pooled", 2).await?;
    let engine = json!({"resources": {"limits": {"example.com/pooled": 1}}});
    let pool = scripted_pool("moves", json!({"replicas": 2, "engine": engine})).await?;
    let with_pods = scripted(json!({"gateway": {"replicas": 1}}));
    resource.serve(with_pods.clone(), 1).await?;
    let traffic = Traffic::start("mover").await?;

    resource.apply(borrower(pool, 1, json!({}))).await?;
    pool.wait_for_engines(2, 1).await?;
    resource.wait_for_drain(1).await?;
    assert_eq!(kubectl("get deployment mover --ignore-not-found -o name").await?, "");

    let before = names(&pool.pods().await?);
    // No old pod's room would help these, so none is given up.
    pool.edit(json!({"pod": {"nodeSelector": {"node": "misspelt"}}})).await?;
    pool.wait_for_condition("Ready", "Serving").await?;
    eventually(async || {
        let pods = pool.pods().await?;
        ensure!(pods.iter().any(|pod| format!("{:?}", pod.status).contains("Unschedulable")), "no pod waits");
        Ok(())
    })
    .await?;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(pool.status().await?.ready_replicas, 2);

    // These pods start, but could load no model. One old pod makes room for the first, and the other stays.
    pool.edit(json!({"pod": {"nodeSelector": null}, "engine": {"args": ["--max-model-len=99999"]}})).await?;
    let stalled = pool.wait_for_condition("Stalled", "Crashed").await?;
    assert!(stalled.message.contains("the model of mover does not load"), "{stalled:?}");
    assert!(before.contains(&names(&resource.wait_for_rollout(1).await?)[0]));

    pool.edit(json!({"pod": {"annotations": {"edited": "yes"}}, "engine": {"args": null}})).await?;
    eventually(async || {
        ensure!(names(&pool.pods().await?).iter().all(|name| !before.contains(name)), "an old pod is left");
        Ok(())
    })
    .await?;
    pool.wait_for_condition("Reconciling", "Settled").await?;

    resource.serve(with_pods, 1).await?;
    pool.wait_for_engines(2, 2).await?;
    traffic.stop_and_expect_no_failure().await?;
    tokio::try_join!(resource.finish(), pool.remove()).map(drop)
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_stream_outlives_the_operator_and_its_engine_and_a_new_operator_moves_no_loan() -> Result<()> {
    let busy = Fixture::exclusive("survivor").await?;
    let idle = busy.neighbor("survivor-idle").await?;
    let pool = scripted_pool("survivors", json!({"replicas": 2})).await?;
    tokio::try_join!(join(&busy, borrower(pool, 2, json!({}))), join(&idle, borrower(pool, 3, from_zero(600))))?;
    let engine = busy.pods().await?.remove(0);
    let loaded_at = busy.pod(&engine).get("/load").await?["started_at"].clone();
    let idle_engine = names(&idle.pods().await?);

    let disturb = async {
        wait_for_requests_on_engines(&busy, 1).await?;
        kubectl("delete pods --all -n inflight-system").await?;
        wait_for_operator().await?;
        // Its status shows that the new operator has been over the pool.
        pool.edit(json!({"autoscaling": {"minReplicas": 2, "maxReplicas": 2}})).await?;
        pool.wait_for_engines(2, 0).await?;
        assert_eq!(busy.pod(&engine).get("/load").await?["started_at"], loaded_at);
        assert_eq!(names(&idle.pods().await?), idle_engine);
        kill("default", &engine.name_any()).await
    };
    let (answer, ()) = tokio::try_join!(count(&busy, 2, 2000), disturb)?;
    assert!(answer.hand_overs > 0, "the stream ended before its engine did");
    count(&idle, 3, 5).await?;
    tokio::try_join!(idle.finish(), busy.finish(), pool.remove()).map(drop)
}
