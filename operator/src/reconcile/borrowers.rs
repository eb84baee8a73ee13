//! What resources and their pools tell each other. A resource's pass writes its [`Borrower`], and its pool's the [`Grant`].
//!
//! It is kept in memory only. A new leader has it again after one pass over each resource.

use std::{collections::BTreeMap, time::Duration};

use inflight_policy::lending::Claim;
use inflight_protocol::{Fingerprint, pool::Assignment};

use super::diagnosis::PodFailure;
use crate::cluster::Parent;

#[derive(Clone, Debug, PartialEq)]
pub struct Borrower {
    pub pool: String,
    /// During an update it wants one engine more than `replicas`.
    pub claim: Claim,
    pub replicas: usize,
    /// Of the last spec that served.
    pub current: Assignment,
    /// Whether `current` has served, and has not failed since.
    pub is_proved: bool,
    /// Of a change that no engine has proved yet.
    pub trial: Option<Assignment>,
    /// Whether its only engine may stop serving, to load another template.
    pub may_leave_gap: bool,
    pub load_timeout: Duration,
}

impl Borrower {
    pub fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.trial.iter().chain([&self.current])
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    /// `None` until the pool has seen the claim.
    pub num_held: Option<i32>,
    /// It has fewer engines than it wants, for lack of any that it may take.
    pub is_short: bool,
    /// Some of the pool's pods are still to come.
    pub is_pool_growing: bool,
    /// The resource gets no engine until its own pass has taken this, and planned when to try again.
    pub failure: Option<LoadFailure>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoadFailure {
    pub template: Fingerprint,
    pub cause: PodFailure,
}

/// By namespace and name.
#[derive(Default)]
pub struct Borrowers(BTreeMap<(String, String), (Borrower, Grant)>);

impl Borrowers {
    /// Whether that is news to the pool.
    pub fn publish(&mut self, resource: Parent<'_>, borrower: Borrower) -> bool {
        let key = key(resource.namespace, resource.name);
        let is_same_claimant =
            |earlier: &Borrower| earlier.pool == borrower.pool && earlier.current.key == resource.uid;
        let earlier = self.0.remove(&key).filter(|(earlier, _)| is_same_claimant(earlier));
        let is_news = earlier.as_ref().is_none_or(|(earlier, _)| *earlier != borrower);
        self.0.insert(key, (borrower, earlier.map(|(_, grant)| grant).unwrap_or_default()));
        is_news
    }

    pub fn withdraw(&mut self, namespace: &str, name: &str) {
        self.0.remove(&key(namespace, name));
    }

    /// A failure is given once.
    pub fn take_grant(&mut self, resource: Parent<'_>) -> Grant {
        let Some(grant) = self.grant_mut(resource.namespace, resource.name) else { return Grant::default() };
        Grant { failure: grant.failure.take(), ..grant.clone() }
    }

    pub fn grant_mut(&mut self, namespace: &str, name: &str) -> Option<&mut Grant> {
        Some(&mut self.0.get_mut(&key(namespace, name))?.1)
    }

    /// By name. One whose failure has not been taken yet may load nothing.
    pub fn of_pool(&self, pool: Parent<'_>) -> BTreeMap<String, Borrower> {
        let mut found = BTreeMap::new();
        for ((namespace, name), (borrower, grant)) in &self.0 {
            if namespace == pool.namespace && borrower.pool == pool.name {
                let mut borrower = borrower.clone();
                borrower.claim.may_load &= grant.failure.is_none();
                found.insert(name.clone(), borrower);
            }
        }
        found
    }
}

fn key(namespace: &str, name: &str) -> (String, String) {
    (namespace.to_owned(), name.to_owned())
}
