//! Reads pods' live request counts. `probe` fetches one `/load`; `poller` keeps a reading for every pod.

mod latency;
mod poller;
mod probe;
mod report;

pub use latency::Latencies;
pub use poller::{Poller, Reading, Target};
pub use probe::{LoadError, Probe};
pub use report::Load;

/// A reading outlives this much failure, so one lost packet raises no alarm.
pub const STALE_AFTER: std::time::Duration = std::time::Duration::from_secs(3);
