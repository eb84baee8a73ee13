//! What the benchmarks share: a process to watch, a Service to call, made-up prompts, and a way to sum up times.

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use inflight_crds::PORT;
use inflight_e2e::{Endpoint, ResourceHandle, eventually, kubectl};
use rand::{RngExt, rngs::StdRng};
use tokio::process::{Child, Command};

/// In ascending order.
pub struct Times(Vec<Duration>);

impl Times {
    pub fn new(mut times: Vec<Duration>) -> Self {
        times.sort();
        Self(times)
    }

    pub fn milliseconds(&self, quantile: f64) -> f64 {
        let rank = (quantile * self.0.len() as f64).ceil() as usize;
        self.0[rank.max(1) - 1].as_secs_f64() * 1000.0
    }
}

impl fmt::Display for Times {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [best, median, worst] = [0.0, 0.5, 1.0].map(|quantile| self.milliseconds(quantile));
        write!(formatter, "best {best:.0} ms, median {median:.0} ms, worst {worst:.0} ms of {}", self.0.len())
    }
}

/// One that was built beside this program.
pub fn binary(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

pub fn operator_binary() -> Result<PathBuf> {
    binary("inflight-operator")
}

/// A child process, which is killed when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn start(binary: &Path, arguments: &str) -> Result<Self> {
        let mut command = Command::new(binary);
        command.args(arguments.split_whitespace()).stdout(Stdio::null()).kill_on_drop(true);
        Ok(Self(command.spawn().with_context(|| format!("cannot start {}", binary.display()))?))
    }

    pub async fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.0.wait().await?)
    }

    /// With SIGKILL.
    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.0.kill().await?)
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        self.megabytes("VmHWM:")
    }

    pub fn resident_megabytes(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    fn megabytes(&self, field: &str) -> Result<f64> {
        let status = self.read("status")?;
        let kibibytes = status
            .split_whitespace()
            .skip_while(|word| *word != field)
            .nth(1)
            .context("the kernel gives no such figure")?;
        Ok(kibibytes.parse::<f64>()? * 1024.0 / 1e6)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        // Fields 14 and 15 are the user and the system time, in hundredths of a second.
        self.read("stat")?.split(' ').skip(13).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
    }

    fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.0.id().context("the process has ended")?))?)
    }
}

/// The Service at its cluster address, once it leads to the gateway or to the engines, as asked.
/// Each request makes a new connection, which is the most that a client can do to help a plain Service balance.
pub async fn service(resource: &ResourceHandle, through_gateway: bool) -> Result<Endpoint> {
    let address = kubectl(&format!("get service {} -o jsonpath={{.spec.clusterIP}}", resource.name)).await?;
    let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build()?;
    let service = Endpoint::new(client, format!("http://{address}:{PORT}"));
    // Long enough for kube-proxy to have every endpoint.
    tokio::time::sleep(Duration::from_secs(2)).await;
    eventually(async || {
        let is_gateway = service.get("/load").await?.get("queued").is_some();
        ensure!(is_gateway == through_gateway, "the Service has not moved");
        Ok(service.clone())
    })
    .await
}

pub async fn remove(resource: &ResourceHandle) -> Result<()> {
    kubectl(&format!("delete idep {} --cascade=foreground", resource.name)).await.map(drop)
}

/// Each word is one token of the scripted model.
pub fn words(random: &mut StdRng, count: usize) -> String {
    (0..count).map(|_| format!("{} ", random.random_range(1..1000))).collect()
}

/// Uniform in the logarithm: as many fall between 10 and 100 as between 100 and 1,000.
pub fn log_uniform(random: &mut StdRng, low: f64, high: f64) -> usize {
    random.random_range(low.ln()..high.ln()).exp() as usize
}
