//! The memory of a pool's engine over many swaps between two real models. This program is its operator.

use std::{net::TcpListener, time::Duration};

use anyhow::{Result, ensure};
use inflight_protocol::{
    Fingerprint,
    pool::{Assignment, ORDER_PATH, Order, PoolConfig},
    resuming::KEY_HEADER,
};
use serde_json::{Value, json};

use crate::measure::{Process, Times, binary};

const KEY: &str = "benchmark";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 200)]
    swaps: usize,
    /// The two models
    #[arg(long, num_args = 2, default_values = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"])]
    models: Vec<String>,
    /// The tokens that each model writes before it is replaced
    #[arg(long, default_value_t = 16)]
    tokens: usize,
    /// The pool's flags
    #[arg(long, default_value = "--device cpu", allow_hyphen_values = true)]
    flags: String,
}

pub async fn memory(options: Options) -> Result<()> {
    ensure!(
        options.swaps >= 2 && options.swaps.is_multiple_of(2),
        "--swaps must be even, to end on the model that it began with"
    );
    let file = tempfile::NamedTempFile::new()?;
    let config =
        PoolConfig { operator_key_hash: blake3::hash(KEY.as_bytes()).to_hex().to_string(), ..PoolConfig::default() };
    std::fs::write(&file, json!(config).to_string())?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let flags =
        format!("--pool-file {} --host 127.0.0.1 --port {} {}", file.path().display(), address.port(), options.flags);
    let process = Process::start(&binary("inflight-engine")?, &format!("serve {flags}"))?;
    let engine = Engine { client: reqwest::Client::builder().no_proxy().build()?, url: format!("http://{address}") };
    inflight_e2e::eventually(async || engine.status().await).await?;

    let mut load_times = Vec::new();
    let mut megabytes = Vec::new();
    // The first two load each model once, and so are the start.
    for model in options.models.iter().cycle().take(2 + options.swaps) {
        load_times.push(engine.serve(model).await?);
        engine.complete(options.tokens).await?;
        megabytes.push(process.resident_megabytes()?);
    }
    for (index, model) in options.models.iter().enumerate() {
        let [first, last] = [megabytes[index], megabytes[options.swaps + index]];
        let times = Times::new(load_times.iter().skip(index).step_by(2).copied().collect());
        println!(
            "{model}: {first:.1} MB at first, and {last:.1} MB after {} swaps: {:.3} times",
            options.swaps,
            last / first
        );
        println!("  its load: {times}");
    }
    Ok(())
}

struct Engine {
    client: reqwest::Client,
    url: String,
}

impl Engine {
    async fn status(&self) -> Result<Value> {
        Ok(self.client.get(format!("{}/load", self.url)).send().await?.json::<Value>().await?["pool"].take())
    }

    /// Returns how long the load took.
    async fn serve(&self, model: &str) -> Result<Duration> {
        let assignment = Assignment {
            key: KEY.into(),
            template: Fingerprint(rand::random()),
            args: vec![format!("--model={model}")],
            adapters: Default::default(),
            drain_timeout_seconds: 60,
        };
        let order = Order { assignment: Some(assignment), hand_over: false };
        let url = format!("{}{ORDER_PATH}", self.url);
        self.client.put(url).bearer_auth(KEY).json(&order).send().await?.error_for_status()?;
        loop {
            let status = self.status().await?;
            ensure!(status["phase"] != "failed", "{model} did not load");
            if let Some(seconds) = status["load_seconds"].as_f64() {
                return Ok(Duration::from_secs_f64(seconds));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn complete(&self, tokens: usize) -> Result<()> {
        let body = json!({"prompt": [5], "max_tokens": tokens, "ignore_eos": true});
        let request = self.client.post(format!("{}/v1/completions", self.url)).header(KEY_HEADER, KEY).json(&body);
        request.send().await?.error_for_status()?.bytes().await?;
        Ok(())
    }
}
