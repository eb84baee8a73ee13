//! Reads the pods' live request counts. `report` fetches one `/load`; `poller` keeps a reading for every pod.

mod poller;
mod report;

pub use poller::{Poller, Reading, Target};
pub use report::{Load, LoadError};
