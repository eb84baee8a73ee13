//! All the models through their traces, in step with each other.

use std::time::Duration;

use inflight_policy::POLL_INTERVAL;

use super::{
    member::{Member, Workload},
    pool::{Moves, Pool},
    report::{Figures, Layout, ModelOutcome, Outcome},
};
use crate::{
    manifests::PoolSize,
    replay::{Experiment, goes_on},
    stats::{RequestStats, Usage},
};

struct Fleet<'a> {
    /// Those with pods of their own.
    owners: Vec<Member<'a>>,
    /// In the order of the pool's claims.
    borrowers: Vec<Member<'a>>,
    pool: Option<Pool>,
    devices: Usage,
}

pub fn last_arrival(workloads: &[Workload]) -> Duration {
    let lasts = workloads.iter().filter_map(|workload| workload.trace.last());
    lasts.map(|last| last.arrival).max().unwrap_or_default()
}

/// As if no resource had `spec.pool`.
pub fn separate(experiment: &Experiment, workloads: &[Workload]) -> Outcome {
    let owners = workloads.iter().map(Member::new).collect();
    let mut fleet = Fleet { owners, borrowers: Vec::new(), pool: None, devices: Usage::default() };
    fleet.run(experiment, last_arrival(workloads));
    fleet.outcome(experiment, Layout::Separate, None)
}

pub fn pooled(experiment: &Experiment, workloads: &[Workload], size: PoolSize, load_time: Duration) -> Outcome {
    let pool_replicas = match size {
        PoolSize::Fixed(replicas) => Some(replicas),
        PoolSize::Autoscaled(_) => None,
    };
    let members = workloads.iter().map(Member::new);
    let (mut borrowers, owners): (Vec<_>, _) = members.partition(|member| member.resource.pool.is_some());
    let pool = Pool::new(size, experiment.model.pod_starts.clone(), load_time, &mut borrowers);
    let mut fleet = Fleet { owners, borrowers, pool: Some(pool), devices: Usage::default() };
    fleet.run(experiment, last_arrival(workloads));
    fleet.outcome(experiment, Layout::Pool, pool_replicas)
}

impl Fleet<'_> {
    fn run(&mut self, experiment: &Experiment, end: Duration) {
        for member in &mut self.owners {
            member.deployment.add_ready_pods(member.wanted);
        }
        let mut now = Duration::ZERO;
        while goes_on(now, end, self.has_waiting_requests()) {
            let is_counted = experiment.is_counted(now);
            if is_counted {
                self.record_devices();
            }
            now += POLL_INTERVAL;
            for member in &mut self.owners {
                member.advance(now);
                member.deployment.scale(member.wanted);
            }
            for member in &mut self.borrowers {
                member.advance(now);
            }
            if let Some(pool) = &mut self.pool {
                if !is_counted {
                    pool.moves = Moves::default();
                }
                pool.reconcile(&mut self.borrowers, now);
            }
        }
    }

    fn has_waiting_requests(&self) -> bool {
        self.owners.iter().chain(&self.borrowers).any(|member| member.deployment.has_waiting_requests())
    }

    fn record_devices(&mut self) {
        let mut total = self.pool.as_ref().map_or(0, Pool::pods);
        for member in &mut self.owners {
            member.devices.record(member.deployment.pods());
            total += member.deployment.pods();
        }
        for member in &mut self.borrowers {
            member.devices.record(member.deployment.replicas() as usize);
        }
        self.devices.record(total);
    }

    fn outcome(self, experiment: &Experiment, layout: Layout, pool_replicas: Option<i32>) -> Outcome {
        let mut all = RequestStats::new(experiment.late, experiment.warm_up);
        let mut models = Vec::new();
        for member in self.owners.into_iter().chain(self.borrowers) {
            let stats = member.deployment.finish();
            all.merge(&stats);
            models.push(ModelOutcome {
                name: member.resource.name.clone(),
                figures: Figures::new(member.devices, stats),
            });
        }
        models.sort_by(|one, other| one.name.cmp(&other.name));
        let Moves { loads, hand_overs } = self.pool.map(|pool| pool.moves).unwrap_or_default();
        Outcome { layout, pool_replicas, figures: Figures::new(self.devices, all), loads, hand_overs, models }
    }
}
