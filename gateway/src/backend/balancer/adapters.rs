//! How far each adapter has come on one engine.

use std::collections::HashMap;

use inflight_protocol::AdapterReport;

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
pub struct EngineAdapters(HashMap<String, AdapterState>);

impl EngineAdapters {
    pub fn new(reports: &[AdapterReport]) -> Self {
        let state = |report: &AdapterReport| match report {
            AdapterReport { is_in_slot: true, .. } => AdapterState::InSlot,
            AdapterReport { is_served: true, .. } => AdapterState::Served,
            AdapterReport { is_loading: true, .. } => AdapterState::Loading,
            _ => AdapterState::Failed,
        };
        Self(reports.iter().map(|report| (report.name.clone(), state(report))).collect())
    }

    pub fn state(&self, name: &str) -> AdapterState {
        self.0.get(name).copied().unwrap_or(AdapterState::Unknown)
    }

    /// The call will bring it into a slot, so a burst of calls need not wait for the next report to keep together.
    pub fn record_call(&mut self, name: &str) {
        if let Some(state @ AdapterState::Served) = self.0.get_mut(name) {
            *state = AdapterState::InSlot;
        }
    }
}
