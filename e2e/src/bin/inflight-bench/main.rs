//! The operator's and the gateway's figures in docs/performance.md. `e2e/bench/cluster.sh` runs it in the cluster's
//! network, where Services can be called as a pod would call them.

mod arrivals;
mod fleet;
mod measure;
mod overhead;
mod reaction;
mod replay;
mod routing;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Benchmark {
    Overhead,
    Streams,
    Step,
    Wake,
    Failover,
    ScaleUp,
    Chats,
    Fleet,
    Replay,
}

#[derive(Parser)]
struct Options {
    benchmark: Benchmark,
}

#[tokio::main]
async fn main() -> Result<()> {
    inflight_serving::raise_file_limit();
    let benchmark = Options::parse().benchmark;
    println!("\n{benchmark:?}");
    match benchmark {
        Benchmark::Overhead => overhead::latency().await,
        Benchmark::Streams => overhead::memory().await,
        Benchmark::Step => reaction::step().await,
        Benchmark::Wake => reaction::wake().await,
        Benchmark::Failover => reaction::failover().await,
        Benchmark::ScaleUp => routing::scale_up().await,
        Benchmark::Chats => routing::chats().await,
        Benchmark::Fleet => fleet::follow().await,
        Benchmark::Replay => replay::compare().await,
    }
}
