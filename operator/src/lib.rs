//! The operator. Data flows one way:
//!
//! ```text
//! pods' /load -> load (readings) -> policy (a replica count) -> reconcile (Deployment, Service, status, events)
//! ```
//!
//! `controller` watches the cluster and wires the three together.

pub mod controller;
pub mod load;
pub mod policy;
pub mod reconcile;
