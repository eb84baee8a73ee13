//! `autoscaling.latency`, on engines with the scripted model, whose steps take 20 ms.

use std::convert::Infallible;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::fixture::{Fixture, reporter, scripted};

fn with_goal(latency: Value) -> Value {
    json!({"autoscaling": {"maxReplicas": 8, "scaleDownDelaySeconds": 2, "latency": latency}, "gateway": {"replicas": 1}})
}

/// Four clients each ask for a second of tokens, again and again: half of what the target allows one pod.
async fn while_four_stream(resource: &Fixture, check: impl Future<Output = Result<()>>) -> Result<()> {
    let client = async |_| -> Result<Infallible> {
        loop {
            resource.service().generate(50).await?;
        }
    };
    tokio::select! {
        failure = try_join_all((0..4).map(client)) => failure.map(drop),
        outcome = check => outcome,
    }
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_wait_at_the_gateway_that_misses_the_goal_adds_a_replica() -> Result<()> {
    // Beside other tests the node can be so slow that no number of pods meets the goal.
    let resource = Fixture::exclusive("goal").await?;
    let mut spec = scripted(with_goal(json!({"timeToFirstTokenMs": 500})));
    spec["gateway"]["maxRequestsPerReplica"] = 2.into();
    resource.serve(spec, 1).await?;
    resource.wait_for_condition("LatencyGoalMet", "Measuring").await?;
    while_four_stream(&resource, async {
        resource.wait_for_event("the target of 8 was lowered when p95 time to first token was").await?;
        resource.wait_for_condition("LatencyGoalMet", "WithinGoal").await?;
        anyhow::ensure!(resource.replicas().await? >= 2, "the goal is met by one pod");
        Ok(())
    })
    .await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_goal_that_an_idle_pod_misses_gives_a_condition_and_keeps_one_replica() -> Result<()> {
    let resource = Fixture::shared("hopeless").await?;
    resource.serve(scripted(with_goal(json!({"interTokenMs": 2}))), 1).await?;
    while_four_stream(&resource, async {
        assert_eq!(resource.wait_for_condition("LatencyGoalMet", "GoalUnreachable").await?.status, "False");
        resource.wait_for_rollout(1).await?;
        resource.replicas_stay_at(1, 12).await
    })
    .await?;
    let events = resource.events().await?;
    assert!(events.iter().all(|note| !note.contains("to 8:")), "{events:#?}");
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_pod_that_gives_no_latencies_is_named_as_the_reason_until_the_goal_is_removed() -> Result<()> {
    let resource = Fixture::shared("no-latency").await?;
    resource.apply(reporter(json!({"autoscaling": {"maxReplicas": 2, "latency": {"interTokenMs": 50}}}))).await?;
    resource.wait_for_condition("LatencyGoalMet", "NotReported").await?;
    resource.edit(json!({"autoscaling": {"latency": null}})).await?;
    resource.wait_for_rollout(1).await?;
    assert!(resource.status().await?.conditions.iter().all(|condition| condition.type_ != "LatencyGoalMet"));
    resource.finish().await
}
