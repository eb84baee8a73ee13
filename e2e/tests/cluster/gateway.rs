//! The gateway in its pods, in front of engines that run the scripted model.

use anyhow::{Result, ensure};
use futures::future::{join_all, try_join_all};
use inflight_e2e::{Call, eventually, kill, kubectl, kubectl_shows};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::json;

use crate::fixture::{Fixture, scripted};

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn only_a_request_for_inference_with_the_right_key_wakes_a_resource() -> Result<()> {
    let resource = Fixture::shared("asleep").await?;
    kubectl("create secret generic asleep --from-literal=key=sesame").await?;
    let autoscaling = json!({"minReplicas": 0, "maxReplicas": 2, "scaleDownDelaySeconds": 3});
    resource
        .apply(scripted(json!({"autoscaling": autoscaling, "apiKeySecretRef": {"name": "asleep", "key": "key"}})))
        .await?;
    resource.wait_for_routing().await?;
    let with_key = |path, key| resource.call(path).header("Authorization", key);
    let infer = |key| Call { body: Some(json!({"prompt": "1", "max_tokens": 3})), ..with_key("/v1/completions", key) };

    let send_calls_that_must_not_wake = async || -> Result<()> {
        loop {
            for path in ["/health", "/metrics", "/load", "/v1/models"] {
                let reply = with_key(path, "Bearer sesame").send().await?;
                ensure!(reply.status == 200, "{path}: {reply:?}");
            }
            ensure!(infer("Bearer other").send().await?.status == 401);
        }
    };
    let stays_at_zero = async {
        assert_eq!(resource.wait_for_condition("Ready", "ScaledToZero").await?.status, "True");
        resource.replicas_stay_at(0, 3).await
    };
    tokio::select! {
        outcome = stays_at_zero => outcome?,
        outcome = send_calls_that_must_not_wake() => outcome?,
    }
    assert!(with_key("/v1/models", "Bearer sesame").send().await?.body.contains(r#""id":"chat""#));

    let wrong_model = Call { body: Some(json!({"model": "other", "prompt": "1"})), ..infer("Bearer sesame") };
    assert_eq!(wrong_model.send().await?.status, 404);
    resource.replicas_stay_at(0, 2).await?;

    let reply = infer("Bearer sesame").send().await?;
    assert!(reply.body.contains(r#""completion_tokens":3"#), "{reply:?}");
    resource.wait_for_event("Scaled from 0 to 1: ceil(1 requests / 8 per replica) = 1").await?;
    resource.wait_for_condition("Ready", "ScaledToZero").await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_response_and_a_message_each_wake_a_resource() -> Result<()> {
    let resource = Fixture::shared("dialects").await?;
    resource.serve(scripted(crate::fixture::from_zero(1)), 0).await?;
    for (path, body) in [
        ("/v1/responses", json!({"input": "1", "max_output_tokens": 3})),
        ("/v1/messages", json!({"messages": [{"role": "user", "content": "1"}], "max_tokens": 3})),
    ] {
        resource.wait_for_no_engine().await?;
        let reply = Call { body: Some(body), ..resource.call(path) }.send().await?;
        assert!(reply.body.contains(r#""output_tokens":3"#), "{reply:?}");
    }
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn requests_queued_at_the_gateway_count_once_and_go_to_the_new_pods() -> Result<()> {
    let resource = Fixture::shared("held").await?;
    let gateway = json!({"maxRequestsPerReplica": 2, "replicas": 1});
    resource.serve(scripted(json!({"gateway": gateway})), 1).await?;

    let service = resource.service();
    let streams = try_join_all((0..6).map(|_| service.generate(10_000)));
    let watch = async {
        kubectl_shows("get idep held -o jsonpath={.status.requests}", "6").await?;
        assert_eq!(service.get("/load").await?["queued"], 4);
        let metric = "/apis/custom.metrics.k8s.io/v1beta2/namespaces/default/pods/*/inflight_requests";
        let per_pod = kubectl(&format!("get --raw {metric}?labelSelector=inflight.dev/deployment=held")).await?;
        assert!(per_pod.contains(r#""value":"6""#), "{per_pod}");

        resource.edit(json!({"autoscaling": {"maxReplicas": 8, "targetRequests": 2}})).await?;
        for pod in resource.wait_for_rollout(3).await? {
            eventually(async || {
                ensure!(resource.pod(&pod).get("/load").await?["requests"] == 2, "a pod is not full");
                Ok(())
            })
            .await?;
        }
        resource.wait_for_scalings(&["Scaled from 1 to 3: ceil(6 requests / 2 per replica) = 3"]).await
    };
    tokio::select! {
        outcome = watch => outcome?,
        outcome = streams => panic!("the streams ended early: {outcome:?}"),
    }
    // The hang-ups reach the engines.
    kubectl_shows("get idep held -o jsonpath={.status.requests}", "0").await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn held_requests_leave_in_the_order_of_their_priority() -> Result<()> {
    let resource = Fixture::shared("urgent").await?;
    let engine = json!({"args": ["--scheduling-policy=priority", "--max-num-seqs=1"]});
    resource.serve(scripted(json!({"replicas": 0, "engine": engine, "gateway": {"replicas": 1}})), 0).await?;
    let service = resource.service();
    let finished = Mutex::new(Vec::new());
    let wait_until_held = async |count: usize| {
        eventually(async || {
            ensure!(service.get("/load").await?["queued"] == count, "not {count} are held");
            Ok(())
        })
        .await
    };
    let ask = async |num_ahead, priority: i32| {
        if num_ahead > 0 {
            wait_until_held(num_ahead).await?;
        }
        service.chat("1", json!({"max_tokens": 100, "priority": priority})).await?;
        finished.lock().push(priority);
        anyhow::Ok(())
    };
    let start_an_engine = async {
        wait_until_held(3).await?;
        resource.edit(json!({"replicas": 1})).await
    };
    tokio::try_join!(ask(0, 5), ask(1, 0), ask(2, -5), start_an_engine)?;
    assert_eq!(*finished.lock(), [-5, 0, 5]);
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_killed_engine_fails_neither_the_stream_that_it_had_begun_nor_those_that_waited() -> Result<()> {
    let resource = Fixture::shared("killed").await?;
    // Each engine runs one request and has two more waiting, which have had no byte of reply.
    let spec = json!({"replicas": 2, "engine": {"args": ["--max-num-seqs=1"]}, "gateway": {"maxRequestsPerReplica": 3, "replicas": 1}});
    let pods = resource.serve(scripted(spec), 2).await?;
    let service = resource.service();
    let engine_to_kill = resource.pod(&pods[0]);

    let requests = join_all((0..8).map(|index| {
        let service = &service;
        async move { service.chat(&index.to_string(), json!({"max_tokens": 200})).await }
    }));
    let killing = async {
        eventually(async || {
            ensure!(engine_to_kill.get("/load").await?["waiting"] == 2, "no request waits on the engine");
            Ok(())
        })
        .await?;
        kill("default", &pods[0].name_any()).await
    };
    let (outcomes, killed) = tokio::join!(requests, killing);
    killed?;
    let expected: String = (1..=200).map(|word| format!(" {word}")).collect();
    for outcome in outcomes {
        assert_eq!(outcome?.text, expected);
    }
    let metrics = resource.call("/metrics").send().await?.body;
    assert!(metrics.contains("inflight_gateway_retries_total") && !metrics.contains("retries_total 0"), "{metrics}");
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn the_gateway_may_watch_endpoint_slices_and_nothing_else() -> Result<()> {
    let resource = Fixture::shared("rights").await?;
    resource.serve(scripted(json!({"replicas": 0, "gateway": {"replicas": 1}})), 0).await?;
    let rights = async |account: &str| -> Result<Vec<String>> {
        let table = kubectl(&format!("auth can-i --list --as system:serviceaccount:default:{account}")).await?;
        Ok(table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect())
    };
    let (everyones, mut own) = tokio::try_join!(rights("default"), rights("rights-gateway"))?;
    own.retain(|right| !everyones.contains(right));
    assert_eq!(own, ["endpointslices.discovery.k8s.io [] [] [list watch]"]);
    resource.finish().await
}
