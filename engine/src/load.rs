//! What is in flight right now.
//!
//! Every count is held by a guard that gives it back exactly once. All of them sit behind one lock that is never
//! held across a model step, so a reading is consistent and immediate.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use inflight_protocol::EngineLoad;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Clock;

#[derive(Clone, Copy)]
pub struct QueueLimits {
    /// Running and waiting together.
    pub sequences: usize,
    pub prompt_tokens: usize,
}

/// Which of the [`QueueLimits`] a call would pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QueueLimit {
    Sequences,
    PromptTokens,
}

pub struct LoadCounter {
    clock: Clock,
    /// The load, and the moment up to which its integral runs.
    state: Mutex<(EngineLoad, Instant)>,
    request_closed: Notify,
    /// By the adapter's name, for those that have any sequences.
    by_lora: Mutex<BTreeMap<Arc<str>, LoraLoad>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct LoraLoad {
    pub running: usize,
    pub waiting: usize,
}

impl LoadCounter {
    pub fn new(capacity: usize, clock: Clock) -> Arc<Self> {
        let load = EngineLoad { capacity, started_at: Timestamp::now(), ..EngineLoad::default() };
        Arc::new(Self {
            state: Mutex::new((load, clock.now())),
            clock,
            request_closed: Notify::new(),
            by_lora: Mutex::default(),
        })
    }

    pub fn read(&self) -> EngineLoad {
        self.update(|load| load.clone())
    }

    /// Counts one HTTP request, unless the server is draining.
    pub fn accept(self: &Arc<Self>) -> Option<LoadGuard> {
        self.update(|load| {
            if load.draining {
                return None;
            }
            load.server_load += 1;
            Some(LoadGuard(Arc::clone(self)))
        })
    }

    /// Counts a call's sequences as waiting, given the length of each one's prompt: all of them, or none.
    pub fn enqueue(
        self: &Arc<Self>,
        prompts: &[usize],
        lora: Option<&Arc<str>>,
        limits: QueueLimits,
    ) -> Result<Vec<Arc<SequenceShare>>, QueueLimit> {
        let prompt_tokens: usize = prompts.iter().sum();
        self.update(|load| {
            if load.running + load.waiting + prompts.len() > limits.sequences {
                return Err(QueueLimit::Sequences);
            }
            if load.waiting_prompt_tokens + prompt_tokens > limits.prompt_tokens {
                return Err(QueueLimit::PromptTokens);
            }
            load.waiting += prompts.len();
            load.waiting_prompt_tokens += prompt_tokens;
            Ok(())
        })?;
        self.update_lora(lora, |load| load.waiting += prompts.len());
        let share = |&prompt_tokens| SequenceShare {
            lora: lora.cloned(),
            counter: Arc::clone(self),
            prompt_tokens,
            phase: Mutex::new(Phase::Waiting),
        };
        Ok(prompts.iter().map(share).map(Arc::new).collect())
    }

    pub fn read_by_lora(&self) -> BTreeMap<Arc<str>, LoraLoad> {
        self.by_lora.lock().clone()
    }

    fn update_lora(&self, lora: Option<&Arc<str>>, change: impl FnOnce(&mut LoraLoad)) {
        let Some(name) = lora else { return };
        let mut by_lora = self.by_lora.lock();
        let load = by_lora.entry(Arc::clone(name)).or_default();
        change(load);
        if *load == LoraLoad::default() {
            by_lora.remove(name);
        }
    }

    pub fn set_kv_cache_usage(&self, usage: f64) {
        self.update(|load| load.kv_cache_usage = usage);
    }

    /// Accepts no more requests, and returns when the open ones are answered.
    pub async fn drain(&self) {
        self.update(|load| load.draining = true);
        loop {
            let closed = self.request_closed.notified();
            if self.read().server_load == 0 {
                return;
            }
            closed.await;
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut EngineLoad) -> T) -> T {
        let (load, integrated_until) = &mut *self.state.lock();
        let now = self.clock.now();
        load.request_seconds_total += load.requests as f64 * (now - *integrated_until).as_secs_f64();
        *integrated_until = now;
        let result = change(load);
        load.requests = load.server_load.max(load.running + load.waiting);
        result
    }
}

/// One request's share of `server_load`. The response body owns it, so every way out releases it once.
pub struct LoadGuard(Arc<LoadCounter>);

impl Drop for LoadGuard {
    fn drop(&mut self) {
        self.0.update(|load| load.server_load -= 1);
        self.0.request_closed.notify_waiters();
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Waiting,
    Running,
    /// Final.
    Released,
}

/// One sequence's share of `running` or `waiting`.
///
/// The runner and the client's side both hold it, and whichever is done first releases it. A hang-up therefore
/// leaves the counts at once, even in the middle of a long step.
pub struct SequenceShare {
    counter: Arc<LoadCounter>,
    prompt_tokens: usize,
    lora: Option<Arc<str>>,
    phase: Mutex<Phase>,
}

impl SequenceShare {
    pub fn enter(&self, next: Phase) {
        let mut phase = self.phase.lock();
        if *phase == Phase::Released {
            return;
        }
        self.counter.update(|load| {
            if *phase == Phase::Running {
                load.running -= 1;
            } else {
                load.waiting -= 1;
                load.waiting_prompt_tokens -= self.prompt_tokens;
            }
            match next {
                Phase::Running => load.running += 1,
                Phase::Waiting => {
                    load.waiting += 1;
                    load.waiting_prompt_tokens += self.prompt_tokens;
                }
                Phase::Released => load.finished_total += 1,
            }
        });
        self.counter.update_lora(self.lora.as_ref(), |load| {
            load.running = load.running + usize::from(next == Phase::Running) - usize::from(*phase == Phase::Running);
            load.waiting = load.waiting + usize::from(next == Phase::Waiting) - usize::from(*phase == Phase::Waiting);
        });
        *phase = next;
    }
}

impl Drop for SequenceShare {
    fn drop(&mut self) {
        self.enter(Phase::Released);
    }
}
