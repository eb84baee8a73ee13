//! What the gateway costs, in front of a mock engine that takes no time. Other builds can be measured in the same run.

use std::{
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use reqwest::Client;

use crate::{
    measure::{Times, operator_binary},
    mock_engine::{self, EVENT, EVENT_GAP, ask, time_request},
    servers::Server,
};

const STREAMS: usize = 5000;
/// The most that a gateway may take for them: 250 MB, and 30 for the bodies and journals from which it would resume.
const MAX_MEGABYTES: f64 = 280.0;
const EVENTS_PER_STREAM: usize = 80;

#[derive(clap::Args)]
pub struct Builds {
    /// Other builds of inflight-operator, to measure beside this one
    #[arg(value_name = "NAME=BINARY", value_parser = Build::parse)]
    others: Vec<Build>,
}

impl Builds {
    /// This build comes first.
    fn all(self) -> Result<Vec<Build>> {
        let mut builds = vec![Build { name: "this build".into(), binary: operator_binary()? }];
        builds.extend(self.others);
        Ok(builds)
    }
}

#[derive(Clone)]
struct Build {
    name: String,
    binary: PathBuf,
}

impl Build {
    fn parse(text: &str) -> Result<Self> {
        let (name, binary) = text.split_once('=').context("it must be NAME=BINARY")?;
        let binary = std::fs::canonicalize(binary).with_context(|| format!("there is no file {binary}"))?;
        Ok(Self { name: name.into(), binary })
    }
}

async fn start_gateway(build: Build, engine: SocketAddr) -> Result<(String, Server)> {
    Ok((build.name, Server::gateway(&build.binary, &[engine], "").await?))
}

/// Each request goes directly and then through every gateway, so that the machine's changes of speed hit all alike.
pub async fn latency(builds: Builds, requests: usize) -> Result<()> {
    let client = Client::builder().no_proxy().build()?;
    let engine = mock_engine::start(1).await?;
    let engine_url = format!("http://{engine}");
    let mut gateways = Vec::new();
    for build in builds.all()? {
        gateways.push(start_gateway(build, engine).await?);
    }

    // After a pause every thread is asleep, and on a virtual machine each waking can take the host milliseconds.
    for (pace, pause) in [("back to back", Duration::ZERO), ("1 ms apart", Duration::from_millis(1))] {
        let mut direct = Vec::new();
        let mut routed = vec![Vec::new(); gateways.len()];
        for index in 0..requests {
            direct.push(time_request(&client, &engine_url, index, pause).await?);
            // The gateways take turns at going first.
            for position in 0..gateways.len() {
                let gateway = (index + position) % gateways.len();
                routed[gateway].push(time_request(&client, &gateways[gateway].1.url(), index, pause).await?);
            }
        }
        let routed: Vec<Times> = routed.into_iter().map(Times::new).collect();
        print_latencies(pace, &Times::new(direct), &gateways, &routed);
    }
    Ok(())
}

/// A ratio is the time that another build adds over the time that this one adds: above 1, this one is faster.
fn print_latencies(pace: &str, direct: &Times, gateways: &[(String, Server)], routed: &[Times]) {
    for (percentile, quantile) in [("p50", 0.5), ("p99", 0.99)] {
        let direct_ms = direct.milliseconds(quantile);
        let our_ms = routed[0].milliseconds(quantile);
        let our_added_ms = our_ms - direct_ms;
        println!("{pace}, {percentile}: {direct_ms:.2} ms direct, {our_ms:.2} ms routed, {our_added_ms:.2} ms added");
        for ((name, _), times) in gateways.iter().zip(routed).skip(1) {
            let routed_ms = times.milliseconds(quantile);
            let added_ms = routed_ms - direct_ms;
            let ratio = added_ms / our_added_ms;
            println!("  {name}: {routed_ms:.2} ms routed, {added_ms:.2} ms added, ratio {ratio:.2}");
        }
    }
}

/// One build after another, since memory does not depend on the machine's speed.
pub async fn memory(builds: Builds) -> Result<()> {
    let engine = mock_engine::start(EVENTS_PER_STREAM).await?;
    for build in builds.all()? {
        let client = Client::builder().no_proxy().build()?;
        let (name, gateway) = start_gateway(build, engine).await?;
        let url = gateway.url();
        let process = &gateway.process;
        let opening = stream::iter(0..STREAMS).map(|index| ask(&client, &url, "chat", index));
        let streams: Vec<_> = opening.buffer_unordered(64).try_collect().await?;
        let open = gateway.endpoint.get("/load").await?["server_load"].take();

        let start = Instant::now();
        let cpu_before = process.cpu_seconds()?;
        let texts = try_join_all(streams.into_iter().map(reqwest::Response::text)).await?;
        ensure!(texts.iter().all(|text| *text == EVENT.repeat(EVENTS_PER_STREAM)), "a stream was not whole");
        let cores = (process.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
        println!("{name}: {open} streams open at once, an event every {EVENT_GAP:?} on each, all whole");
        let megabytes = process.peak_megabytes()?;
        println!("{name}: peak memory {megabytes:.0} MB, {cores:.2} cores");
        ensure!(open == STREAMS, "some streams ended before all were open; is the machine idle?");
        ensure!(megabytes <= MAX_MEGABYTES, "{name} took more than {MAX_MEGABYTES} MB");
    }
    Ok(())
}
