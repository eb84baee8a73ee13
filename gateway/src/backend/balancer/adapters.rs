//! How far each adapter has come on one engine.

use std::collections::HashMap;

use inflight_protocol::{AdapterReport, Fingerprint};

/// From the worst place for a call to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AdapterState {
    Unknown,
    /// The engine answers with the cause.
    Failed,
    Loading,
    /// In the host's memory. A call may have to wait for a slot.
    Served,
    InSlot,
}

#[derive(Default)]
pub struct EngineAdapters {
    states: HashMap<String, AdapterState>,
    /// Of those that are served. Each covers its adapter's name.
    pub fingerprints: Vec<Fingerprint>,
}

impl EngineAdapters {
    pub fn new(reports: &[AdapterReport]) -> Self {
        let state = |report: &AdapterReport| match report {
            AdapterReport { is_in_slot: true, .. } => AdapterState::InSlot,
            AdapterReport { is_served: true, .. } => AdapterState::Served,
            AdapterReport { is_loading: true, .. } => AdapterState::Loading,
            _ => AdapterState::Failed,
        };
        Self {
            states: reports.iter().map(|report| (report.name.clone(), state(report))).collect(),
            fingerprints: reports.iter().filter_map(|report| report.fingerprint).collect(),
        }
    }

    pub fn state(&self, name: &str) -> AdapterState {
        self.states.get(name).copied().unwrap_or(AdapterState::Unknown)
    }

    /// The call will bring it into a slot, so a burst of calls need not wait for the next report to keep together.
    pub fn record_call(&mut self, name: &str) {
        if let Some(state @ AdapterState::Served) = self.states.get_mut(name) {
            *state = AdapterState::InSlot;
        }
    }
}
