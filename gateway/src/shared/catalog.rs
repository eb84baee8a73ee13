//! The names that a shared gateway serves, where each leads, and which of them a team may use. No I/O.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use inflight_protocol::shared_gateway::{BackendState, GatewayConfig, TeamConfig};
use tokio_util::sync::CancellationToken;

use crate::backend::{Backend, TeamShare};

/// A resource that has joined.
pub struct Member {
    pub backend: Arc<Backend>,
    pub port: u16,
    /// Set once the gateway listens. It differs from `port` only if that is 0.
    pub open_port: OnceLock<u16>,
    pub has_left: CancellationToken,
}

/// Where a name leads. Only a route has several.
#[derive(Clone)]
pub struct Side {
    pub backend: Arc<Backend>,
    /// What its engines are sent as `model`.
    pub model: String,
    pub weight: u32,
}

#[derive(Default)]
pub struct Catalog {
    pub version: u32,
    pub members: BTreeMap<String, Arc<Member>>,
    models: BTreeMap<String, Vec<Side>>,
    teams: BTreeMap<String, TeamConfig>,
    unlisted_team: TeamConfig,
}

impl Member {
    pub fn new(backend: Arc<Backend>, port: u16) -> Self {
        Self { backend, port, open_port: OnceLock::new(), has_left: CancellationToken::new() }
    }
}

impl Catalog {
    pub fn new(config: &GatewayConfig, members: BTreeMap<String, Arc<Member>>) -> Self {
        let mut models = BTreeMap::<String, Vec<Side>>::new();
        for (name, targets) in &config.models {
            for target in targets {
                let Some(member) = members.get(&target.backend) else { continue };
                let side = Side { backend: member.backend.clone(), model: target.model.clone(), weight: target.weight };
                models.entry(name.clone()).or_default().push(side);
            }
        }
        let teams = config.teams.clone();
        Self { version: config.version, members, models, teams, unlisted_team: TeamConfig::default() }
    }

    pub fn team(&self, team: &str) -> &TeamConfig {
        self.teams.get(team).unwrap_or(&self.unlisted_team)
    }

    pub fn team_share(&self, team: &Arc<str>) -> TeamShare {
        TeamShare { name: team.clone(), share: self.team(team).share }
    }

    /// `None` if there is no such name, or the team may not use it.
    pub fn sides(&self, team: &str, model: &str) -> Option<&[Side]> {
        self.models.get(model).filter(|_| self.is_listed_for(team, model)).map(Vec::as_slice)
    }

    /// For a request to a resource's own Service.
    pub fn may_use_on(&self, team: &str, model: &str, backend: &Backend) -> bool {
        if self.team(team).models.is_none() {
            return true;
        }
        // A name in the catalog must lead to this backend. Any other must be its served name or one of its adapters.
        let belongs_to_backend = match self.models.get(model) {
            Some(sides) => sides.iter().any(|side| side.backend.name == backend.name),
            None => backend.model_names().iter().any(|name| name == model),
        };
        belongs_to_backend && self.is_listed_for(team, model)
    }

    /// All that the team can use now, or wake.
    pub fn model_names(&self, team: &str) -> Vec<String> {
        let is_suspended = |side: &Side| side.backend.settings().state == BackendState::Suspended;
        let usable = self
            .models
            .iter()
            .filter(|(name, sides)| self.is_listed_for(team, name) && !sides.iter().all(is_suspended));
        usable.map(|(name, _)| name.clone()).collect()
    }

    fn is_listed_for(&self, team: &str, model: &str) -> bool {
        self.team(team).models.as_ref().is_none_or(|models| models.iter().any(|listed| listed == model))
    }
}
