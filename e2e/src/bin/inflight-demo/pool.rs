//! Sends bursts to the two models of the `two-models` example in turn, and draws who holds each engine. It then kills
//! the engine under a stream.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::{join_all, try_join_all};
use inflight_crds::DEPLOYMENT_LABEL;
use inflight_e2e::{PoolHandle, ResourceHandle, eventually, kill};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

const POOL: PoolHandle = PoolHandle("engines");
/// Twice the example's target, so both engines.
const CLIENTS: usize = 4;
const TOKENS_PER_REQUEST: u64 = 24;
const BURST: Duration = Duration::from_secs(8);
const STORY_TOKENS: usize = 300;

pub async fn show() -> Result<()> {
    let models = [ResourceHandle::named("smol-135m").await?, ResourceHandle::named("smol-360m").await?];
    for model in &models {
        eventually(async || model.service().get("/v1/models").await).await?;
    }
    println!(
        "\n{CLIENTS} clients will call the smaller model for {} s, then the larger, and then the smaller again.\n",
        BURST.as_secs()
    );
    let bursts = async {
        let mut num_streams = 0;
        for model in [&models[0], &models[1], &models[0]] {
            num_streams += burst(model).await?;
        }
        anyhow::Ok(num_streams)
    };
    let num_streams = tokio::select! {
        outcome = bursts => outcome?,
        Err(error) = draw(&models[0]) => return Err(error),
    };
    println!("\nAll {num_streams} streams ran to their end, and no pod was started.");
    outlive_engine(&models[0]).await
}

async fn burst(model: &ResourceHandle) -> Result<usize> {
    let end = Instant::now() + BURST;
    let client = async || {
        let mut num_streams = 0;
        while Instant::now() < end {
            model.service().generate(TOKENS_PER_REQUEST).await.context("a stream failed")?;
            num_streams += 1;
        }
        anyhow::Ok(num_streams)
    };
    Ok(try_join_all((0..CLIENTS).map(|_| client())).await?.into_iter().sum())
}

/// Any resource gives a way to the pods of its namespace.
async fn draw(any: &ResourceHandle) -> Result<()> {
    println!("time  each engine's holder and requests");
    let start = Instant::now();
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        seconds.tick().await;
        let describe = async |pod: &Pod| {
            let holder = pod.labels().get(DEPLOYMENT_LABEL).map_or("spare", String::as_str);
            let load = any.pod(pod).get("/load").await.unwrap_or_default();
            let doing = match load["pool"]["phase"].as_str() {
                Some("serving") => "██".repeat(load["requests"].as_u64().unwrap_or(0) as usize),
                phase => phase.unwrap_or("silent").to_owned(),
            };
            format!("{holder:<9} {doing:<12}")
        };
        let engines = join_all(POOL.pods().await?.iter().map(describe)).await;
        println!("{:>3}s  {}", start.elapsed().as_secs(), engines.join("| "));
    }
}

async fn outlive_engine(model: &ResourceHandle) -> Result<()> {
    let service = model.service();
    let options = json!({"max_tokens": STORY_TOKENS, "ignore_eos": true, "temperature": 0, "return_metrics": true});
    let ask = || service.chat("Tell me a long story.", options.clone());
    let undisturbed = ask().await?;

    println!("\nOne client streams a story of {STORY_TOKENS} tokens.");
    let kill_engine = async {
        let pod = eventually(async || {
            for pod in model.pods().await? {
                if model.pod(&pod).get("/load").await?["running"] == 1 {
                    return Ok(pod.name_any());
                }
            }
            anyhow::bail!("no engine has the stream")
        });
        let pod = pod.await?;
        println!("Its engine, {pod}, gets SIGKILL.");
        kill(&model.namespace, &pod).await
    };
    let (answer, ()) = tokio::try_join!(ask(), kill_engine)?;
    ensure!(answer.hand_overs > 0, "the story ended before its engine did");
    ensure!(answer.text == undisturbed.text, "the story differs from one that was not disturbed");
    println!(
        "It went on after a pause of {:.1?}, and is word for word the story that an undisturbed engine wrote.",
        answer.longest_gap
    );
    Ok(())
}
