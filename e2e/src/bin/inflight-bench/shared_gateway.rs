//! A gateway that many models and teams share: what it costs, and how it divides a full model.

use std::{
    fs,
    net::SocketAddr,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use inflight_e2e::{Endpoint, eventually};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use reqwest::{Client, header::HeaderMap};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    runtime::{Builder, Handle},
    time::sleep,
};

use crate::{
    measure::{Times, operator_binary, words},
    mock_engine::{self, EVENT, EVENT_GAP, ask, time_request},
    servers::{Server, free_address},
};

const MODELS: usize = 200;
const TEAMS: usize = 10;
const STREAMS: usize = 5000;
const EVENTS_PER_STREAM: usize = 120;
/// Well within the 30 s that a stream lasts.
const TIMING: Duration = Duration::from_secs(15);
const MAX_MEGABYTES: f64 = 300.0;
const MAX_ADDED_MILLISECONDS: f64 = 1.0;

const SLOTS: usize = 16;
const CALLS_OF_A_FLOOD: usize = 64;
const WARM_UP: Duration = Duration::from_secs(3);
const FLOOD_TIME: Duration = Duration::from_secs(30);

/// What the operator and the kubelet would give its pods. Team `N` has the key `key-N`.
struct GatewayFiles(TempDir);

impl GatewayFiles {
    /// Each model is its name and its one engine.
    fn new(models: &[(String, SocketAddr)], teams: Value) -> Result<Self> {
        let mut config = json!({"backends": {}, "models": {}, "teams": teams});
        for (name, engine) in models {
            config["backends"][name] = json!({
                "port": 0, "served_name": name, "engines": [engine],
                "max_queued": 1000, "queue_timeout_seconds": 600, "hand_over_after_seconds": 5,
            });
            config["models"][name] = json!([{"backend": name, "model": name, "weight": 1}]);
        }
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("config.json"), config.to_string())?;
        fs::create_dir(folder.path().join("teams"))?;
        for team in 0..TEAMS {
            fs::write(folder.path().join(format!("teams/{team}")), format!("key-{team}"))?;
        }
        Ok(Self(folder))
    }

    /// Returns once each has found its peers, and this many engines.
    async fn start_pods(&self, num_pods: usize, num_engines: usize) -> Result<Vec<Server>> {
        let peers = try_join_all((0..num_pods).map(|_| free_address())).await?;
        let listed: String = peers.iter().map(|peer| format!("--peer {peer} ")).collect();
        let folder = self.0.path().display();
        let mut pods = Vec::new();
        for peer in &peers {
            let flags = format!("--config {folder}/config.json --team-keys {folder}/teams --peer-port {}", peer.port());
            let pod =
                Server::start(&operator_binary()?, &format!("gateway {flags} {listed}"), free_address().await?).await?;
            eventually(async || {
                ensure!(pod.endpoint.get("/load").await?["engines"] == num_engines, "an engine is missing");
                Ok(())
            })
            .await?;
            pods.push(pod);
        }
        sleep(Duration::from_secs(1)).await;
        Ok(pods)
    }
}

fn client_of(team: usize) -> Result<Client> {
    let key = HeaderMap::from_iter([("authorization".parse()?, format!("Bearer key-{team}").parse()?)]);
    Ok(Client::builder().no_proxy().default_headers(key).build()?)
}

/// For the streams' clients and engines. They stand for other machines, so their threads give way to all others.
fn background_runtime() -> Result<Handle> {
    let lower_priority = || {
        // On Linux a thread has a priority of its own. This link is PID/task/TID.
        let thread = fs::read_link("/proc/thread-self").unwrap_or_default();
        let _ = Command::new("renice").args(["-n", "15", "-p"]).args(thread.file_name()).output();
    };
    let runtime = Builder::new_multi_thread().enable_all().on_thread_start(lower_priority).build()?;
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}

/// Evenly over the teams, and over every model but the timed one.
async fn open_streams(url: String) -> Result<Vec<reqwest::Response>> {
    let clients = (0..TEAMS).map(client_of).collect::<Result<Vec<_>>>()?;
    let open = |index: usize| {
        let (client, url) = (clients[index % TEAMS].clone(), url.clone());
        async move { ask(&client, &url, &format!("model-{}", 1 + index % (MODELS - 1)), index).await }
    };
    stream::iter(0..STREAMS).map(open).buffer_unordered(64).try_collect().await
}

/// One pod has all the streams. A second one is its peer, and is asked at each call of the team that has a limit.
pub async fn many_models() -> Result<()> {
    let load = background_runtime()?;
    let timed_engine = mock_engine::start(1).await?;
    let mut models = vec![("chat".to_owned(), timed_engine)];
    for index in 1..MODELS {
        models.push((format!("model-{index}"), load.spawn(mock_engine::start(EVENTS_PER_STREAM)).await??));
    }
    let files = GatewayFiles::new(&models, json!({"1": {"max_requests": STREAMS}}))?;
    let pods = files.start_pods(2, MODELS).await?;
    let (pod, url) = (&pods[0], pods[0].url());

    let streams = load.spawn(open_streams(url.clone())).await??;
    let start = Instant::now();
    let cpu_before = pod.process.cpu_seconds()?;
    let reading = Vec::from_iter(streams.into_iter().map(|stream| load.spawn(stream.text())));

    let clients = [client_of(0)?, client_of(1)?];
    let routes =
        [(&clients[0], format!("http://{timed_engine}")), (&clients[0], url.clone()), (&clients[1], url.clone())];
    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for index in (0..).take_while(|_| start.elapsed() < TIMING) {
        for ((client, url), times) in routes.iter().zip(&mut times) {
            times.push(time_request(client, url, index, Duration::from_millis(1)).await?);
        }
    }
    let open = pod.endpoint.get("/load").await?["server_load"].take();
    ensure!(open == STREAMS, "only {open} streams were still open after the timed requests; is the machine idle?");
    for text in try_join_all(reading).await? {
        ensure!(text? == EVENT.repeat(EVENTS_PER_STREAM), "a stream was not whole");
    }

    let cores = (pod.process.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
    let megabytes = pod.process.peak_megabytes()?;
    println!(
        "{MODELS} models, {TEAMS} teams, {open} streams open at once, an event every {EVENT_GAP:?} on each, all whole"
    );
    println!("peak memory {megabytes:.0} MB, {cores:.2} cores");
    let [direct, routed, limited] = times.map(Times::new);
    let added = |times: &Times, quantile| times.milliseconds(quantile) - direct.milliseconds(quantile);
    println!("direct: {:.2} ms at p50, {:.2} ms at p99", direct.milliseconds(0.5), direct.milliseconds(0.99));
    for (name, times) in [("a team without a limit", &routed), ("a team with maxRequests", &limited)] {
        println!("{name}: {:.2} ms added at p50, {:.2} ms at p99", added(times, 0.5), added(times, 0.99));
    }
    ensure!(added(&routed, 0.5) < MAX_ADDED_MILLISECONDS, "the gateway added {MAX_ADDED_MILLISECONDS} ms or more");
    ensure!(megabytes <= MAX_MEGABYTES, "the gateway took more than {MAX_MEGABYTES} MB");
    Ok(())
}

/// Teams 0 and 1 flood one scripted engine, with shares of 3 and 1. Team 2 has one call at a time.
pub async fn shares() -> Result<()> {
    // For each team, the pods that its connections go to.
    let layouts: [(&str, usize, [&[usize]; 3]); 4] = [
        ("one pod", 1, [&[0], &[0], &[0]]),
        ("two pods, each flood on both", 2, [&[0, 1], &[0, 1], &[0]]),
        ("two pods, each flood on its own", 2, [&[0], &[1], &[1]]),
        ("two pods, the third team alone on one", 2, [&[0], &[0], &[1]]),
    ];
    for (layout, num_pods, pods_of_team) in layouts {
        let engine = Server::scripted_engine(free_address().await?, &format!("--max-num-seqs {SLOTS}")).await?;
        let files = GatewayFiles::new(&[("chat".to_owned(), engine.address)], json!({"0": {"share": 3}}))?;
        let pods = files.start_pods(num_pods, 1).await?;
        let calls = Mutex::new(Vec::new());
        let mut callers = Vec::new();
        for (team, num_callers) in [(0, CALLS_OF_A_FLOOD), (1, CALLS_OF_A_FLOOD), (2, 1)] {
            let client = client_of(team)?;
            for &pod in pods_of_team[team].iter().cycle().take(num_callers) {
                callers.push(keep_calling(Endpoint::new(client.clone(), pods[pod].url()), team, callers.len(), &calls));
            }
        }
        let start = Instant::now() + WARM_UP;
        tokio::select! {
            outcome = try_join_all(callers) => drop(outcome?),
            () = sleep(WARM_UP + FLOOD_TIME) => {}
        }
        let mut calls = calls.into_inner();
        calls.retain(|call| call.began_at >= start);
        report_shares(layout, &calls)?;
    }
    Ok(())
}

struct FinishedCall {
    team: usize,
    sent_at: Instant,
    /// Its first token.
    began_at: Instant,
}

async fn keep_calling(gateway: Endpoint, team: usize, seed: usize, calls: &Mutex<Vec<FinishedCall>>) -> Result<()> {
    let mut random = StdRng::seed_from_u64(seed as u64);
    loop {
        let options = json!({"max_tokens": random.random_range(10..=50)});
        let sent_at = Instant::now();
        let answer = gateway.chat(&words(&mut random, 16), options).await?;
        calls.lock().push(FinishedCall { team, sent_at, began_at: sent_at + answer.time_to_first_token });
    }
}

fn report_shares(layout: &str, calls: &[FinishedCall]) -> Result<()> {
    let of_team = |team| calls.iter().filter(move |call| call.team == team);
    let [large, small, light] = [0, 1, 2].map(|team| of_team(team).count());
    let ratio = large as f64 / small as f64;
    let began_meanwhile = |call: &FinishedCall| {
        calls.iter().filter(|other| (call.sent_at..call.began_at).contains(&other.began_at)).count()
    };
    let mut ahead = Vec::from_iter(of_team(2).map(began_meanwhile));
    ahead.sort_unstable();
    ensure!(!ahead.is_empty(), "the third team was never answered");
    println!(
        "{layout}: {large} and {small} calls, a ratio of {ratio:.2}; {} calls a second in all",
        calls.len() / FLOOD_TIME.as_secs() as usize
    );
    println!(
        "  the third team's {light} calls: others that began first: median {}, most {}",
        ahead[light / 2],
        ahead[light - 1]
    );
    ensure!((ratio / 3.0 - 1.0).abs() <= 0.1, "the ratio is not within 10% of 3");
    Ok(())
}
