//! The resources that have a part in a pool, and what each claims.

use std::{collections::BTreeMap, time::Duration};

use inflight_policy::lending::Claim;
use kube::ResourceExt;

use super::loans::Loans;
use crate::{
    cluster::{Kind, Parent, PolledPod, named_pool, pool_of},
    reconcile::{borrowers::Borrower, pass::Pass},
};

/// By then a new leader has had a pass over every resource whose spec it can read, and has read every pod.
const KNOWN_AFTER: Duration = Duration::from_secs(10);

/// By name.
pub type Members = BTreeMap<String, Member>;

pub struct Member {
    pub claim: Claim,
    /// `None` if it only keeps the engines that it has: it is leaving the pool, or its spec cannot be read.
    pub borrower: Option<Borrower>,
}

/// A new leader waits for every claim and reading, or it would take back engines that are in use.
pub fn are_still_unknown(pass: &Pass<'_>) -> bool {
    if pass.now >= KNOWN_AFTER {
        return false;
    }
    let claimed = pass.borrowers.lock().of_pool(pass.parent);
    let unplanned = pass.cluster.resources.state_filter(|resource| {
        resource.namespace().as_deref() == Some(pass.parent.namespace)
            && named_pool(resource) == Some(pass.parent.name)
            && !claimed.contains_key(&resource.name_any())
    });
    !unplanned.is_empty() || pass.pod_set.engines.iter().any(PolledPod::is_pending)
}

pub fn find(pass: &Pass<'_>, borrowers: BTreeMap<String, Borrower>, loans: &Loans) -> Members {
    let mut members = Members::new();
    for (name, borrower) in borrowers {
        members.insert(name, Member { claim: borrower.claim, borrower: Some(borrower) });
    }
    for name in loans.holders() {
        if !members.contains_key(name) && keeps_engines(pass, name) {
            let held = loans.num_held_by(name);
            let claim = Claim { minimum: held, needed: held, wanted: held, ..Claim::default() };
            members.insert(name.to_owned(), Member { claim, borrower: None });
        }
    }
    members
}

/// For a resource without a claim. One that has left the pool keeps its engines until another serves, or it wants none.
fn keeps_engines(pass: &Pass<'_>, name: &str) -> bool {
    let resource = pass.cluster.resources.get(&Kind::InferenceDeployment.parent_ref(pass.parent.namespace, name));
    let Some(resource) = resource.filter(|it| it.metadata.deletion_timestamp.is_none()) else { return false };
    let Some(parent) = Parent::of(&resource.metadata) else { return false };
    if named_pool(&resource) == Some(pass.parent.name) {
        return true;
    }
    let pod_set = pass.cluster.pod_set(parent);
    let mut others = pod_set.engines.iter().filter(|polled| pool_of(&polled.pod) != Some(pass.parent.name));
    resource.data["status"]["desiredReplicas"] != 0 && !others.any(PolledPod::takes_traffic)
}
