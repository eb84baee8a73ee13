//! Who gets the engines.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use inflight_e2e::{Call, eventually, kubectl, kubectl_shows, run};
use serde_json::{Value, json};

use super::{borrower, count, join, scripted_pool, wait_for_requests_on_engines};
use crate::fixture::{Fixture, from_zero, names};

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn busy_models_take_turns_on_one_engine_and_a_higher_priority_takes_it_at_once() -> Result<()> {
    let first = Fixture::shared("turn-one").await?;
    let (second, urgent) = (first.neighbor("turn-two").await?, first.neighbor("turn-urgent").await?);
    let pool = scripted_pool("turns", json!({"replicas": 1})).await?;
    let mut urgent_spec = borrower(pool, 7, from_zero(600));
    urgent_spec["pool"]["priority"] = 1.into();
    tokio::try_join!(
        join(&first, borrower(pool, 2, from_zero(600))),
        join(&second, borrower(pool, 3, from_zero(600))),
        join(&urgent, urgent_spec),
    )?;
    let engine = names(&pool.pods().await?);

    // Each is longer than two turns.
    let (one, other) = tokio::try_join!(count(&first, 2, 700), count(&second, 3, 700))?;
    assert!(one.hand_overs > 0 && other.hand_overs > 0, "{} and {}", one.hand_overs, other.hand_overs);
    assert_eq!(one.inter_token_latencies_ms.len(), 699);

    let interrupt = async {
        wait_for_requests_on_engines(&first, 1).await?;
        count(&urgent, 7, 400).await
    };
    let (interrupted, uninterrupted) = tokio::try_join!(count(&first, 2, 400), interrupt)?;
    assert_eq!((interrupted.hand_overs, uninterrupted.hand_overs), (1, 0));

    // Those that lost the engine while idle are at zero, and well.
    tokio::try_join!(
        second.wait_for_condition("Ready", "ScaledToZero"),
        urgent.wait_for_condition("Ready", "ScaledToZero")
    )?;
    assert_eq!(names(&first.pods().await?), engine);
    kubectl_shows("get epool turns -o jsonpath={.status.resources[*].holds}", "1 0 0").await?;

    // Past the gateway there is no way to the model, and no way to give the engine another.
    let direct = Call { body: Some(json!({"prompt": "1"})), ..Call::get("http://turn-one-engine:8000/v1/completions") };
    assert_eq!(direct.send().await?.status, 421);
    assert_eq!(Call::get("http://turn-one-engine:8000/pool/order").send().await?.status, 401);
    tokio::try_join!(urgent.finish(), second.finish(), first.finish(), pool.remove()).map(drop)
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_borrower_scales_as_one_with_pods_does_and_the_pool_keeps_an_engine_spare() -> Result<()> {
    let resource = Fixture::shared("borrows").await?;
    let autoscaling = json!({"minReplicas": 0, "maxReplicas": 3, "spare": 1, "scaleDownDelaySeconds": 2});
    let pool = scripted_pool("elastic", json!({"autoscaling": autoscaling})).await?;
    join(&resource, borrower(pool, 2, json!({}))).await?;
    pool.wait_for_engines(2, 1).await?;
    assert_eq!(kubectl("get deployment borrows --ignore-not-found -o name").await?, "");

    kubectl("scale idep borrows --replicas 2").await?;
    let lent = resource.wait_for_rollout(2).await?;
    pool.wait_for_engines(3, 1).await?;
    let scale = "get idep borrows --subresource scale -o jsonpath={.status.replicas}";
    kubectl_shows(scale, "2").await?;
    assert_eq!(lent.len(), 2);

    // The pool removes the engine that nobody holds.
    kubectl("scale idep borrows --replicas 1").await?;
    let kept = names(&resource.wait_for_rollout(1).await?);
    pool.wait_for_engines(2, 1).await?;
    assert_eq!(names(&resource.pods().await?), kept);

    // A pod that is taken out of the pool is taken from its holder too.
    kubectl(&format!("label pod {} inflight.dev/pool-", kept[0])).await?;
    eventually(async || {
        ensure!(!names(&resource.pods().await?).contains(&kept[0]), "it is still among the resource's engines");
        Ok(())
    })
    .await?;
    kubectl(&format!("delete pod {} --wait=false", kept[0])).await?;

    resource.edit(json!({"autoscaling": {"minReplicas": 0, "maxReplicas": 3, "targetRequests": 2, "scaleDownDelaySeconds": 2}})).await?;
    resource.wait_for_no_engine().await?;
    let watch = async {
        resource.wait_for_rollout(3).await?;
        let metric = "/apis/custom.metrics.k8s.io/v1beta2/namespaces/default/inferencedeployments.inflight.dev/borrows/inflight_requests";
        eventually(async || {
            let total = kubectl(&format!("get --raw {metric}")).await?;
            ensure!(total.contains(r#""value":"6""#), "{total}");
            Ok(())
        })
        .await?;
        kubectl_shows("get idep borrows -o jsonpath={.status.requests}", "6").await
    };
    tokio::select! {
        outcome = watch => outcome?,
        outcome = try_join_all((0..6).map(|_| count(&resource, 2, 10_000))) => panic!("the calls ended early: {outcome:?}"),
    }
    resource.wait_for_no_engine().await?;
    pool.wait_for_engines(1, 1).await?;
    tokio::try_join!(resource.finish(), pool.remove()).map(drop)
}

async fn an_hpa_scales_a_borrower(name: &'static str, example: &str) -> Result<()> {
    let resource = Fixture::shared(name).await?;
    let pool = scripted_pool(name, json!({"replicas": 3})).await?;
    join(&resource, borrower(pool, 2, json!({}))).await?;
    let mut autoscaler: Value = serde_saphyr::from_str(&example.replace("chat", name))?;
    autoscaler["spec"]["behavior"] = json!({"scaleDown": {"stabilizationWindowSeconds": 0}});
    run("kubectl apply -f -", &autoscaler.to_string()).await?;

    // The examples' target is 8 requests an engine.
    tokio::select! {
        outcome = resource.wait_for_rollout(2) => outcome?,
        outcome = try_join_all((0..14).map(|_| count(&resource, 2, 10_000))) => panic!("the calls ended early: {outcome:?}"),
    };
    resource.wait_for_rollout(1).await?;
    tokio::try_join!(resource.finish(), pool.remove()).map(drop)
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_stock_hpa_scales_a_borrower_on_either_metric() -> Result<()> {
    an_hpa_scales_a_borrower("lent-by-pods", include_str!("../../../../deploy/hpa-pods.yaml")).await?;
    an_hpa_scales_a_borrower("lent-by-total", include_str!("../../../../deploy/hpa-object.yaml")).await
}
