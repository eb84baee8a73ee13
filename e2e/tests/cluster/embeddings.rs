//! Real engine pods that serve a real embedding model, whose calls last milliseconds.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use inflight_e2e::{Call, Endpoint};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fixture::{Fixture, from_zero};

const TARGET: u64 = 4;

fn embedding(mut spec: Value) -> Value {
    spec["model"] = json!({"name": "sentence-transformers/all-MiniLM-L6-v2", "cache": {"claimName": "models"}});
    spec["engine"]["resources"] = json!({"requests": {"cpu": "100m", "memory": "256Mi"}});
    spec["gateway"]["replicas"] = 1.into();
    spec
}

/// Sends these many calls at once, and waits for all.
async fn embed(service: &Endpoint, num_calls: usize, num_texts: usize, num_words: usize) -> Result<()> {
    let body = json!({"input": vec!["word ".repeat(num_words); num_texts], "dimensions": 4});
    try_join_all((0..num_calls).map(|_| service.post("/v1/embeddings", &body))).await.map(drop)
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn embedding_and_ranking_each_wake_a_resource() -> Result<()> {
    let resource = Fixture::heavy("embed-wake").await?;
    resource.serve(embedding(from_zero(1)), 0).await?;
    let documents = ["Yeast makes bread rise.", "Lisbon is in Portugal."];
    for (path, body, expected) in [
        ("/v1/embeddings", json!({"input": documents}), r#""index":1,"embedding":["#),
        ("/v1/rerank", json!({"query": "Where is Lisbon?", "documents": documents}), r#""results":[{"index":1,"#),
    ] {
        resource.wait_for_no_engine().await?;
        let reply = Call { body: Some(body), ..resource.call(path) }.send().await?;
        assert!(reply.body.contains(expected), "{reply:?}");
    }
    resource.finish().await
}

#[tokio::test]
#[ignore = "cluster test, skipped without the cluster: run `make test`"]
async fn a_steady_stream_keeps_its_replicas_and_a_burst_adds_some() -> Result<()> {
    let resource = Fixture::exclusive("embed-scale").await?;
    let spec = embedding(json!({"autoscaling": {"maxReplicas": 1, "targetRequests": TARGET}}));
    let engine = resource.pod(&resource.serve(spec, 1).await?[0]);
    let service = resource.service();

    // In groups, as from a page that makes several searches. The pod is idle for most of the time.
    let stream = async {
        loop {
            embed(&service, 10, 1, 30).await?;
            sleep(Duration::from_millis(250)).await;
        }
    };
    let watch = async {
        // The first group of a stream cannot be told from a burst.
        sleep(Duration::from_secs(4)).await;
        resource.edit(json!({"autoscaling": {"maxReplicas": 4}})).await?;
        let (before, mut samples) = (engine.get("/load").await?, Vec::new());
        for index in 0..120 {
            samples.push(engine.get("/load").await?["requests"].as_u64().unwrap_or_default());
            ensure!(resource.replicas().await? == 1, "it scaled: {:?}", resource.events().await?);
            // At a fixed interval the samples could all fall between the groups.
            sleep(Duration::from_millis(100 + index * 73 % 200)).await;
        }
        let num_above = samples.iter().filter(|&&sample| sample > TARGET).count();
        println!("1 replica throughout, and {num_above} samples above the target: {samples:?}");
        println!("from {before}\nto {}", engine.get("/load").await?);
        ensure!(num_above > 0, "no sample would have added a pod, so this shows nothing");
        Ok(())
    };
    tokio::select! {
        outcome = watch => outcome?,
        outcome = stream => return outcome,
    }

    let (reaction, ()) = tokio::try_join!(resource.time_until_replicas(4), embed(&service, 32, 8, 200))?;
    println!("4 replicas were written {reaction:?} after the burst");
    resource.finish().await
}
