//! Who holds each of a pool's engines, and which model it should have. Pure.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use inflight_crds::DEPLOYMENT_LABEL;
use inflight_policy::lending::{self, PoolEngine};
use inflight_protocol::pool::{Assignment, ModelId, Phase, PoolReport, PoolStatus};
use inflight_serving::holder_of;
use kube::ResourceExt;

use super::{members::Members, templates};
use crate::{
    cluster::{PodSet, PolledPod},
    reconcile::{
        borrowers::{Borrower, LoadFailure},
        diagnosis::{self, PodFailure},
    },
};

/// By the pod's name. A pod that is being removed has none: it keeps its label, and drains as any engine does.
#[derive(Default)]
pub struct Loans(pub BTreeMap<String, Loan>);

#[derive(Debug, Default)]
pub struct Loan {
    pub holder: Option<String>,
    /// A spare engine keeps that of its last holder.
    pub model: Option<ModelId>,
    /// Whether the replies of the model before it are sent back to their gateways.
    pub hand_over: bool,
    /// `None` while the engine is not ready, or does not report.
    pub status: Option<PoolStatus>,
    pub requests: u64,
    /// When it began to serve its holder, or became spare.
    since: Duration,
    /// Until it has been seen to serve `model`.
    load: Option<LoadAttempt>,
    restarts: i32,
}

#[derive(Debug)]
struct LoadAttempt {
    /// Not counting the drain before it.
    began_at: Duration,
    restarts_before: i32,
}

pub fn model_id(assignment: &Assignment) -> ModelId {
    ModelId { holder: holder_of(assignment.key.as_bytes()), template: assignment.template }
}

impl Loan {
    pub fn is_serving(&self) -> bool {
        self.phase() == Some(Phase::Serving)
    }

    /// `None` unless the engine has taken the order for `model`.
    fn phase(&self) -> Option<Phase> {
        Some(self.status.filter(|status| status.model == self.model)?.phase)
    }

    pub fn set_model(&mut self, model: Option<ModelId>, now: Duration) {
        if model != self.model {
            self.model = model;
            self.load = model.map(|_| LoadAttempt { began_at: now, restarts_before: self.restarts });
        }
    }

    fn observe(&mut self, polled: &PolledPod, now: Duration) {
        self.status = pool_status(polled);
        self.requests = polled.load().map_or(0, |load| load.requests.into());
        self.restarts = restarts(polled);
        match self.phase() {
            Some(Phase::Serving) if self.load.take().is_some() => self.since = now,
            Some(Phase::Draining) => self.load = Some(LoadAttempt { began_at: now, restarts_before: self.restarts }),
            Some(Phase::Loading) if self.load.is_none() => {
                self.load = Some(LoadAttempt { began_at: now, restarts_before: self.restarts });
            }
            _ => {}
        }
        // A spare engine that has restarted is not given its model again.
        if self.holder.is_none() && self.load.is_none() && self.status.is_some_and(|status| status.model.is_none()) {
            self.model = None;
        }
    }

    fn failure(
        &self,
        polled: &PolledPod,
        timeout: Duration,
        report: Option<&PoolReport>,
        now: Duration,
    ) -> Option<PodFailure> {
        if self.phase() == Some(Phase::Failed) {
            return Some(diagnosis::load_failure(&polled.pod, report?.load_error.as_ref()?));
        }
        let load = self.load.as_ref()?;
        // Without this, a model that runs out of memory would take down one engine after another.
        if self.restarts > load.restarts_before {
            return Some(diagnosis::crash_while_loading(&polled.pod));
        }
        let is_late = self.phase() == Some(Phase::Loading) && now - load.began_at >= timeout;
        is_late.then(|| diagnosis::load_timeout(&polled.pod, timeout))
    }
}

impl Loans {
    pub fn observe(&mut self, pod_set: &PodSet, now: Duration) {
        let mut before = std::mem::take(&mut self.0);
        for polled in pod_set.engines.iter().filter(|polled| !polled.is_terminating()) {
            let name = polled.pod.name_any();
            let mut loan = before.remove(&name).unwrap_or_else(|| Loan {
                holder: polled.pod.labels().get(DEPLOYMENT_LABEL).cloned(),
                model: pool_status(polled).and_then(|status| status.model),
                since: now,
                ..Loan::default()
            });
            loan.observe(polled, now);
            self.0.insert(name, loan);
        }
    }

    /// Returns each engine whose load has failed to the pool, and names the resources to tell.
    pub fn take_failures(
        &mut self,
        pod_set: &PodSet,
        borrowers: &BTreeMap<String, Borrower>,
        reports: &HashMap<String, PoolReport>,
        now: Duration,
    ) -> Vec<(String, LoadFailure)> {
        let mut failures = Vec::new();
        for polled in &pod_set.engines {
            let name = polled.pod.name_any();
            let Some(loan) = self.0.get_mut(&name) else { continue };
            let Some(model) = loan.model else { continue };
            let is_owner = |(_, borrower): &(_, &Borrower)| model_id(&borrower.current).holder == model.holder;
            let Some((owner, borrower)) = borrowers.iter().find(is_owner) else { continue };
            if let Some(cause) = loan.failure(polled, borrower.load_timeout, reports.get(&name), now) {
                failures.push((owner.clone(), LoadFailure { template: model.template, cause }));
                loan.holder = None;
                loan.set_model(None, now);
            }
        }
        failures
    }

    pub fn lend(&mut self, members: &Members, now: Duration) {
        let names = Vec::from_iter(members.keys());
        let claims = Vec::from_iter(members.values().map(|member| member.claim));
        let mut up_to_date = Vec::new();
        for (index, member) in members.values().enumerate() {
            let assignments =
                member.borrower.iter().flat_map(|borrower| borrower.trial.iter().chain([&borrower.current]));
            up_to_date.extend(assignments.map(|assignment| (model_id(assignment), index)));
        }
        let as_engine = |loan: &Loan| PoolEngine {
            holder: names.iter().position(|&name| Some(name) == loan.holder.as_ref()),
            model: up_to_date.iter().find(|(model, _)| Some(*model) == loan.model).map(|&(_, index)| index),
            requests: loan.requests,
            load_time: loan
                .status
                .and_then(|it| Duration::try_from_secs_f64(it.load_seconds?).ok())
                .filter(|_| loan.is_serving()),
            since: loan.since,
        };

        let (mut usable, lost): (Vec<_>, Vec<_>) = self.0.values_mut().partition(|loan| loan.status.is_some());
        for loan in lost {
            loan.holder = None;
        }
        let engines = Vec::from_iter(usable.iter().map(|loan| as_engine(loan)));
        for (loan, holder) in usable.iter_mut().zip(lending::lend(&claims, &engines, now)) {
            let holder = holder.map(|index| names[index].clone());
            if holder != loan.holder {
                loan.holder = holder;
                loan.since = now;
            }
        }
        templates::assign(&mut usable, members, now);
    }

    pub fn holders(&self) -> impl Iterator<Item = &str> {
        self.0.values().filter_map(|loan| loan.holder.as_deref())
    }

    pub fn num_held_by(&self, resource: &str) -> u32 {
        self.holders().filter(|&holder| holder == resource).count() as u32
    }

    /// The names of those that are ready, and that no resource holds.
    pub fn spare_pods(&self) -> Vec<String> {
        let spare = self.0.iter().filter(|(_, loan)| loan.holder.is_none() && loan.status.is_some());
        spare.map(|(name, _)| name.clone()).collect()
    }
}

fn pool_status(polled: &PolledPod) -> Option<PoolStatus> {
    polled.load()?.pool.filter(|_| polled.takes_traffic())
}

fn restarts(polled: &PolledPod) -> i32 {
    let containers = polled.pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    containers.map(|container| container.restart_count).sum()
}
