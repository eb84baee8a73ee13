//! An EnginePool on the cluster: how soon a model at zero answers, and many models on few engines.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::{join_all, try_join_all};
use inflight_e2e::{Answer, Endpoint, PoolHandle, ResourceHandle};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    measure::{Times, remove, service},
    reaction::{real_model_spec, wait_until_idle},
};

const ROUNDS: usize = 10;
const RESOURCES: usize = 12;
const ENGINES: i32 = 4;

fn pooled(pool: PoolHandle, model: &str, autoscaling: &Value) -> Value {
    let model = json!({"name": model, "servedName": "chat"});
    json!({"model": model, "pool": {"name": pool.0}, "autoscaling": autoscaling, "gateway": {"replicas": 1}})
}

async fn start(name: &str, spec: Value) -> Result<(ResourceHandle, Endpoint)> {
    let resource = ResourceHandle::named(name).await?;
    resource.apply(spec).await?;
    resource.wait_for_condition("Reconciling", "Settled").await?;
    let service = service(&resource, true).await?;
    Ok((resource, service))
}

pub async fn wake() -> Result<()> {
    let with_pods = real_model_spec(0);
    let pool = PoolHandle("wake");
    pool.apply(json!({"cache": with_pods["model"]["cache"], "engine": with_pods["engine"]})).await?;
    let borrower = pooled(pool, with_pods["model"]["name"].as_str().unwrap_or_default(), &with_pods["autoscaling"]);
    let (one, other, own) =
        tokio::try_join!(start("lent-a", borrower.clone()), start("lent-b", borrower), start("own-pod", with_pods))?;

    let first_token = async |(resource, service): &(ResourceHandle, Endpoint)| {
        for (resource, _) in [&one, &other, &own] {
            resource.wait_for_drain(0).await?;
        }
        wait_until_idle(resource, 0).await?;
        anyhow::Ok(service.chat("What is the capital of France?", json!({"max_tokens": 8})).await?.time_to_first_token)
    };
    let [mut swapped, mut kept, mut new_pod] = [const { Vec::new() }; 3];
    first_token(&other).await?;
    for lent in [&one, &other].into_iter().cycle().take(ROUNDS) {
        swapped.push(first_token(lent).await?);
        kept.push(first_token(lent).await?);
        new_pod.push(first_token(&own).await?);
    }
    let [swapped, kept, new_pod] = [swapped, kept, new_pod].map(Times::new);
    println!("from a request at zero to its first token");
    println!("  on an engine that has another resource's model: {swapped}");
    println!("  on one that has kept this one's: {kept}");
    println!("  on a new pod: {new_pod}");
    println!("the pool is {:.1} times sooner at the median", new_pod.milliseconds(0.5) / swapped.milliseconds(0.5));
    try_join_all([&one.0, &other.0, &own.0].map(remove)).await?;
    pool.remove().await
}

pub async fn share(seconds: u64, seed: u64) -> Result<()> {
    let pool = PoolHandle("shared");
    pool.apply(json!({"replicas": ENGINES, "engine": {"image": "localhost/inflight-stand-in:dev"}})).await?;
    let autoscaling = json!({"minReplicas": 0, "maxReplicas": ENGINES});
    let start_one =
        async |step| start(&format!("share-{step}"), pooled(pool, &format!("scripted-{step}"), &autoscaling)).await;
    let resources = try_join_all((1..=RESOURCES).map(start_one)).await?;

    let end = Instant::now() + Duration::from_secs(seconds);
    let traffic = resources.iter().zip(1..).map(|((_, service), step)| bursts(service, step, seed, end));
    let (served, failed): (Vec<_>, Vec<_>) = join_all(traffic).await.into_iter().flatten().partition(Result::is_ok);
    let served: Vec<Answer> = served.into_iter().collect::<Result<_>>()?;
    let waits = Times::new(served.iter().map(|outcome| outcome.time_to_first_token).collect());
    let num_moved = served.iter().filter(|outcome| outcome.hand_overs > 0).count();
    println!("{RESOURCES} resources on {ENGINES} engines for {seconds} s");
    println!("{} requests were answered by the right model, and {} failed", served.len(), failed.len());
    println!("{num_moved} changed engine in mid-reply");
    println!("to the first token: {waits}, p95 {:.0} ms", waits.milliseconds(0.95));

    try_join_all(resources.iter().map(|(resource, _)| remove(resource))).await?;
    pool.remove().await?;
    let errors = Vec::from_iter(failed.into_iter().filter_map(Result::err));
    ensure!(errors.is_empty(), "{errors:#?}");
    Ok(())
}

/// Each resource is busy about a quarter of the time. So three are at once on average, and often more than four.
async fn bursts(service: &Endpoint, step: usize, seed: u64, end: Instant) -> Vec<Result<Answer>> {
    let mut random = StdRng::seed_from_u64(seed * 100 + step as u64);
    let mut outcomes = Vec::new();
    loop {
        sleep(Duration::from_secs_f64(random.random_range(0.0..70.0)).min(end - Instant::now())).await;
        if Instant::now() >= end {
            return outcomes;
        }
        let burst_end = Instant::now() + Duration::from_secs(random.random_range(5..15));
        let lengths = Vec::from_iter((0..random.random_range(1..=20)).map(|_| random.random_range(20..200)));
        let client = async |tokens| {
            let mut outcomes = Vec::new();
            while Instant::now() < burst_end {
                outcomes.push(service.count(step, tokens).await);
            }
            outcomes
        };
        outcomes.extend(join_all(lengths.into_iter().map(client)).await.into_iter().flatten());
    }
}
