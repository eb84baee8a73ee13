//! Who holds each of a pool's engines, and which model it should have. Pure.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use inflight_crds::DEPLOYMENT_LABEL;
use inflight_policy::lending::{self, ClaimIndex, PoolEngine};
use inflight_protocol::pool::{EngineErrors, ModelId, Phase, PooledEngineStatus};
use inflight_serving::model_id;
use kube::ResourceExt;

use super::{members::Members, templates};
use crate::{
    cluster::{PodSet, PolledPod, TEMPLATE_HASH_LABEL},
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
    pub status: Option<PooledEngineStatus>,
    pub requests: u64,
    /// When it began to serve its holder, or became spare.
    since: Duration,
    /// Until it has been seen to serve `model`.
    load: Option<LoadAttempt>,
    restarts: i32,
    is_pod_ready: bool,
    /// Differs between pods while the pool is being updated.
    pub pod_template: Option<String>,
}

#[derive(Debug)]
struct LoadAttempt {
    /// Not counting the drain before it.
    began_at: Duration,
    restarts_before: i32,
}

impl Loan {
    pub fn is_serving(&self) -> bool {
        self.phase() == Some(Phase::Serving)
    }

    /// `None` unless the engine has taken the order for `model`.
    fn phase(&self) -> Option<Phase> {
        Some(self.status.filter(|status| status.model == self.model)?.phase)
    }

    pub fn is_draining(&self) -> bool {
        self.status.is_some_and(|status| status.phase == Phase::Draining)
    }

    pub fn set_model(&mut self, model: Option<ModelId>, now: Duration) {
        if model != self.model {
            self.model = model;
            self.load = if model.is_some() { Some(self.load_from(now)) } else { None };
        }
    }

    fn load_from(&self, now: Duration) -> LoadAttempt {
        LoadAttempt { began_at: now, restarts_before: self.restarts }
    }

    fn observe(&mut self, polled: &PolledPod, now: Duration) {
        self.is_pod_ready = polled.takes_traffic();
        self.status = pool_status(polled);
        self.requests = polled.load().map_or(0, |load| load.requests.into());
        self.restarts = restarts(polled);
        match self.phase() {
            Some(Phase::Serving) if self.load.is_some() => {
                self.load = None;
                self.since = now;
            }
            // A delay or a crash meanwhile is the doing of the model before.
            Some(Phase::Draining) => {
                self.load = None;
                self.since = now;
            }
            Some(Phase::Fetching | Phase::Loading) if self.load.is_none() => self.load = Some(self.load_from(now)),
            _ => {}
        }
        // A spare engine that has restarted is not given its model again.
        if self.holder.is_none() && self.load.is_none() && self.status.is_some_and(|status| status.model.is_none()) {
            self.model = None;
        }
    }

    /// Whether the policy may count on it. A spare one may take minutes to finish its last model's replies.
    fn is_usable(&self) -> bool {
        self.status.is_some() && !(self.holder.is_none() && self.is_draining())
    }

    /// `models` has each present model, with the index of its resource in `members`.
    fn as_pool_engine(&self, members: &Members, models: &[(ModelId, ClaimIndex)]) -> PoolEngine {
        let load_time = match self.phase() {
            Some(Phase::Serving) => self.status.and_then(|it| Duration::try_from_secs_f64(it.load_seconds?).ok()),
            // A download may take an hour, and goes on without the loan. So it has the shortest turn.
            Some(Phase::Fetching) => Some(Duration::ZERO),
            _ => None,
        };
        PoolEngine {
            holder: members.keys().position(|name| Some(name) == self.holder.as_ref()),
            model: models.iter().find(|(model, _)| Some(*model) == self.model).map(|&(_, index)| index),
            requests: self.requests,
            load_time,
            since: self.since,
        }
    }

    fn failure(
        &self,
        polled: &PolledPod,
        timeout: Duration,
        report: Option<&EngineErrors>,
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
        let is_late = matches!(self.phase(), Some(Phase::Fetching | Phase::Loading)) && now - load.began_at >= timeout;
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
                pod_template: polled.pod.labels().get(TEMPLATE_HASH_LABEL).cloned(),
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
        reports: &HashMap<String, EngineErrors>,
        now: Duration,
    ) -> Vec<(String, LoadFailure)> {
        let mut failures = Vec::new();
        for polled in &pod_set.engines {
            let name = polled.pod.name_any();
            let Some(loan) = self.0.get_mut(&name) else { continue };
            let Some(model) = loan.model else { continue };
            let is_owner = |(_, borrower): &(_, &Borrower)| model_id(&borrower.current).key_hash == model.key_hash;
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
        let mut models = Vec::new();
        for (index, member) in members.values().enumerate() {
            for assignment in member.borrower.iter().flat_map(Borrower::assignments) {
                models.push((model_id(assignment), index));
            }
        }
        // One that is ready and only silent keeps its holder, whose gateways may well reach it.
        for loan in self.0.values_mut().filter(|loan| !loan.is_pod_ready) {
            loan.holder = None;
        }
        let mut usable = Vec::from_iter(self.0.values_mut().filter(|loan| loan.is_usable()));
        let engines = Vec::from_iter(usable.iter().map(|loan| loan.as_pool_engine(members, &models)));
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

fn pool_status(polled: &PolledPod) -> Option<PooledEngineStatus> {
    polled.load()?.pool.filter(|_| polled.takes_traffic())
}

fn restarts(polled: &PolledPod) -> i32 {
    let containers = polled.pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    containers.map(|container| container.restart_count).sum()
}
