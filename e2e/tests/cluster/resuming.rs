//! Streams of the real model whose engine goes away in mid-reply.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use inflight_e2e::{Answer, Endpoint, eventually, kubectl, run};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::fixture::Fixture;

/// Two streams, so that each of two engines has one.
const PROMPTS: [&str; 2] = ["Tell me a long story.", "Describe the sea."];
/// Many seconds' worth, on the share of a core that each pod has.
const TOKENS: usize = 300;

async fn ask_both(server: &Endpoint) -> Result<Vec<Answer>> {
    let options =
        json!({"max_tokens": TOKENS, "ignore_eos": true, "temperature": 1, "seed": 3, "return_metrics": true});
    try_join_all(PROMPTS.map(|prompt| server.chat(prompt, options.clone()))).await
}

/// Runs `disturb` once both streams have begun. Returns the gateway's metrics after they have ended.
async fn assert_streams_survive(
    resource: &Fixture,
    hand_over_seconds: u32,
    disturb: impl AsyncFnOnce(&Pod) -> Result<()>,
) -> Result<String> {
    let mut example: Value = serde_saphyr::from_str(include_str!("../../../crds/examples/chat.yaml"))?;
    let mut spec = example["spec"].take();
    spec["engine"]["resources"]["limits"]["cpu"] = "400m".into();
    spec["autoscaling"] = Value::Null;
    spec["replicas"] = 2.into();
    spec["gateway"] = json!({"replicas": 1, "handOverAfterSeconds": hand_over_seconds});
    let pods = resource.serve(spec, 2).await?;
    let service = resource.service();
    let metrics = async || anyhow::Ok(resource.call("/metrics").send().await?.body);
    eventually(async || {
        ensure!(service.get("/load").await?["engines"] == 2, "the gateway lacks an engine");
        Ok(())
    })
    .await?;

    let in_mid_stream = async {
        eventually(async || {
            ensure!(metrics().await?.contains("first_byte_seconds_count 2"), "a stream has not begun");
            Ok(())
        })
        .await?;
        disturb(&pods[0]).await
    };
    let (answers, ()) = tokio::try_join!(ask_both(&service), in_mid_stream)?;
    let after = metrics().await?;

    let mut left = resource.pods().await?;
    left.retain(|pod| pod.metadata.deletion_timestamp.is_none());
    let undisturbed = left.iter().find(|pod| pod.name_any() == pods[1].name_any()).or(left.first());
    let expected = ask_both(&resource.pod(undisturbed.context("no engine is left")?)).await?;
    for (answer, expected) in answers.iter().zip(expected) {
        assert_eq!((&answer.text, answer.prompt_tokens), (&expected.text, expected.prompt_tokens));
        assert_eq!((answer.completion_tokens as usize, answer.inter_token_latencies_ms.len()), (TOKENS, TOKENS - 1));
    }
    let moved = answers.iter().find(|answer| answer.hand_overs > 0).context("no stream changed engine")?;
    let recorded = moved.inter_token_latencies_ms.iter().copied().fold(0.0, f64::max);
    println!(
        "{}: the client saw a pause of {:.2?}, and the record has {recorded:.0} ms",
        resource.name, moved.longest_gap
    );
    Ok(after)
}

fn assert_moved_for(cause: &str, metrics: &str) {
    let series = format!("inflight_gateway_hand_overs_total{{cause=\"{cause}\"}}");
    assert!(metrics.contains(&series) && !metrics.contains(&format!("{series} 0")), "{metrics}");
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_stream_outlives_a_forced_delete() -> Result<()> {
    let resource = Fixture::heavy("forced").await?;
    let delete =
        async |pod: &Pod| kubectl(&format!("delete pod {} --force --grace-period=0", pod.name_any())).await.map(drop);
    // So long that the stream is still there when the pod is killed.
    assert_streams_survive(&resource, 3600, delete).await?;
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_stream_outlives_a_scale_down() -> Result<()> {
    let resource = Fixture::heavy("shrunk").await?;
    let metrics = assert_streams_survive(&resource, 1, async |_| resource.edit(json!({"replicas": 1})).await).await?;
    assert_moved_for("leaving", &metrics);
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_stream_outlives_a_frozen_process() -> Result<()> {
    let resource = Fixture::heavy("frozen").await?;
    start_signaller().await?;
    let metrics = assert_streams_survive(&resource, 1, async |pod| signal(&pod.name_any(), "STOP").await).await?;
    assert_moved_for("silent", &metrics);
    for pod in resource.pods().await? {
        signal(&pod.name_any(), "CONT").await?;
    }
    kubectl("delete pod signaller --wait=false").await?;
    resource.finish().await
}

/// A pod that sees the node's processes. Within its own container, nothing can stop a server that is process 1.
async fn start_signaller() -> Result<()> {
    let container = json!({"name": "shell", "image": "localhost/inflight-engine:dev", "command": ["sleep", "3600"]});
    let spec = json!({"hostPID": true, "terminationGracePeriodSeconds": 0, "containers": [container]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "signaller"}, "spec": spec});
    run("kubectl apply -f -", &pod.to_string()).await?;
    kubectl("wait --for=condition=Ready --timeout=3m pod/signaller").await.map(drop)
}

/// Sends this signal to the engine of this pod, and to no other process.
async fn signal(pod: &str, name: &str) -> Result<()> {
    let script = format!(
        "found=$(grep -lszx HOSTNAME={pod} /proc/[0-9]*/environ | cut -d/ -f3); [ -n \"$found\" ] && kill -{name} $found"
    );
    run("kubectl exec -i signaller -- sh", &script).await.map(drop)
}
