//! The operator and the gateway. In the operator, data flows one way:
//!
//! ```text
//! the API server, pods' /load -> cluster -+-> policy -> reconcile     on the leader, driven by controller
//!                                         +-> metrics_api, endpoints  on every replica
//! ```
//!
//! `run` wires these together. `gateway` is a program of its own, which shares only `load` with them, and so is
//! `simulate`, which shares only `policy`.

mod cluster;
mod controller;
mod endpoints;
pub mod gateway;
mod leadership;
pub mod load;
mod metrics_api;
pub mod policy;
mod reconcile;
pub mod run;
pub mod simulate;
mod telemetry;
