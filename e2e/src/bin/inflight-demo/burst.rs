//! Asks the `chat` example a question, sends it a burst, and draws its requests and replicas once a second.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use inflight_e2e::{ResourceHandle, eventually};
use serde_json::json;

const QUESTION: &str = "What is the capital of France?";

/// Four times the example's target, so four replicas.
const CLIENTS: usize = 8;
const REPLICAS: i32 = 4;

const TOKENS_PER_REQUEST: u64 = 32;
const IDLE_BEFORE_BURST: Duration = Duration::from_millis(2500);
const BURST: Duration = Duration::from_secs(20);
const DEADLINE: Duration = Duration::from_secs(300);

pub async fn show() -> Result<()> {
    let chat = ResourceHandle::named("chat").await?;
    let service = chat.service();
    eventually(async || service.get("/v1/models").await).await?;
    let answer = service.chat(QUESTION, json!({"temperature": 0, "max_tokens": 48})).await?;
    println!("\nuser:  {QUESTION}\nmodel: {}", answer.text.trim());

    println!("\n{CLIENTS} clients will stream answers for {} s.\n", BURST.as_secs());
    let ((reaction, streams), ()) = tokio::try_join!(burst(&chat), draw(&chat))?;
    println!("\nThe Deployment was set to {REPLICAS} replicas {} ms after the burst began.", reaction.as_millis());
    println!("All {streams} streams ran to their end.");
    Ok(())
}

/// Returns how long the full count took to be written, and the number of streams.
async fn burst(chat: &ResourceHandle) -> Result<(Duration, usize)> {
    tokio::time::sleep(IDLE_BEFORE_BURST).await;
    let end = Instant::now() + BURST;
    let client = async || {
        let mut streams = 0;
        while Instant::now() < end {
            chat.service().generate(TOKENS_PER_REQUEST).await.context("a stream failed")?;
            streams += 1;
        }
        Ok(streams)
    };
    let (reaction, streams) =
        tokio::try_join!(chat.time_until_replicas(REPLICAS), try_join_all((0..CLIENTS).map(|_| client())))?;
    Ok((reaction, streams.into_iter().sum()))
}

/// Draws until the burst is over and one replica is left.
async fn draw(chat: &ResourceHandle) -> Result<()> {
    println!("time  {:<21} {:<28} requests on each pod", "requests in flight", "replicas (█ ready, ░ starting)");
    let start = Instant::now();
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        seconds.tick().await;
        let (status, pods) = tokio::try_join!(chat.status(), chat.pods())?;
        let staying = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let replies =
            join_all(staying.map(async |pod| chat.pod(pod).get("/load").await.ok()?["requests"].as_u64())).await;
        let loads: Vec<u64> = replies.into_iter().flatten().collect();

        let requests = loads.iter().sum::<u64>() as usize;
        let wanted = status.desired_replicas as usize;
        let ready = wanted.min(status.ready_replicas as usize);
        let replicas = "███ ".repeat(ready) + &"░░░ ".repeat(wanted - ready);
        let elapsed = start.elapsed();
        println!(
            "{:>3}s  {requests:>2} {:<18} {wanted} {replicas:<28} {loads:?}",
            elapsed.as_secs(),
            "██".repeat(requests)
        );

        if elapsed > IDLE_BEFORE_BURST + BURST && requests == 0 && wanted == 1 {
            return Ok(());
        }
        ensure!(elapsed < DEADLINE, "the replicas did not return to 1: see `kubectl describe idep chat`");
    }
}
