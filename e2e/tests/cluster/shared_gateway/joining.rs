//! Joining and leaving under load, and scaling from a shared gateway's counts.

use futures::future::try_join_all;
use inflight_e2e::{Traffic, kill, kubectl_shows};
use kube::ResourceExt;

use super::*;
use crate::fixture::{from_zero, names};

async fn wait_for_own_gateways(resource: &Fixture, count: usize) -> Result<()> {
    eventually(async || {
        ensure!(resource.gateways().await?.len() == count, "it has not {count} gateway pods");
        Ok(())
    })
    .await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn joining_adding_a_model_and_leaving_drop_no_request_and_restart_no_pod() -> Result<()> {
    let resource = Fixture::shared("joiner").await?;
    let gateway = SharedGateway::named("front").await?;
    let engines = resource.serve(scripted(json!({"replicas": 2, "gateway": {"replicas": 1}})), 2).await?;
    let own_traffic = Traffic::start(&resource.name).await?;

    // Until the gateway is there, its own pod goes on serving.
    resource.edit(json!({"gateway": {"name": "front"}})).await?;
    resource.wait_for_condition("Joined", "GatewayNotFound").await?;
    resource.wait_for_condition("Ready", "Serving").await?;
    gateway.apply(json!({})).await?;
    resource.wait_for_condition("Joined", "Joined").await?;
    gateway.wait_until_settled().await?;
    let gateway_pods = gateway.pods().await?;
    eventually(async || gateway.ask("", "chat").await).await?;
    let shared_traffic = Traffic::start("front").await?;
    wait_for_own_gateways(&resource, 0).await?;
    kubectl_shows("get deployments,serviceaccounts,roles joiner-gateway --ignore-not-found", "").await?;

    let second = resource.neighbor("joiner-two").await?;
    join(&second, gateway.member("code", json!({}))).await?;
    assert!(gateway.ask("", "code").await?.body.contains(r#""model":"code""#));
    second.finish().await?;
    assert_eq!(names(&resource.pods().await?), names(&engines));

    kill("default", &engines[0].name_any()).await?;
    shared_traffic.stop_and_expect_no_failure().await?;
    let metrics = try_join_all(gateway_pods.split(',').next().unwrap().split(' ').map(async |pod| {
        kubectl(&format!("get --raw /api/v1/namespaces/default/pods/{pod}:8000/proxy/metrics")).await
    }));
    let is_hand_over = |line: &str| line.starts_with("inflight_gateway_hand_overs_total") && !line.ends_with(" 0");
    assert!(metrics.await?.concat().lines().any(is_hand_over));

    resource.edit(json!({"gateway": {"name": null}})).await?;
    wait_for_own_gateways(&resource, 1).await?;
    eventually(async || {
        ensure!(gateway.ask("", "chat").await?.status == 404, "the gateway still serves it");
        Ok(())
    })
    .await?;
    // Past the time for which its port stays open.
    tokio::time::sleep(std::time::Duration::from_secs(8)).await;
    own_traffic.stop_and_expect_no_failure().await?;
    assert_eq!((gateway.pods().await?, names(&resource.pods().await?)), (gateway_pods, names(&engines)));
    gateway.finish().await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_member_wakes_and_scales_for_its_own_calls_and_for_none_that_is_refused() -> Result<()> {
    let resource = Fixture::shared("member").await?;
    let bystander = resource.neighbor("member-idle").await?;
    let gateway = SharedGateway::named("counted").await?;
    gateway.save_keys(json!({"free": "free", "blocked": "blocked", "narrow": "narrow"})).await?;
    let teams = json!([{"name": "blocked", "maxRequests": 0}, {"name": "narrow", "models": ["idle"]}]);
    gateway.apply(json!({"keysSecretRef": {"name": "counted"}, "teams": teams})).await?;
    let mut spec = gateway.member("chat", from_zero(2));
    spec["autoscaling"]["targetRequests"] = 2.into();
    spec["gateway"]["maxRequestsPerReplica"] = 2.into();
    tokio::try_join!(join(&resource, spec), join(&bystander, gateway.member("idle", from_zero(2))))?;
    tokio::try_join!(resource.wait_for_no_engine(), bystander.wait_for_no_engine(), gateway.wait_until_settled())?;

    let refuse_again_and_again = async {
        for (key, model, status) in
            [("wrong", "chat", 401), ("free", "other", 404), ("narrow", "chat", 404), ("blocked", "chat", 429)]
                .iter()
                .cycle()
        {
            for service in ["counted", "member"] {
                let reply = ask_service(service, key, model).await?;
                ensure!(reply.status == *status, "{service} gives {key} {reply:?}");
            }
        }
        Ok(())
    };
    tokio::select! {
        outcome = resource.replicas_stay_at(0, 4) => outcome?,
        outcome = refuse_again_and_again => outcome?,
    }

    let long_call = |service| {
        let call = Call::get(format!("http://{service}:8000/v1/completions")).header("x-api-key", "free");
        Call { body: Some(json!({"model": "chat", "prompt": "1", "max_tokens": 10_000})), ..call }
    };
    let calls = ["counted", "member"].repeat(4).into_iter().map(long_call).collect::<Vec<_>>();
    let watch = async {
        resource.wait_for_rollout(3).await?;
        kubectl_shows("get idep member -o jsonpath={.status.requests}", "8").await?;
        let metric = "/apis/custom.metrics.k8s.io/v1beta2/namespaces/default/inferencedeployments.inflight.dev/member/inflight_requests";
        // The status may still be that of before the engines were ready, so calls may be on their way to them now.
        eventually(async || {
            let total = kubectl(&format!("get --raw {metric}")).await?;
            ensure!(total.contains(r#""value":"8""#), "{total}");
            Ok(())
        })
        .await?;
        bystander.replicas_stay_at(0, 1).await
    };
    tokio::select! {
        outcome = watch => outcome?,
        outcome = try_join_all(calls.iter().map(Call::send)) => panic!("the calls ended early: {outcome:?}"),
    }
    bystander.finish().await?;
    resource.finish().await?;
    gateway.finish().await
}
