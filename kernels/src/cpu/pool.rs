//! A fork-join pool for jobs that last microseconds.
//!
//! A decode step runs hundreds of jobs, and waking a sleeping thread takes longer than most of them, so workers
//! spin briefly before they park. The caller waits only for tasks that were claimed, so a worker that the
//! operating system has descheduled delays nothing.
//!
//! Each thread has a *share* of a job: a run of its tasks. It does those first, and then helps with the others. So from
//! job to job a thread gets the same rows, or the weights that it has prefetched, and finds them in its own cache.

use std::cell::Cell;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::part_time::PartTime;
use super::split::Split;

const SPIN_BEFORE_PARKING: Duration = Duration::from_micros(300);
const SPINS_BETWEEN_YIELDS: usize = 256;

/// How much of the processor the kernels may use.
#[derive(Clone, Copy)]
pub struct Cores {
    /// Each gets a thread.
    pub whole: NonZeroUsize,
    /// What a CPU quota has beyond those. It gets one more thread, which works this share of the time.
    pub fraction: f64,
}

impl From<NonZeroUsize> for Cores {
    fn from(whole: NonZeroUsize) -> Self {
        Self { whole, fraction: 0.0 }
    }
}

struct Job<'a> {
    shares: Split,
    task: &'a (dyn Fn(usize) + Sync),
}

/// On cache lines of its own, so that claiming a task disturbs no other thread.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

#[derive(Default)]
struct SharedState {
    /// A [`Job`] on the caller's stack, valid while `unfinished` is above zero.
    job: AtomicPtr<()>,
    /// For each thread's share.
    unclaimed: Vec<Counter>,
    unfinished: Counter,
    /// The part-time thread has used its time, and gets no share until the next period.
    is_one_resting: AtomicBool,
    panicked: AtomicBool,
    closed: AtomicBool,
}

pub struct Pool {
    state: Arc<SharedState>,
    workers: Vec<JoinHandle<()>>,
    /// There is one job at a time, so the pool must not be shared between callers.
    not_sync: PhantomData<Cell<()>>,
}

impl Pool {
    /// The caller of [`Pool::run`] is one of the threads.
    pub fn new(cores: Cores) -> Self {
        let num_threads = cores.whole.get() + usize::from(cores.fraction > 0.0);
        let unclaimed = (0..num_threads).map(|_| Counter::default()).collect();
        let state = Arc::new(SharedState { unclaimed, ..SharedState::default() });
        let mut workers = Vec::new();
        for index in 1..num_threads {
            let part_time = (index == cores.whole.get()).then(|| PartTime::new(cores.fraction, Instant::now()));
            let state = Arc::clone(&state);
            match thread::Builder::new().name("compute".into()).spawn(move || state.worker_loop(index, part_time)) {
                Ok(worker) => workers.push(worker),
                // Fewer threads give the same results.
                Err(_) => break,
            }
        }
        Self { state, workers, not_sync: PhantomData }
    }

    /// Those that are at work now.
    pub fn threads(&self) -> usize {
        self.workers.len() + 1 - usize::from(self.state.is_one_resting.load(Relaxed))
    }

    /// Each thread's share of a job.
    pub fn shares(&self, num_tasks: usize) -> Split {
        Split { items: num_tasks, parts: num_tasks.min(self.threads()) }
    }

    pub fn run(&self, num_tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        if num_tasks <= 1 || self.workers.is_empty() {
            for index in 0..num_tasks {
                task(index);
            }
            return;
        }
        let state = &*self.state;
        let job = Job { shares: self.shares(num_tasks), task };
        state.job.store((&raw const job).cast_mut().cast(), Relaxed);
        state.unfinished.0.store(num_tasks, Relaxed);
        for (share, unclaimed) in state.unclaimed[..job.shares.parts].iter().enumerate() {
            unclaimed.0.store(job.shares.part(share).len(), Release);
        }
        for worker in self.workers.iter().take(num_tasks - 1) {
            worker.thread().unpark();
        }
        state.run_unclaimed_tasks(0, None);
        while !spin_until(|| state.unfinished.0.load(Acquire) == 0) {}
        assert!(!state.panicked.swap(false, Relaxed), "a compute task panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.state.closed.store(true, Release);
        for worker in &self.workers {
            worker.thread().unpark();
        }
    }
}

impl SharedState {
    fn worker_loop(&self, own_share: usize, part_time: Option<PartTime>) {
        let mut idle_since = Instant::now();
        while !self.closed.load(Acquire) {
            if let Some(rest) = part_time.and_then(|part_time| part_time.rest_at(Instant::now())) {
                self.is_one_resting.store(true, Relaxed);
                thread::sleep(rest);
                self.is_one_resting.store(false, Relaxed);
            }
            let has_tasks = |share: &Counter| share.0.load(Relaxed) > 0;
            // Others may have done its share while it woke.
            if spin_until(|| has_tasks(&self.unclaimed[own_share])) || self.unclaimed.iter().any(has_tasks) {
                self.run_unclaimed_tasks(own_share, part_time);
                idle_since = Instant::now();
            } else if idle_since.elapsed() > SPIN_BEFORE_PARKING {
                thread::park();
                idle_since = Instant::now();
            }
        }
    }

    fn run_unclaimed_tasks(&self, own_share: usize, part_time: Option<PartTime>) {
        // A job may last for several periods.
        let has_time = || part_time.is_none_or(|part_time| part_time.rest_at(Instant::now()).is_none());
        for share in (own_share..self.unclaimed.len()).chain(0..own_share) {
            let mut num_done = 0;
            while has_time()
                && let Ok(left) = self.unclaimed[share].0.fetch_update(AcqRel, Relaxed, |left| left.checked_sub(1))
            {
                // SAFETY: the job is read after the claim, and `run` keeps it alive until the claimed task is counted.
                let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
                if catch_unwind(AssertUnwindSafe(|| (job.task)(job.shares.part(share).end - left))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                num_done += 1;
            }
            if num_done > 0 {
                self.unfinished.0.fetch_sub(num_done, Release);
            }
        }
    }
}

/// Spins for a few microseconds, then gives the core to whoever else wants it and returns false.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_BETWEEN_YIELDS {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool() -> Pool {
        Pool::new(Cores { whole: NonZeroUsize::new(3).unwrap(), fraction: 0.5 })
    }

    #[test]
    fn every_task_of_every_job_runs_once() {
        let pool = pool();
        for num_tasks in (0..40).cycle().take(2000) {
            let runs: Vec<AtomicUsize> = (0..num_tasks).map(|_| AtomicUsize::new(0)).collect();
            pool.run(num_tasks, &|task| _ = runs[task].fetch_add(1, Relaxed));
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    #[should_panic(expected = "a compute task panicked")]
    fn a_panic_in_a_task_reaches_the_caller() {
        pool().run(8, &|task| assert_ne!(task, 5));
    }
}
