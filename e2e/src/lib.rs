//! Drives the throwaway cluster from outside, for the cluster tests and the demo.
//!
//! Pods and Services are reached through the API server's proxy, which works the same on kind and the embedded cluster.

mod cluster;
mod endpoint;
mod served;

pub use cluster::{eventually, run};
pub use endpoint::{Answer, Endpoint};
pub use served::Served;
