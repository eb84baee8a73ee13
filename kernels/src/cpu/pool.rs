//! A fork-join pool for jobs that last microseconds.
//!
//! A decode step runs hundreds of jobs, and waking a sleeping thread takes longer than most of them, so helpers
//! spin briefly before they park. The caller waits only for tasks that were claimed, never for a helper to turn up:
//! one that the system has set aside costs nothing.

use std::cell::Cell;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const SPIN_BEFORE_PARKING: Duration = Duration::from_micros(300);
const SPINS_BETWEEN_YIELDS: usize = 256;

struct Job<'a> {
    num_tasks: usize,
    task: &'a (dyn Fn(usize) + Sync),
}

#[derive(Default)]
struct Board {
    /// A [`Job`] on the caller's stack, valid while `unfinished` is above zero.
    job: AtomicPtr<()>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

pub struct Pool {
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
    /// The board holds one job, so the pool must not be shared between callers.
    one_caller: PhantomData<Cell<()>>,
}

impl Pool {
    /// The caller of [`Pool::run`] is one of the `threads`.
    pub fn new(threads: NonZeroUsize) -> Self {
        let board = Arc::new(Board::default());
        let spawn = |_| {
            let board = Arc::clone(&board);
            thread::Builder::new().name("compute".into()).spawn(move || board.help()).ok()
        };
        Self { helpers: (1..threads.get()).map_while(spawn).collect(), board, one_caller: PhantomData }
    }

    pub fn threads(&self) -> usize {
        self.helpers.len() + 1
    }

    pub fn run(&self, num_tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        if num_tasks <= 1 || self.helpers.is_empty() {
            return (0..num_tasks).for_each(task);
        }
        let (board, job) = (&*self.board, Job { num_tasks, task });
        board.job.store((&raw const job).cast_mut().cast(), Relaxed);
        board.unfinished.store(num_tasks, Relaxed);
        board.unclaimed.store(num_tasks, Release);
        self.helpers.iter().take(num_tasks - 1).for_each(|helper| helper.thread().unpark());
        board.work();
        while !spin_until(|| board.unfinished.load(Acquire) == 0) {}
        assert!(!board.panicked.swap(false, Relaxed), "a compute task panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closed.store(true, Release);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
    }
}

impl Board {
    fn help(&self) {
        let mut idle_since = Instant::now();
        while !self.closed.load(Acquire) {
            if spin_until(|| self.unclaimed.load(Relaxed) > 0) {
                self.work();
                idle_since = Instant::now();
            } else if idle_since.elapsed() > SPIN_BEFORE_PARKING {
                thread::park();
                idle_since = Instant::now();
            }
        }
    }

    fn work(&self) {
        while let Ok(left) = self.unclaimed.fetch_update(AcqRel, Relaxed, |left| left.checked_sub(1)) {
            // SAFETY: the job is read after the claim, and `run` keeps it alive until the claimed task is finished.
            let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
            if catch_unwind(AssertUnwindSafe(|| (job.task)(job.num_tasks - left))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.unfinished.fetch_sub(1, Release);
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
        Pool::new(NonZeroUsize::new(4).unwrap())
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
