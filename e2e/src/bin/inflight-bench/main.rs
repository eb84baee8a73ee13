//! The operator's and the gateway's benchmarks. `e2e/bench.sh` lists and runs them: those that need the cluster in its
//! network, where Services can be called as a pod would call them.

mod arrivals;
mod fleet;
mod measure;
mod mistakes;
mod mock_engine;
mod overhead;
mod pools;
mod reaction;
mod replay;
mod resuming;
mod routing;
mod servers;
mod shared_gateway;
mod stalls;
mod swaps;

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Parser;

use crate::{overhead::Builds, resuming::KillOptions};

/// The operator's and the gateway's benchmarks. Run them through e2e/bench.sh, which says what each measures
#[derive(Parser)]
#[command(disable_help_subcommand = true)]
enum Benchmark {
    Overhead {
        #[command(flatten)]
        builds: Builds,
        /// How many requests go directly, and through each gateway
        #[arg(long, default_value = "10000")]
        requests: NonZeroUsize,
    },
    Streams(Builds),
    Models,
    Shares,
    Kills(KillOptions),
    Journals,
    ScaleDown,
    Step,
    Wake,
    Turns,
    Failover,
    Stalls,
    Mistakes {
        #[arg(long, default_value_t = 600)]
        seconds: u64,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    ScaleUp,
    Chats,
    PoolWake,
    PoolShare {
        #[arg(long, default_value_t = 300)]
        seconds: u64,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    Swaps(swaps::Options),
    Fleet {
        /// How long the pods report before the first burst
        #[arg(long, default_value_t = 15)]
        settle_seconds: u64,
    },
    Replay {
        #[arg(long, default_value_t = 2)]
        gateway_pods: u32,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    inflight_serving::raise_file_limit();
    match Benchmark::parse() {
        Benchmark::Overhead { builds, requests } => overhead::latency(builds, requests.get()).await,
        Benchmark::Streams(builds) => overhead::memory(builds).await,
        Benchmark::Models => shared_gateway::many_models().await,
        Benchmark::Shares => shared_gateway::shares().await,
        Benchmark::Kills(options) => resuming::kills(options).await,
        Benchmark::Journals => resuming::cost().await,
        Benchmark::ScaleDown => resuming::scale_down().await,
        Benchmark::Step => reaction::step().await,
        Benchmark::Wake => reaction::wake().await,
        Benchmark::Turns => reaction::turns().await,
        Benchmark::Stalls => stalls::time_each().await,
        Benchmark::Mistakes { seconds, seed } => mistakes::count_lost_requests(seconds, seed).await,
        Benchmark::Failover => reaction::failover().await,
        Benchmark::ScaleUp => routing::scale_up().await,
        Benchmark::Chats => routing::chats().await,
        Benchmark::PoolWake => pools::wake().await,
        Benchmark::PoolShare { seconds, seed } => pools::share(seconds, seed).await,
        Benchmark::Swaps(options) => swaps::memory(options).await,
        Benchmark::Fleet { settle_seconds } => fleet::follow(settle_seconds).await,
        Benchmark::Replay { gateway_pods } => replay::compare(gateway_pods).await,
    }
}
