//! State that only a shared gateway has.
//!
//! ```text
//! the operator's file -> catalog: which names there are, where each leads, and who may use it
//! a request -> catalog -> team_limits: 429 or not -> split: which side of a route -> a call
//! ```

mod catalog;
mod split;
mod team_limits;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Result;
pub use catalog::{Catalog, Member, Side};
use inflight_protocol::shared_gateway::GatewayConfig;
use parking_lot::{Mutex, RwLock};
pub use split::Split;
pub use team_limits::{Stamp, TeamLimits};
use tokio::sync::watch;

use crate::{Endpoints, backend::Backends, discovery::Services};

pub struct Shared {
    pub config: watch::Receiver<GatewayConfig>,
    catalog: RwLock<Arc<Catalog>>,
    pub team_limits: TeamLimits,
    /// `None` outside a cluster. It is locked while backends are added, so that none misses a change.
    services: Mutex<Option<Services>>,
}

impl Shared {
    pub fn new(config: watch::Receiver<GatewayConfig>) -> Self {
        Self { config, catalog: RwLock::default(), team_limits: TeamLimits::default(), services: Mutex::default() }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().clone()
    }

    /// Returns the members that are new, whose ports have yet to be opened. The ports of those that have left close.
    pub fn apply(&self, config: &GatewayConfig, backends: &Backends) -> Result<Vec<Arc<Member>>> {
        let services = self.services.lock();
        let before = self.catalog();
        let mut members = BTreeMap::new();
        let mut new_members = Vec::new();
        for (name, settings) in &config.backends {
            let backend = backends.configure(name, settings.into())?;
            backend.set_engines(&match &*services {
                Some(services) => services.engines(name),
                None => Endpoints::fixed(&settings.engines, &[]).engines,
            });
            let member = match before.members.get(name) {
                Some(member) if member.port == settings.port => member.clone(),
                _ => {
                    let member = Arc::new(Member::new(backend, settings.port));
                    new_members.push(member.clone());
                    member
                }
            };
            members.insert(name.clone(), member);
        }
        for (name, member) in &before.members {
            if !members.get(name).is_some_and(|kept| Arc::ptr_eq(kept, member)) {
                member.has_left.cancel();
            }
        }
        *self.catalog.write() = Arc::new(Catalog::new(config, members));
        if let Some(services) = &*services {
            self.mark_deleted(services, backends);
        }
        Ok(new_members)
    }

    pub fn set_services(&self, latest: Services, backends: &Backends) {
        let mut services = self.services.lock();
        for backend in backends.all() {
            backend.set_engines(&latest.engines(&backend.name));
        }
        self.mark_deleted(&latest, backends);
        *services = Some(latest);
    }

    /// A resource that has only left keeps the Service of its engines, and may still start one for the calls held here.
    fn mark_deleted(&self, services: &Services, backends: &Backends) {
        let catalog = self.catalog();
        for backend in backends.all() {
            let is_deleted =
                !catalog.members.contains_key(&backend.name) && !services.has_engine_service(&backend.name);
            backend.is_deleted.store(is_deleted, Relaxed);
        }
    }
}
