//! The model of an EnginePool: it carries out what the operator's lending rule decides.
//!
//! An engine that has a model is a pod in that model's deployment, and stays one until it loads another.

use std::{cmp::Reverse, collections::VecDeque, time::Duration};

use inflight_policy::{
    PRE_STOP_WAIT,
    lending::{ClaimIndex, PoolEngine, PoolSizer, lend},
};

use super::member::Member;
use crate::{deployment::PodIndex, manifests::PoolSize, pod_starts::PodStarts};

#[derive(Clone, Copy)]
enum State {
    /// Its pod may still be starting.
    Empty,
    Lent(Loaded),
    /// Given back. It keeps the model, and finishes the requests that it has.
    Spare(Loaded),
}

#[derive(Clone, Copy)]
struct Loaded {
    model: ClaimIndex,
    pod: PodIndex,
    loaded_at: Duration,
}

struct Engine {
    ready_at: Duration,
    state: State,
    /// When it was last lent or given back.
    changed_at: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct Moves {
    pub loads: usize,
    /// Requests that changed engine.
    pub hand_overs: usize,
}

pub struct Pool {
    size: PoolSize,
    sizer: PoolSizer,
    pod_starts: PodStarts,
    load_time: Duration,
    engines: Vec<Engine>,
    /// When each removed pod gives up its device, the earliest first.
    terminating: VecDeque<Duration>,
    pub moves: Moves,
}

impl Pool {
    /// Its pods are ready, and have loaded what the members first want.
    pub fn new(size: PoolSize, pod_starts: PodStarts, load_time: Duration, members: &mut [Member]) -> Self {
        let replicas = match &size {
            PoolSize::Fixed(replicas) => *replicas,
            PoolSize::Autoscaled(spec) => {
                let wanted: i32 = members.iter().map(|member| member.wanted).sum();
                (wanted + spec.spare).clamp(spec.min_replicas, spec.max_replicas)
            }
        };
        let mut pool = Self {
            size,
            sizer: PoolSizer::default(),
            pod_starts,
            load_time,
            engines: (0..replicas).map(|_| Engine::new(Duration::ZERO)).collect(),
            terminating: VecDeque::new(),
            moves: Moves::default(),
        };
        pool.reconcile(members, Duration::ZERO);
        pool.moves = Moves::default();
        pool
    }

    /// Starting and removed ones included, since each holds its device.
    pub fn pods(&self) -> usize {
        self.engines.len() + self.terminating.len()
    }

    pub fn reconcile(&mut self, members: &mut [Member], now: Duration) {
        let claims = Vec::from_iter(members.iter_mut().map(|member| member.claim(now)));
        if let PoolSize::Autoscaled(spec) = &self.size
            && let Some(decision) = self.sizer.decide(spec, self.engines.len() as i32, &claims, now)
        {
            self.scale(decision.replicas as usize, members, now);
        }
        self.terminating.retain(|&gone_at| now < gone_at);

        let ready = Vec::from_iter((0..self.engines.len()).filter(|&index| self.engines[index].ready_at <= now));
        let views = Vec::from_iter(ready.iter().map(|&index| self.engines[index].view(members, self.load_time, now)));
        for (position, holder) in lend(&claims, &views, now).into_iter().enumerate() {
            if holder != views[position].holder {
                self.set_holder(ready[position], holder, members, now);
            }
        }
    }

    fn set_holder(&mut self, index: usize, holder: Option<ClaimIndex>, members: &mut [Member], now: Duration) {
        let state = match (self.engines[index].state, holder) {
            (State::Lent(loaded), None) => {
                members[loaded.model].deployment.drain(loaded.pod);
                State::Spare(loaded)
            }
            (State::Spare(loaded), Some(holder)) if holder == loaded.model => {
                members[holder].deployment.restore(loaded.pod);
                State::Lent(loaded)
            }
            (state, Some(model)) => {
                self.unload(state, members);
                self.moves.loads += 1;
                // The run begins with the first models loaded.
                let loaded_at = if now.is_zero() { now } else { now + self.load_time };
                let pod = members[model].deployment.add_pod(self.load_time, loaded_at);
                State::Lent(Loaded { model, pod, loaded_at })
            }
            (state, None) => state,
        };
        self.engines[index].state = state;
        self.engines[index].changed_at = now;
    }

    fn unload(&mut self, state: State, members: &mut [Member]) {
        if let State::Lent(loaded) | State::Spare(loaded) = state {
            self.moves.hand_overs += members[loaded.model].deployment.hand_over(loaded.pod);
        }
    }

    /// Pods that are starting go first, then those that are not lent, and then the least busy.
    fn scale(&mut self, replicas: usize, members: &mut [Member], now: Duration) {
        while self.engines.len() < replicas {
            self.engines.push(Engine::new(now + self.pod_starts.take()));
        }
        self.engines.sort_by_key(|engine| {
            let view = engine.view(members, self.load_time, now);
            (engine.ready_at.max(now), Reverse((view.holder.is_some(), view.requests, view.model.is_some())))
        });
        for engine in self.engines.split_off(replicas) {
            self.unload(engine.state, members);
            self.terminating.push_back(now + PRE_STOP_WAIT);
        }
    }
}

impl Engine {
    fn new(ready_at: Duration) -> Self {
        Self { ready_at, state: State::Empty, changed_at: ready_at }
    }

    /// As the lending rule sees it.
    fn view(&self, members: &[Member], load_time: Duration, now: Duration) -> PoolEngine {
        let (loaded, holder) = match self.state {
            State::Empty => return PoolEngine { since: self.changed_at, ..PoolEngine::default() },
            State::Lent(loaded) => (loaded, Some(loaded.model)),
            State::Spare(loaded) => (loaded, None),
        };
        PoolEngine {
            holder,
            model: Some(loaded.model),
            requests: members[loaded.model].deployment.requests_on(loaded.pod) as u64,
            load_time: (loaded.loaded_at <= now).then_some(load_time),
            since: self.changed_at.max(loaded.loaded_at),
        }
    }
}
