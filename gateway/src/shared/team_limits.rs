//! A team's `maxRequests`, which holds for all pods together.
//!
//! The peers' reports are up to 0.1 s old. By those, a burst would pass the limit, and a team would be refused for calls
//! that have ended. So a pod asks its peers at each call of a team that has a limit.
//!
//! Calls that are being decided at the same moment must not all count each other, or none would be let in. Each has a
//! [`Stamp`], and counts only those with an earlier one.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use axum::{body::to_bytes, http::Request};
use futures::future::join_all;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use crate::{
    backend::{OpenCallGuard, OpenCalls},
    engine_client::EngineClient,
    peers::Peers,
};

/// A peer that takes longer is taken to have none of the team's calls.
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

/// A Lamport clock in the high half, and random bits in the low one to break ties.
pub type Stamp = u128;

#[derive(Default)]
pub struct TeamLimits {
    teams: Mutex<HashMap<Arc<str>, Arc<TeamAdmission>>>,
    /// The highest issued here or seen from a peer. New ones exceed it, so a call that a peer did not count is ordered
    /// after that peer's call.
    latest_stamp: Mutex<Stamp>,
}

struct TeamAdmission {
    admitted: Arc<OpenCalls>,
    /// It is locked while `admitted` is read or rises, so that a call is always in one of the two.
    undecided: Mutex<BTreeSet<Stamp>>,
}

/// Dropping it ends the call's time as undecided, also if the client hangs up.
struct Undecided<'a>(&'a TeamAdmission, Stamp);

impl TeamLimits {
    /// `None` if the team has `limit` calls open. Calls count without a limit too, since one may be set at any time.
    pub async fn admit(
        &self,
        team: &Arc<str>,
        limit: Option<u32>,
        peers: &Peers,
        client: &EngineClient,
    ) -> Option<OpenCallGuard> {
        let calls = self.teams.lock().entry(team.clone()).or_insert_with(TeamAdmission::new).clone();
        let Some(limit) = limit.map(|limit| limit as usize) else { return Some(calls.admitted.enter()) };
        let undecided = self.begin(&calls, limit)?;
        let stamp = undecided.1;

        let asking = peers.responsive().into_iter().map(|peer| ask_peer(client, peer, team, stamp));
        let at_peers = join_all(asking).await.into_iter().flatten().fold(0, usize::saturating_add);

        let mut stamps = calls.undecided.lock();
        stamps.remove(&stamp);
        let before = calls.count_before(&stamps, stamp).saturating_add(at_peers);
        if before < limit { Some(calls.admitted.enter()) } else { None }
    }

    /// What a peer is told.
    pub fn count_before(&self, team: &str, stamp: Stamp) -> usize {
        let mut latest = self.latest_stamp.lock();
        *latest = stamp.max(*latest);
        let Some(calls) = self.teams.lock().get(team).cloned() else { return 0 };
        calls.count_before(&calls.undecided.lock(), stamp)
    }

    /// `None` if this pod alone has reached the limit, so that a flood is refused without a word to the peers.
    fn begin<'a>(&self, calls: &'a TeamAdmission, limit: usize) -> Option<Undecided<'a>> {
        let mut latest = self.latest_stamp.lock();
        let mut stamps = calls.undecided.lock();
        if calls.admitted.count() + stamps.len() >= limit {
            return None;
        }
        *latest = ((*latest >> 64) + 1) << 64 | Stamp::from(rand::random::<u64>());
        stamps.insert(*latest);
        Some(Undecided(calls, *latest))
    }
}

impl TeamAdmission {
    fn new() -> Arc<Self> {
        Arc::new(Self { admitted: Arc::new(OpenCalls::new()), undecided: Mutex::default() })
    }

    fn count_before(&self, undecided: &BTreeSet<Stamp>, stamp: Stamp) -> usize {
        self.admitted.count() + undecided.range(..stamp).count()
    }
}

impl Drop for Undecided<'_> {
    fn drop(&mut self) {
        self.0.undecided.lock().remove(&self.1);
    }
}

async fn ask_peer(client: &EngineClient, peer: SocketAddr, team: &str, stamp: Stamp) -> Option<usize> {
    let path = format!("/team/{stamp}/{}", utf8_percent_encode(team, NON_ALPHANUMERIC));
    let asking = async {
        let response = client.send(peer, Request::get(path).body(Vec::new()).ok()?).await.ok()?;
        serde_json::from_slice(&to_bytes(response.into_body(), 32).await.ok()?).ok()
    };
    timeout(PEER_TIMEOUT, asking).await.ok()?
}
