//! Every backend of the process, and what they have in common.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use anyhow::Result;
use parking_lot::Mutex;

use super::{Backend, BackendMemory, BackendSettings, Placements};
use crate::telemetry::Telemetry;

/// Two generations take under 5 MB.
const PLACEMENTS_OF_ONE_BACKEND: usize = 100_000;
/// And these under 10 MB, however many backends there are.
const PLACEMENTS_OF_MANY_BACKENDS: usize = 400_000;

pub struct Backends {
    /// A backend lives while it is in the configuration or has a call.
    by_name: Mutex<BTreeMap<String, Weak<Backend>>>,
    pub placements: Arc<Mutex<Placements>>,
    memory: BackendMemory,
}

impl Backends {
    /// For a resource's own gateway. Its one backend has all the memory, and the gateway's own metrics.
    pub fn with_one(settings: BackendSettings, telemetry: Arc<Telemetry>) -> (Self, Arc<Backend>) {
        let backends = Self::with_placements(PLACEMENTS_OF_ONE_BACKEND);
        let backend = Backend::new("", settings, backends.placements.clone(), backends.memory.clone(), telemetry);
        let backend = Arc::new(backend);
        backends.by_name.lock().insert(String::new(), Arc::downgrade(&backend));
        (backends, backend)
    }

    pub fn for_many() -> Self {
        Self::with_placements(PLACEMENTS_OF_MANY_BACKENDS)
    }

    fn with_placements(per_generation: usize) -> Self {
        let placements = Arc::new(Mutex::new(Placements::new(per_generation)));
        Self { by_name: Mutex::default(), placements, memory: BackendMemory::default() }
    }

    /// A backend of this name that is still alive keeps its calls, and takes the new settings.
    pub fn configure(&self, name: &str, settings: BackendSettings) -> Result<Arc<Backend>> {
        let mut by_name = self.by_name.lock();
        if let Some(backend) = by_name.get(name).and_then(Weak::upgrade) {
            backend.set_settings(settings);
            return Ok(backend);
        }
        let memory = BackendMemory {
            waiting_calls: self.memory.waiting_calls.part(name),
            replies: self.memory.replies.part(name),
            journals: self.memory.journals.part(name),
        };
        let telemetry = Arc::new(Telemetry::of_backend(name)?);
        let backend = Arc::new(Backend::new(name, settings, self.placements.clone(), memory, telemetry));
        by_name.retain(|_, backend| backend.strong_count() > 0);
        by_name.insert(name.to_owned(), Arc::downgrade(&backend));
        Ok(backend)
    }

    pub fn all(&self) -> Vec<Arc<Backend>> {
        self.by_name.lock().values().filter_map(Weak::upgrade).collect()
    }
}
