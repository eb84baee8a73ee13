//! The scaling policy. It does no I/O and reads no clock: time is an argument, counted from any fixed moment.
//!
//! ```text
//! inputs -> observations -+- short_calls, backlog, traffic, rolling_max: how many requests to size for -+-> decision
//!                         +- window, goal, backoff: how many a replica should carry --------------------+
//! ```
//!
//! A caller gives each [`Sample`] to [`Observations::record`], and then asks [`decide`] for a replica count.
//! [`lending`] then shares a pool's engines between the resources that want them.
//! The figures in these modules were tuned with `simulate`.

mod backlog;
mod backoff;
mod decision;
mod goal;
mod histogram;
mod inputs;
pub mod lending;
mod observations;
mod rolling_max;
mod short_calls;
mod timing;
mod traffic;
mod window;

pub use backlog::ASSUMED_SERVICE_SECONDS;
pub use decision::{Decision, decide, exceeds_maximum};
pub use goal::{Goal, GoalStatus};
pub use histogram::Histogram;
pub use inputs::{ByLatency, Latency, Progress, Sample, Settings};
pub use observations::Observations;
pub use timing::{POLL_INTERVAL, PRE_STOP_WAIT};

#[cfg(test)]
mod tests;
