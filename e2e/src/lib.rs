//! Drives the throwaway cluster from outside, for the cluster tests, the benchmarks and the demo.
//!
//! Pods and Services are reached through the API server's proxy, which works the same on kind and the embedded cluster.

mod cluster;
mod endpoint;
mod outside;
mod pool;
mod resource;

pub use cluster::{add_node_capacity, eventually, kill, kubectl, kubectl_shows, lease_holder, run};
pub use endpoint::{Answer, Endpoint};
pub use outside::{Call, Reply, Traffic, TrafficReport};
pub use pool::PoolHandle;
pub use resource::{ResourceHandle, manifest};
