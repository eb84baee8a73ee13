//! The loans over several passes, against engines that do as they are told.

use std::{collections::HashMap, sync::Arc, time::Duration};

use inflight_policy::lending::Claim;
use inflight_protocol::{
    Fingerprint, Load,
    pool::{Assignment, EngineErrors, Phase, PooledEngineStatus},
};
use inflight_serving::{LoadError, model_id};
use serde_json::json;

use super::{
    loans::Loans,
    members::{Member, Members},
};
use crate::{
    cluster::{PodSet, PolledPod},
    load::Reading,
    reconcile::borrowers::{Borrower, LoadFailure},
};

const OLD: u64 = 1;
const NEW: u64 = 2;

fn assignment(resource: &str, template: u64) -> Assignment {
    let template = Fingerprint(template);
    Assignment {
        key: resource.into(),
        template,
        args: Vec::new(),
        adapters: Default::default(),
        drain_timeout_seconds: 0,
    }
}

fn borrower(resource: &str, replicas: u32) -> Borrower {
    Borrower {
        pool: "gpus".into(),
        claim: Claim { needed: replicas, wanted: replicas, may_load: true, ..Claim::default() },
        replicas: replicas as usize,
        current: assignment(resource, OLD),
        is_proved: true,
        trial: None,
        may_leave_gap: true,
        load_timeout: Duration::from_secs(60),
    }
}

fn with_trial(mut borrower: Borrower) -> Borrower {
    borrower.trial = Some(Assignment { template: Fingerprint(NEW), ..borrower.current.clone() });
    borrower.claim.wanted += 1;
    borrower
}

#[derive(Default)]
struct Engine {
    label: Option<String>,
    status: PooledEngineStatus,
    restarts: i32,
    requests: u32,
    is_silent: bool,
}

#[derive(Default)]
struct Pool {
    engines: Vec<Engine>,
    loans: Loans,
    reports: HashMap<String, EngineErrors>,
    now: Duration,
}

impl Pool {
    fn serving(num_engines: usize, borrowers: &[Borrower]) -> Self {
        let mut pool = Self { engines: (0..num_engines).map(|_| Engine::default()).collect(), ..Self::default() };
        pool.pass(borrowers);
        pool.finish_loads();
        pool.pass(borrowers);
        pool
    }

    fn pod_set(&self) -> PodSet {
        let polled = |(index, engine): (usize, &Engine)| {
            let labels = HashMap::<_, _>::from_iter(engine.label.iter().map(|name| ("inflight.dev/deployment", name)));
            let pod = json!({
                "metadata": {"name": index.to_string(), "labels": labels},
                "status": {
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "containerStatuses": [{"restartCount": engine.restarts}],
                },
            });
            let load = Load { pool: Some(engine.status), requests: engine.requests, ..Load::default() };
            let reading = if engine.is_silent { Reading::Stale(LoadError::Timeout) } else { Reading::Fresh(load) };
            PolledPod { pod: Arc::new(serde_json::from_value(pod).unwrap()), reading }
        };
        PodSet { engines: self.engines.iter().enumerate().map(polled).collect(), gateways: Vec::new() }
    }

    fn pass(&mut self, borrowers: &[Borrower]) -> Vec<(String, LoadFailure)> {
        let pod_set = self.pod_set();
        let by_name = borrowers.iter().map(|borrower| (borrower.current.key.clone(), borrower.clone())).collect();
        self.loans.observe(&pod_set, self.now);
        let failures = self.loans.take_failures(&pod_set, &by_name, &self.reports, self.now);
        let mut members = Members::new();
        for (name, mut borrower) in by_name {
            borrower.claim.may_load &= failures.is_empty();
            members.insert(name, Member { claim: borrower.claim, borrower: Some(borrower) });
        }
        self.loans.lend(&members, self.now);
        for (engine, loan) in self.engines.iter_mut().zip(self.loans.0.values()) {
            engine.label.clone_from(&loan.holder);
            if engine.status.model != loan.model {
                let phase = if loan.model.is_some() { Phase::Loading } else { Phase::Empty };
                engine.status = PooledEngineStatus { phase, model: loan.model, ..PooledEngineStatus::default() };
            }
        }
        failures
    }

    fn finish_loads(&mut self) {
        for engine in self.engines.iter_mut().filter(|engine| engine.status.phase == Phase::Loading) {
            engine.status.phase = Phase::Serving;
            engine.status.load_seconds = Some(1.0);
        }
    }

    /// Each engine as `holder:template`, with a `+` while it loads.
    fn describe(&self) -> String {
        let describe = |engine: &Engine| {
            let template = engine.status.model.map_or(0, |model| model.template.0);
            let loading = if engine.status.phase == Phase::Loading { "+" } else { "" };
            format!("{}:{template}{loading}", engine.label.as_deref().unwrap_or("-"))
        };
        Vec::from_iter(self.engines.iter().map(describe)).join(" ")
    }

    fn hands_over(&self) -> bool {
        self.loans.0["0"].hand_over
    }
}

#[test]
fn an_engine_keeps_its_model_while_spare_and_drops_it_when_its_resource_is_gone() {
    let mut pool = Pool::serving(2, &[borrower("chat", 1)]);
    pool.pass(&[borrower("chat", 0)]);
    assert_eq!(pool.describe(), "-:1 -:0");
    pool.pass(&[borrower("chat", 1)]);
    assert_eq!(pool.describe(), "chat:1 -:0");
    pool.pass(&[]);
    assert_eq!(pool.describe(), "-:0 -:0");
}

#[test]
fn a_new_leader_reads_the_loans_back_and_completes_one_that_was_cut_short() {
    let borrowers = [borrower("chat", 1), borrower("code", 1)];
    let mut pool = Pool::serving(3, &borrowers);
    // Not as a fresh start would lend them.
    pool.engines.reverse();
    pool.loans = Loans::default();
    pool.pass(&borrowers);
    assert_eq!(pool.describe(), "-:0 code:1 chat:1");

    // The label was written, and the order was not sent.
    pool.engines[2].label = Some("code".into());
    pool.loans = Loans::default();
    pool.pass(&[borrower("chat", 0), borrower("code", 2)]);
    assert_eq!(pool.engines[2].status.model, Some(model_id(&assignment("code", OLD))));
}

#[test]
fn a_trial_takes_a_spare_engine_or_else_one_of_several_and_the_only_one_just_with_allow_gap() {
    for (num_engines, replicas, may_leave_gap, expected) in [
        (2, 1, false, "chat:1 chat:2+"),
        (2, 2, false, "chat:2+ chat:1"),
        (1, 1, true, "chat:2+"),
        (1, 1, false, "chat:1"),
        (1, 0, false, "chat:2+"),
    ] {
        let mut pool = Pool::serving(num_engines, &[borrower("chat", replicas)]);
        let updating = [Borrower { may_leave_gap, ..with_trial(borrower("chat", replicas)) }];
        pool.pass(&updating);
        pool.pass(&updating);
        assert_eq!(pool.describe(), expected);
    }
}

#[test]
fn a_rollout_in_a_full_pool_loads_one_engine_at_a_time_and_lets_replies_finish() {
    let mut pool = Pool::serving(2, &[borrower("chat", 2)]);
    let updated = [Borrower { current: assignment("chat", NEW), ..borrower("chat", 2) }];
    for expected in ["chat:2+ chat:1", "chat:2 chat:2+", "chat:2 chat:2"] {
        pool.pass(&updated);
        pool.pass(&updated);
        assert_eq!((&*pool.describe(), pool.hands_over()), (expected, false));
        pool.finish_loads();
    }
}

#[test]
fn replies_are_handed_over_only_if_their_model_will_come_back() {
    let mut urgent = borrower("code", 1);
    urgent.claim.priority = 1;
    let updated = Borrower { current: assignment("chat", NEW), ..borrower("chat", 1) };
    for (loser, hands_over) in [(borrower("chat", 1), true), (borrower("chat", 0), false), (updated, false)] {
        let mut pool = Pool::serving(1, &[borrower("chat", 1)]);
        pool.pass(&[loser, urgent.clone()]);
        assert_eq!((&*pool.describe(), pool.hands_over()), ("code:1+", hands_over));
    }
}

#[test]
fn a_load_that_fails_crashes_or_takes_too_long_returns_its_engine() {
    let fail: fn(&mut Pool) = |pool| {
        pool.engines[0].status.phase = Phase::Failed;
        pool.reports
            .insert("0".into(), EngineErrors { load_error: Some("no such model".into()), ..Default::default() });
    };
    let crash: fn(&mut Pool) = |pool| pool.engines[0] = Engine { restarts: 1, ..Engine::default() };
    let wait: fn(&mut Pool) = |pool| pool.now += Duration::from_secs(60);
    for (trouble, words) in [(fail, "no such model"), (crash, "stopped while it loaded"), (wait, "it had 60 s")] {
        let mut pool = Pool::serving(1, &[]);
        let borrowers = [borrower("chat", 1)];
        assert_eq!([pool.pass(&borrowers), pool.pass(&borrowers)], [[], []]);
        trouble(&mut pool);
        let failures = pool.pass(&borrowers);
        assert!(failures[0].1.cause.message.contains(words), "{failures:?}");
        assert_eq!(pool.describe(), "-:0");
    }
}

#[test]
fn an_engine_that_restarts_after_it_has_served_loads_its_model_again() {
    let borrowers = [borrower("chat", 1)];
    let mut pool = Pool::serving(1, &borrowers);
    pool.engines[0] = Engine { restarts: 1, ..Engine::default() };
    assert_eq!([pool.pass(&borrowers), pool.pass(&borrowers)], [[], []]);
    assert_eq!(pool.describe(), "chat:1+");
}

#[test]
fn an_engine_that_the_operator_cannot_read_stays_with_its_holder_who_gets_another_too() {
    let borrowers = [borrower("chat", 1)];
    let mut pool = Pool::serving(2, &borrowers);
    pool.engines[0].is_silent = true;
    pool.pass(&borrowers);
    assert_eq!(pool.describe(), "chat:1 chat:1+");
}

#[test]
fn a_spare_engine_that_still_drains_is_passed_over() {
    let mut pool = Pool::serving(2, &[borrower("chat", 2)]);
    pool.pass(&[borrower("chat", 0)]);
    pool.engines[0].status = PooledEngineStatus { phase: Phase::Draining, ..PooledEngineStatus::default() };
    pool.pass(&[borrower("chat", 0), borrower("code", 1)]);
    assert_eq!(pool.describe(), "-:0 code:1+");
}

#[test]
fn replies_are_not_handed_over_while_their_resources_other_engine_has_another_template() {
    let mut pool = Pool::serving(2, &[borrower("chat", 2)]);
    let updated = Borrower { current: assignment("chat", NEW), ..borrower("chat", 2) };
    pool.pass(std::slice::from_ref(&updated));
    pool.finish_loads();
    pool.now += Duration::from_secs(1);
    let mut urgent = borrower("code", 1);
    urgent.claim.priority = 1;
    // The engine with the older template has a request, so the other is taken.
    pool.engines[1].requests = 1;
    pool.pass(&[updated, urgent]);
    assert_eq!((pool.engines[0].label.as_deref(), pool.hands_over()), (Some("code"), false));
}

#[test]
fn a_download_that_does_not_end_keeps_no_engine_from_waiting_requests() {
    let mut pool = Pool::serving(1, &[]);
    let mut waiting = borrower("code", 1);
    pool.pass(&[borrower("chat", 1)]);
    pool.engines[0].status.phase = Phase::Fetching;
    waiting.claim.unserved_since = Some(pool.now);
    pool.now += Duration::from_secs(5);
    pool.pass(&[borrower("chat", 1), waiting]);
    assert_eq!(pool.describe(), "code:1+");
}
