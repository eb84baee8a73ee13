//! The model of a resource: pods that take time to start, behind a gateway that holds what they have no slot for.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::Duration,
};

use inflight_policy::{PRE_STOP_WAIT, Progress, Sample};

use crate::{
    engine::{Engine, EngineModel},
    pod_starts::{PodStarts, median},
    trace::Request,
};

#[derive(Clone, Debug)]
pub struct DeploymentModel {
    pub engine: EngineModel,
    pub pod_starts: PodStarts,
}

struct Pod {
    engine: Engine,
    start_time: Duration,
    ready_at: Duration,
    removed_at: Option<Duration>,
}

/// At the same instant, a pod becomes ready before any step ends.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    PodReady,
    StepEnd { pod: usize },
}

/// Is told when a request gets a slot or its first token: its arrival, and how long after that it happened.
pub trait Recorder {
    fn got_slot(&mut self, arrival: Duration, after: Duration);
    fn got_first_token(&mut self, arrival: Duration, after: Duration);
}

pub struct Deployment {
    model: DeploymentModel,
    now: Duration,
    /// Every pod that there has been. The two lists hold indices into it.
    pods: Vec<Pod>,
    /// Starting or ready.
    wanted: Vec<usize>,
    terminating: Vec<usize>,
    /// The earliest first.
    events: BinaryHeap<Reverse<(Duration, Event)>>,
    /// What the gateway holds.
    queue: VecDeque<Request>,
    /// In the queue, or on a wanted pod.
    requests: u64,
    progress: Progress,
    records_latency: bool,
}

impl Deployment {
    pub fn new(model: DeploymentModel, ready_pods: i32, records_latency: bool) -> Self {
        let start_time = model.pod_starts.median();
        let ready = |_| Pod { engine: Engine::default(), start_time, ready_at: Duration::ZERO, removed_at: None };
        let pods: Vec<Pod> = (0..ready_pods).map(ready).collect();
        Self {
            model,
            now: Duration::ZERO,
            wanted: (0..pods.len()).collect(),
            pods,
            terminating: Vec::new(),
            events: BinaryHeap::new(),
            queue: VecDeque::new(),
            requests: 0,
            progress: Progress::default(),
            records_latency,
        }
    }

    pub fn replicas(&self) -> i32 {
        self.wanted.len() as i32
    }

    /// Starting and draining ones included, since each holds its device.
    pub fn pods(&self) -> usize {
        self.wanted.len() + self.terminating.len()
    }

    pub fn arrive(&mut self, request: Request, recorder: &mut impl Recorder) {
        self.run_until(request.arrival, recorder);
        self.queue.push_back(request);
        self.requests += 1;
        self.dispatch(recorder);
    }

    pub fn run_until(&mut self, end: Duration, recorder: &mut impl Recorder) {
        while let Some(&Reverse((at, event))) = self.events.peek()
            && at <= end
        {
            self.events.pop();
            self.pass_time(at);
            match event {
                Event::PodReady => self.dispatch(recorder),
                Event::StepEnd { pod } => {
                    self.end_step(pod, recorder);
                    // The engine does not wait for the gateway to refill a slot, so that request misses a step.
                    self.begin_step(pod);
                    self.dispatch(recorder);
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
            let index = self.pods.len();
            let start_time = self.model.pod_starts.take();
            let ready_at = self.now + start_time;
            self.pods.push(Pod { engine: Engine::default(), start_time, ready_at, removed_at: None });
            self.wanted.push(index);
            self.events.push(Reverse((ready_at, Event::PodReady)));
        }
        if self.replicas() > replicas {
            let keep_priority = |pod: &Pod| (pod.ready_at <= self.now, pod.engine.requests(), Reverse(pod.ready_at));
            self.wanted.sort_by_key(|&index| Reverse(keep_priority(&self.pods[index])));
            for index in self.wanted.split_off(replicas as usize) {
                let pod = &mut self.pods[index];
                pod.removed_at = Some(self.now);
                self.requests -= pod.engine.requests() as u64;
                self.terminating.push(index);
            }
        }
    }

    fn pass_time(&mut self, until: Duration) {
        self.progress.request_seconds += self.requests as f64 * (until - self.now).as_secs_f64();
        self.now = until;
    }

    fn end_step(&mut self, index: usize, recorder: &mut impl Recorder) {
        let output = self.pods[index].engine.end_step();
        for &arrival in &output.first_token_arrivals {
            recorder.got_first_token(arrival, self.now - arrival);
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

    fn begin_step(&mut self, index: usize) {
        if let Some(duration) = self.pods[index].engine.begin_step(&self.model.engine) {
            self.events.push(Reverse((self.now + duration, Event::StepEnd { pod: index })));
        }
    }

    fn least_busy_pod_with_slot(&self) -> Option<usize> {
        let requests_on = |index: usize| self.pods[index].engine.requests();
        let ready = self.wanted.iter().copied().filter(|&index| self.pods[index].ready_at <= self.now);
        let least_busy = ready.min_by_key(|&index| requests_on(index))?;
        (requests_on(least_busy) < self.model.engine.slots).then_some(least_busy)
    }

    fn dispatch(&mut self, recorder: &mut impl Recorder) {
        while let Some(&request) = self.queue.front()
            && let Some(index) = self.least_busy_pod_with_slot()
        {
            self.queue.pop_front();
            recorder.got_slot(request.arrival, self.now - request.arrival);
            self.pods[index].engine.admit(request);
            self.begin_step(index);
        }
    }
}
