//! The clients of `make demo`. `e2e/demo.sh` applies the examples that they call.

mod burst;
mod pool;

use anyhow::Result;
use clap::Parser;

/// The parts of `make demo`
#[derive(Parser)]
enum Part {
    /// Replicas follow a burst of requests
    Burst,
    /// Two models trade a pool's engines, and a stream outlives its engine
    Pool,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Part::parse() {
        Part::Burst => burst::show().await,
        Part::Pool => pool::show().await,
    }
}
