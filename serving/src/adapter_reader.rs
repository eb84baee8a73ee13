//! Keeps up with an engine's reports of its adapters, which are read only when its load says that they have changed.

use inflight_protocol::{ADAPTER_REPORTS_PATH, AdapterReports, Load};

use crate::Probe;

#[derive(Default)]
pub struct AdapterReader {
    /// The load with which they were last read.
    last: Option<Load>,
}

impl AdapterReader {
    /// `None` if there is no news. A failure is tried again with the next load.
    pub async fn read_if_changed(&mut self, probe: &mut Probe, load: &Load) -> Option<AdapterReports> {
        if self.last.is_some_and(|last| last.adapter_changes == load.adapter_changes) {
            return None;
        }
        let reports = match load.adapter_changes {
            Some(_) => probe.get(ADAPTER_REPORTS_PATH).await.ok()?,
            None => AdapterReports::default(),
        };
        self.last = Some(*load);
        Some(reports)
    }
}
