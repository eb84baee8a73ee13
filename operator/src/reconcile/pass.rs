//! What the steps of one pass share.

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{borrowers::Borrowers, plan::Neighbors, pod_defaults::PodDefaults};
use crate::{
    cluster::{Cluster, Parent, PodSet},
    telemetry::Telemetry,
};

pub struct Pass<'a> {
    pub cluster: &'a Cluster,
    pub pod_defaults: &'a PodDefaults,
    pub telemetry: &'a Telemetry,
    pub neighbors: &'a Mutex<Neighbors>,
    pub borrowers: &'a Mutex<Borrowers>,
    pub parent: Parent<'a>,
    pub generation: Option<i64>,
    /// Read once, so that every step sees the same load.
    pub pod_set: PodSet,
    /// Since this replica began to lead.
    pub now: Duration,
    /// For what outlives a replica, and for the ages of pods.
    pub time: Timestamp,
}
