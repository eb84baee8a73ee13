//! Replies that change engine: whether any is lost, what being able to costs, and how soon a leaving pod is gone.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, future::try_join_all, stream};
use inflight_e2e::{Answer, Endpoint, ResourceHandle, kubectl};
use kube::ResourceExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tokio::time::{interval, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    measure::{Times, binary, log_uniform, operator_binary, remove, service, words},
    servers::{Server, free_address},
};

const ENGINES: usize = 4;
const KILL_INTERVAL: Duration = Duration::from_secs(2);
const COST_ROUNDS: usize = 9;
/// Of `gateway.handOverAfterSeconds`. The last is longer than any reply.
const HAND_OVER_SECONDS: [u32; 6] = [0, 2, 5, 10, 20, 3600];

/// Fails unless the scripted model's whole reply comes, with every gap in its record.
async fn checked_reply(server: &Endpoint, random: &mut StdRng, longest_prompt: u16, tokens: usize) -> Result<Answer> {
    let prompt_tokens = log_uniform(random, 16.0, longest_prompt.into());
    let prompt = words(random, prompt_tokens);
    let answer = server.chat(&prompt, json!({"max_tokens": tokens, "return_metrics": true})).await?;
    // It counts on from the template's last word, which is 0.
    let expected: String = (1..=tokens).map(|count| format!(" {}", count % 1000)).collect();
    ensure!(answer.text == expected, "a reply is wrong: {}", answer.text);
    let counts = (answer.completion_tokens as usize, answer.inter_token_latencies_ms.len() + 1);
    ensure!(counts == (tokens, tokens), "a reply of {tokens} tokens has the counts {counts:?}");
    Ok(answer)
}

/// Of those that changed engine.
fn describe_pauses(answers: &[Answer]) -> String {
    let pauses = Vec::from_iter(answers.iter().filter(|answer| answer.hand_overs > 0).map(|answer| answer.longest_gap));
    if pauses.is_empty() { "none moved".into() } else { format!("pauses: {}", Times::new(pauses)) }
}

#[derive(clap::Args)]
pub struct KillOptions {
    #[arg(long, default_value = "2000")]
    streams: NonZeroUsize,
    #[arg(long, default_value = "200")]
    at_once: NonZeroUsize,
    /// In tokens. The next engine computes a moved prompt again, which is most of a pause
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u16).range(17..=8192))]
    longest_prompt: u16,
}

/// Each killed engine is started again at once, as a container would be.
pub async fn kills(options: KillOptions) -> Result<()> {
    let (num_streams, num_at_once) = (options.streams.get(), options.at_once.get());
    // The others have room for one engine's streams.
    let flags = format!("--max-num-seqs {}", num_at_once.div_ceil(ENGINES - 1) + 1);
    let mut engines = Vec::new();
    for _ in 0..ENGINES {
        engines.push(Server::scripted_engine(free_address().await?, &flags).await?);
    }
    let addresses = Vec::from_iter(engines.iter().map(|engine| engine.address));
    let gateway = Server::gateway(&operator_binary()?, &addresses, "").await?;

    let ask = async |index: usize| {
        let mut random = StdRng::seed_from_u64(index as u64);
        if index < num_at_once {
            sleep(KILL_INTERVAL.mul_f64(random.random())).await;
        }
        let tokens = random.random_range(50..=100);
        checked_reply(&gateway.endpoint, &mut random, options.longest_prompt, tokens).await
    };
    let mut num_kills = 0;
    let mut kill_in_turn = async || -> Result<()> {
        let mut ticks = interval(KILL_INTERVAL);
        ticks.tick().await;
        loop {
            ticks.tick().await;
            let engine = &mut engines[num_kills % ENGINES];
            engine.process.kill().await?;
            num_kills += 1;
            *engine = Server::scripted_engine(engine.address, &flags).await?;
        }
    };
    let outcomes: Vec<Result<Answer>> = tokio::select! {
        outcomes = stream::iter(0..num_streams).map(ask).buffer_unordered(num_at_once).collect() => outcomes,
        Err(error) = kill_in_turn() => return Err(error),
    };

    let (answers, losses): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    let answers = Vec::from_iter(answers.into_iter().flatten());
    println!("{num_streams} streams, {num_at_once} at once, {num_kills} kills: {} lost", losses.len());
    println!("{}", describe_pauses(&answers));
    losses.into_iter().try_for_each(|loss| loss.map(drop))
}

/// One engine behind two gateways. It gives frames and a journal only to the one that has its key.
pub async fn cost() -> Result<()> {
    let scripted = Server::scripted_engine(free_address().await?, "--hand-over-key k --max-num-seqs 256").await?;
    compare_throughput("the scripted model", &scripted, 256).await?;
    drop(scripted);
    let model = std::env::var("MODEL")?;
    let arguments = format!("serve {model} --served-model-name chat --hand-over-key k");
    let real = Server::start(&binary("inflight-engine")?, &arguments, free_address().await?).await?;
    compare_throughput(&model, &real, 16).await
}

async fn compare_throughput(name: &str, engine: &Server, num_at_once: usize) -> Result<()> {
    let resumable = Server::gateway(&operator_binary()?, &[engine.address], "--hand-over-key k").await?;
    let plain = Server::gateway(&operator_binary()?, &[engine.address], "").await?;
    for stream in [true, false] {
        let seconds = async |gateway: &Server| {
            let body = json!({"prompt": "1 2 3", "max_tokens": 64, "ignore_eos": true, "stream": stream});
            let start = Instant::now();
            try_join_all((0..num_at_once).map(|_| gateway.endpoint.post("/v1/completions", &body))).await?;
            anyhow::Ok(start.elapsed().as_secs_f64())
        };
        let mut ratios = Vec::new();
        for round in 0..COST_ROUNDS {
            // They take turns at going first.
            if round % 2 == 0 {
                ratios.push(seconds(&plain).await? / seconds(&resumable).await?);
            } else {
                let with_journals = seconds(&resumable).await?;
                ratios.push(seconds(&plain).await? / with_journals);
            }
        }
        ratios.sort_by(f64::total_cmp);
        let [lowest, median, highest] = [0, COST_ROUNDS / 2, COST_ROUNDS - 1].map(|rank| ratios[rank]);
        println!(
            "{name}, {num_at_once} at once, stream {stream}: tokens a second when resumable, over when not: \
             {median:.3} ({lowest:.3} to {highest:.3})"
        );
    }
    Ok(())
}

/// Deletes two of four busy pods, for each setting in turn.
pub async fn scale_down() -> Result<()> {
    let resource = ResourceHandle::named("leaving").await?;
    let engine = json!({"image": "localhost/inflight-stand-in:dev", "args": ["--max-num-seqs=64"]});
    for seconds in HAND_OVER_SECONDS {
        let model = json!({"name": "scripted", "servedName": "chat"});
        let gateway = json!({"handOverAfterSeconds": seconds});
        resource.apply(json!({"model": model, "engine": engine, "replicas": 4, "gateway": gateway})).await?;
        let pods = resource.wait_for_rollout(4).await?;
        let service = service(&resource, true).await?;

        let stop = CancellationToken::new();
        let client = async |index: u64| {
            let mut random = StdRng::seed_from_u64(index);
            let mut answers = Vec::new();
            loop {
                let tokens = log_uniform(&mut random, 16.0, 2048.0);
                answers.push(checked_reply(&service, &mut random, 1024, tokens).await?);
                if stop.is_cancelled() {
                    return anyhow::Ok(answers);
                }
            }
        };
        let delete = async {
            sleep(Duration::from_secs(20)).await;
            let start = Instant::now();
            kubectl(&format!("delete pod {} {}", pods[0].name_any(), pods[1].name_any())).await?;
            stop.cancel();
            Ok(start.elapsed())
        };
        let (answers, gone_after) = tokio::try_join!(try_join_all((0..96).map(client)), delete)?;
        let answers = Vec::from_iter(answers.into_iter().flatten());
        println!("after {seconds} s: both pods gone in {gone_after:.1?}; {}", describe_pauses(&answers));
        remove(&resource).await?;
    }
    Ok(())
}
