//! Engines and gateways as processes on this machine, for the benchmarks that need no cluster.

use std::{net::SocketAddr, path::Path};

use anyhow::{Result, bail, ensure};
use inflight_e2e::{Endpoint, eventually};
use reqwest::Client;
use tokio::net::TcpListener;

use crate::measure::{Process, binary};

pub struct Server {
    pub address: SocketAddr,
    pub endpoint: Endpoint,
    pub process: Process,
}

impl Server {
    /// Returns once it has found every engine.
    pub async fn gateway(binary: &Path, engines: &[SocketAddr], flags: &str) -> Result<Self> {
        let listed: String = engines.iter().map(|engine| format!("--engine {engine} ")).collect();
        let gateway =
            Self::start(binary, &format!("gateway --peer-port 0 {listed} {flags}"), free_address().await?).await?;
        eventually(async || {
            ensure!(gateway.endpoint.get("/load").await?["engines"] == engines.len(), "an engine is missing");
            Ok(())
        })
        .await?;
        Ok(gateway)
    }

    pub async fn scripted_engine(address: SocketAddr, flags: &str) -> Result<Self> {
        Self::start(&binary("inflight-stand-in")?, &format!("--model scripted {flags}"), address).await
    }

    /// Returns once it listens.
    pub async fn start(binary: &Path, arguments: &str, address: SocketAddr) -> Result<Self> {
        let mut process =
            Process::start(binary, &format!("{arguments} --host {} --port {}", address.ip(), address.port()))?;
        let endpoint = Endpoint::new(Client::builder().no_proxy().build()?, format!("http://{address}"));
        tokio::select! {
            load = eventually(async || endpoint.get("/load").await) => load?,
            status = process.wait() => bail!("{} ended at once: {}", binary.display(), status?),
        };
        Ok(Self { address, endpoint, process })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

pub async fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0").await?.local_addr()?)
}
