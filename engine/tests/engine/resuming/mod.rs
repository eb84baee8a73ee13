//! Replies that change engine, behind the real gateway. Each engine stands behind a [`Link`], which can cut or freeze.

mod cuts;
mod departures;
mod link;
mod trust;

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;

use clap::Parser;
use inflight_gateway::{Endpoints, Settings};
use tokio::net::TcpListener;

use self::link::{Cuts, Link};
use crate::support::{Client, eventually};

pub struct Gateway {
    client: Client,
    gateway: Arc<inflight_gateway::Gateway>,
    links: Vec<Link>,
    cuts: Cuts,
}

impl Gateway {
    pub async fn start(engines: &[&Client], flags: &[&str]) -> Self {
        let gateway = inflight_gateway::Gateway::new(Settings::parse_from(["gateway"].iter().chain(flags))).unwrap();
        let clients = inflight_serving::bind("127.0.0.1", 0).await.unwrap().listen(1024).unwrap();
        let peers = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = Client::new(clients.local_addr().unwrap());
        tokio::spawn(inflight_gateway::serve(Arc::clone(&gateway), clients, peers, std::future::pending()));

        let cuts = Cuts::default();
        let mut links = Vec::new();
        for engine in engines {
            links.push(Link::start(engine, &cuts).await);
        }
        let started = Self { client, gateway, links, cuts };
        started.route_to(&Vec::from_iter(0..engines.len())).await;
        started
    }

    /// Only these engines are in the endpoints from now on.
    async fn route_to(&self, engines: &[usize]) {
        let addresses: Vec<SocketAddr> = engines.iter().map(|&engine| self.links[engine].address).collect();
        self.gateway.set_endpoints(Endpoints::fixed(&addresses, &[]));
        self.load_becomes("engines", engines.len()).await;
    }

    async fn load_becomes(&self, field: &str, value: usize) {
        eventually(&format!("{value} {field}"), async || self.load().await[field] == value).await;
    }

    async fn hand_overs(&self, cause: &str) -> f64 {
        self.labelled_metric("inflight_gateway_hand_overs_total", cause).await
    }
}

impl Deref for Gateway {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
