//! The model of a resource: pods that take time to start, behind a gateway that holds what they have no slot for.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::Duration,
};

use inflight_policy::{PRE_STOP_WAIT, Progress, Sample};

use crate::{
    engine::{Engine, EngineModel, Sequence},
    pod_starts::{PodStarts, median},
    stats::RequestStats,
    trace::Request,
};

#[derive(Clone, Debug)]
pub struct DeploymentModel {
    pub engine: EngineModel,
    pub pod_starts: PodStarts,
}

/// A pod of the resource's own, or an engine that a pool has loaded with its model.
pub type PodIndex = usize;

struct Pod {
    engine: Engine,
    start_time: Duration,
    ready_at: Duration,
    removed_at: Option<Duration>,
}

/// At the same instant, a pod becomes ready before any step ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A pod may have room for what is held.
    Dispatch,
    StepEnd {
        pod: PodIndex,
    },
}

/// What the gateway holds.
struct Held {
    sequence: Sequence,
    since: Duration,
}

pub struct Deployment {
    model: DeploymentModel,
    now: Duration,
    /// Every pod that there has been. The two lists hold indices into it.
    pods: Vec<Pod>,
    /// Starting or ready.
    wanted: Vec<PodIndex>,
    terminating: Vec<PodIndex>,
    /// The earliest first.
    events: BinaryHeap<Reverse<(Duration, Event)>>,
    queue: VecDeque<Held>,
    /// In the queue, or on a wanted pod.
    requests: u64,
    progress: Progress,
    records_latency: bool,
    stats: RequestStats,
}

impl Deployment {
    pub fn new(model: DeploymentModel, stats: RequestStats, records_latency: bool) -> Self {
        Self {
            model,
            now: Duration::ZERO,
            pods: Vec::new(),
            wanted: Vec::new(),
            terminating: Vec::new(),
            events: BinaryHeap::new(),
            queue: VecDeque::new(),
            requests: 0,
            progress: Progress::default(),
            records_latency,
            stats,
        }
    }

    /// For the start of a run.
    pub fn add_ready_pods(&mut self, count: i32) {
        for _ in 0..count {
            self.add_pod(self.model.pod_starts.median(), self.now);
        }
    }

    pub fn replicas(&self) -> i32 {
        self.wanted.len() as i32
    }

    /// Starting and draining ones included, since each holds its device.
    pub fn pods(&self) -> usize {
        self.wanted.len() + self.terminating.len()
    }

    pub fn requests_on(&self, pod: PodIndex) -> usize {
        self.pods[pod].engine.requests()
    }

    pub fn has_waiting_requests(&self) -> bool {
        !self.queue.is_empty() || self.stats.awaits_first_token()
    }

    /// Runs until `end`, and takes from `arrivals` those that have come by then.
    pub fn serve(&mut self, arrivals: &mut &[Request], end: Duration) {
        while let [request, later @ ..] = *arrivals
            && request.arrival <= end
        {
            *arrivals = later;
            self.run_until(request.arrival);
            self.stats.record_arrival(request.arrival);
            self.queue.push_back(Held { sequence: Sequence::from(*request), since: self.now });
            self.requests += 1;
            self.dispatch();
        }
        self.run_until(end);
    }

    /// Whatever is still held is late.
    pub fn finish(mut self) -> RequestStats {
        for Held { sequence, .. } in &self.queue {
            self.stats.record_wait(sequence.arrival, sequence.waited, Duration::MAX);
        }
        self.stats
    }

    fn run_until(&mut self, end: Duration) {
        while let Some(&Reverse((at, event))) = self.events.peek()
            && at <= end
        {
            self.events.pop();
            self.pass_time(at);
            match event {
                Event::Dispatch => self.dispatch(),
                Event::StepEnd { pod } => {
                    self.end_step(pod);
                    // The engine does not wait for the gateway to refill a slot, so that request misses a step.
                    self.begin_step(pod);
                    self.dispatch();
                }
            }
        }
        self.pass_time(end);
        let stays = |pod: &Pod| pod.engine.requests() > 0 || pod.removed_at.is_some_and(|at| end < at + PRE_STOP_WAIT);
        self.terminating.retain(|&index| stays(&self.pods[index]));
    }

    /// What the operator would read now, and what has happened since it last did.
    pub fn poll(&mut self) -> (Sample, Progress) {
        let wanted = self.wanted.iter().map(|&index| &self.pods[index]);
        let start_times = Vec::from_iter(wanted.filter(|pod| pod.ready_at <= self.now).map(|pod| pod.start_time));
        let ready = start_times.len();
        let progress = std::mem::take(&mut self.progress);
        let sample = Sample {
            requests: self.requests,
            waiting: self.queue.len() as u64,
            active: progress.request_seconds > 0.0,
            reporting_pods: ready as u32,
            starting_pods: (self.wanted.len() - ready) as u32,
            pod_start: median(start_times),
            ..Sample::default()
        };
        (sample, progress)
    }

    /// Pods that are starting go first, the newest first, and then the least busy.
    pub fn scale(&mut self, replicas: i32) {
        while self.replicas() < replicas {
            let start_time = self.model.pod_starts.take();
            self.add_pod(start_time, self.now + start_time);
        }
        if self.replicas() > replicas {
            let keep_priority = |pod: &Pod| (pod.ready_at <= self.now, pod.engine.requests(), Reverse(pod.ready_at));
            self.wanted.sort_by_key(|&index| Reverse(keep_priority(&self.pods[index])));
            for index in self.wanted.split_off(replicas as usize) {
                self.drain(index);
            }
        }
    }

    pub fn add_pod(&mut self, start_time: Duration, ready_at: Duration) -> PodIndex {
        let index = self.pods.len();
        self.pods.push(Pod { engine: Engine::default(), start_time, ready_at, removed_at: None });
        self.wanted.push(index);
        self.events.push(Reverse((ready_at, Event::Dispatch)));
        index
    }

    /// It gets no more requests, and finishes those that it has.
    pub fn drain(&mut self, index: PodIndex) {
        let pod = &mut self.pods[index];
        if pod.removed_at.is_some() {
            return;
        }
        pod.removed_at = Some(self.now);
        self.requests -= pod.engine.requests() as u64;
        self.wanted.retain(|&other| other != index);
        self.terminating.push(index);
    }

    /// Undoes [`Self::drain`].
    pub fn restore(&mut self, index: PodIndex) {
        let pod = &mut self.pods[index];
        pod.removed_at = None;
        self.requests += pod.engine.requests() as u64;
        self.terminating.retain(|&other| other != index);
        self.wanted.push(index);
        // As an event, so that the pods that come and go at this instant have all done so first.
        self.events.push(Reverse((self.now, Event::Dispatch)));
    }

    /// It leaves for good, and its requests go to the front of the queue. Returns how many those are.
    pub fn hand_over(&mut self, index: PodIndex) -> usize {
        self.drain(index);
        let sequences = self.pods[index].engine.hand_over();
        let count = sequences.len();
        for sequence in sequences.into_iter().rev() {
            self.queue.push_front(Held { sequence, since: self.now });
        }
        self.requests += count as u64;
        self.events.push(Reverse((self.now, Event::Dispatch)));
        count
    }

    fn pass_time(&mut self, until: Duration) {
        self.progress.request_seconds += self.requests as f64 * (until - self.now).as_secs_f64();
        self.now = until;
    }

    fn end_step(&mut self, index: PodIndex) {
        let output = self.pods[index].engine.end_step();
        for &arrival in &output.first_token_arrivals {
            self.stats.record_first_token(arrival, self.now - arrival);
        }
        // The operator does not poll a terminating pod.
        if self.pods[index].removed_at.is_some() {
            return;
        }
        self.requests -= output.finished;
        self.progress.finished += output.finished as f64;
        if self.records_latency {
            let latencies = &mut self.progress.latencies;
            for &arrival in &output.first_token_arrivals {
                let time = self.now - arrival;
                latencies.first_token.add(time..time, 1);
            }
            latencies.inter_token.add(output.duration..output.duration, output.later_tokens);
        }
    }

    fn begin_step(&mut self, index: PodIndex) {
        if let Some(duration) = self.pods[index].engine.begin_step(&self.model.engine) {
            self.events.push(Reverse((self.now + duration, Event::StepEnd { pod: index })));
        }
    }

    fn least_busy_pod_with_slot(&self) -> Option<PodIndex> {
        let requests_on = |index: PodIndex| self.pods[index].engine.requests();
        let ready = self.wanted.iter().copied().filter(|&index| self.pods[index].ready_at <= self.now);
        let least_busy = ready.min_by_key(|&index| requests_on(index))?;
        (requests_on(least_busy) < self.model.engine.slots).then_some(least_busy)
    }

    fn dispatch(&mut self) {
        while !self.queue.is_empty()
            && let Some(index) = self.least_busy_pod_with_slot()
            && let Some(Held { mut sequence, since }) = self.queue.pop_front()
        {
            let waited_before = sequence.waited;
            sequence.waited += self.now - since;
            self.stats.record_wait(sequence.arrival, waited_before, sequence.waited);
            self.pods[index].engine.admit(sequence);
            self.begin_step(index);
        }
    }
}
