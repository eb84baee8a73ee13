//! A model that says what the test tells it to, when the test lets it, on a clock that only it moves.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use inflight_engine::clock::Clock;
use inflight_engine::model::Executor;
use inflight_kernels::{BLOCK_TOKENS, Backend, Batch, Choice, Logprobs, Pick, Picks, Precision, Reference, Span};
use parking_lot::{Condvar, Mutex};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// A sequence's next token, from its tokens so far.
type NextToken = Box<dyn Fn(&[u32]) -> u32 + Send>;

struct State {
    next_token: NextToken,
    /// The KV cache: each slot's token. Histories are read back through the block tables.
    slots: HashMap<usize, u32>,
    now: Instant,
    step_times: VecDeque<Duration>,
    steps_awaited: usize,
    steps_allowed: usize,
    failing: bool,
    is_sampling: bool,
    /// It spoils every slot that its span writes, and a row that sees such a slot has no pick.
    damaged_token: Option<u32>,
    is_asynchronous: bool,
    /// How long the host takes to start each forward pass.
    launch_time: Duration,
    /// Of the forward pass that was started last.
    batch: Batch,
    batch_started_at: Instant,
    /// The step whose pick was started. It is computed when it is waited for.
    started: Option<(Batch, Vec<Choice>, Instant)>,
    last_step_ended_at: Instant,
}

#[derive(Clone)]
pub struct Script {
    state: Arc<Mutex<State>>,
    changed: Arc<Condvar>,
}

impl Script {
    pub fn new(next_token: impl Fn(&[u32]) -> u32 + Send + 'static) -> Self {
        let now = Instant::now();
        let state = State {
            next_token: Box::new(next_token),
            slots: HashMap::new(),
            now,
            step_times: VecDeque::new(),
            steps_awaited: 0,
            steps_allowed: usize::MAX,
            failing: false,
            is_sampling: false,
            damaged_token: None,
            is_asynchronous: false,
            launch_time: Duration::ZERO,
            batch: Batch::default(),
            batch_started_at: now,
            started: None,
            last_step_ended_at: now,
        };
        Self { state: Arc::new(Mutex::new(state)), changed: Arc::default() }
    }

    /// Follows each letter with the next, for ever: the prompt "a" gives "bcd...".
    pub fn alphabet() -> Self {
        Self::new(|tokens| match tokens[tokens.len() - 1] {
            letter @ 97..122 => letter + 1,
            _ => 97,
        })
    }

    /// After a prompt that ends in a colon, says `reply` and then the end token.
    pub fn saying(reply: &str) -> Self {
        let reply: Vec<u32> = reply.bytes().map(u32::from).collect();
        Self::new(move |tokens| {
            let said = tokens.iter().rev().take_while(|&&token| token != u32::from(b':')).count();
            reply.get(said).copied().unwrap_or(super::END)
        })
    }

    /// After a prompt that ends in a tilde, wants to say these tokens and then the end token.
    pub fn wanting(reply: impl IntoIterator<Item = u32>) -> Self {
        let reply: Vec<u32> = reply.into_iter().collect();
        Self::new(move |tokens| {
            let said = tokens.iter().rev().take_while(|&&token| token != u32::from(b'~')).count();
            reply.get(said).copied().unwrap_or(super::END)
        })
    }

    /// What it would say is only the likeliest token, and the real sampler picks. Every earlier token changes the scores.
    pub fn sampling(self) -> Self {
        self.change(|state| state.is_sampling = true);
        self
    }

    /// Waiting for a step blocks until [`Script::allow`] lets it end.
    pub fn paused(self) -> Self {
        self.change(|state| state.steps_allowed = 0);
        self
    }

    /// The clock moves by these many milliseconds in the first steps.
    pub fn taking(self, milliseconds: &[u64]) -> Self {
        self.change(|state| state.step_times = milliseconds.iter().copied().map(Duration::from_millis).collect());
        self
    }

    /// Works on its own, as a GPU does. Starting a forward pass takes the host this long, and the device begins at once.
    pub fn asynchronous(self, launch_milliseconds: u64) -> Self {
        self.change(|state| {
            state.is_asynchronous = true;
            state.launch_time = Duration::from_millis(launch_milliseconds);
        });
        self
    }

    pub fn with_damaged(self, token: u8) -> Self {
        self.change(|state| state.damaged_token = Some(token.into()));
        self
    }

    pub fn allow(&self, steps: usize) {
        self.change(|state| state.steps_allowed = state.steps_allowed.saturating_add(steps));
    }

    pub fn resume(&self) {
        self.allow(usize::MAX);
    }

    pub fn fail(&self) {
        self.change(|state| state.failing = true);
    }

    pub fn pass(&self, milliseconds: u64) {
        self.change(|state| state.now += Duration::from_millis(milliseconds));
    }

    pub fn steps_awaited(&self) -> usize {
        self.state.lock().steps_awaited
    }

    /// Returns once the runner waits for this step. If the script is asynchronous, the next has been started by then.
    pub async fn reaches_step(&self, step: usize) {
        super::eventually(&format!("step {step}"), async || self.steps_awaited() >= step).await;
    }

    pub fn clock(&self) -> Clock {
        let script = self.clone();
        Clock::from_fn(move || script.state.lock().now)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }
}

impl Executor for Script {
    fn is_asynchronous(&self) -> bool {
        self.state.lock().is_asynchronous
    }

    fn start_forward(&mut self, batch: &Batch) -> anyhow::Result<()> {
        let state = &mut *self.state.lock();
        state.batch = batch.clone();
        state.batch_started_at = state.now;
        state.now += state.launch_time;
        Ok(())
    }

    fn start_pick(&mut self, choices: &[Choice]) -> anyhow::Result<()> {
        let state = &mut *self.state.lock();
        assert!(state.started.is_none());
        state.started = Some((std::mem::take(&mut state.batch), choices.to_vec(), state.batch_started_at));
        Ok(())
    }

    fn finish_pick(&mut self) -> anyhow::Result<Picks> {
        let mut guard = self.state.lock();
        guard.steps_awaited += 1;
        let asked_at = guard.now;
        self.changed.wait_while(&mut guard, |state| state.steps_awaited > state.steps_allowed);
        let state = &mut *guard;
        anyhow::ensure!(!state.failing, "the device fell off the bus");

        let (batch, choices, started_at) = state.started.take().unwrap();
        let picks = state.compute(&batch, &choices);
        state.batch.fill_picked_rows(&picks);
        // Time that the test lets pass while the step is paused adds to the step's own.
        let took = state.step_times.pop_front().unwrap_or_default() + (state.now - asked_at);
        state.last_step_ended_at = state.last_step_ended_at.max(started_at) + took;
        state.now = state.now.max(state.last_step_ended_at);
        Ok(Picks { picks, age: state.now - state.last_step_ended_at })
    }
}

impl State {
    fn compute(&mut self, batch: &Batch, choices: &[Choice]) -> Vec<Option<Pick>> {
        assert_eq!(choices.len(), batch.scored_rows.len());
        let positions: Vec<_> = batch.positions().collect();
        self.slots.extend(positions.iter().map(|(span, position)| slot(span, *position)).zip(batch.tokens.clone()));
        if let Some(damaged) = self.damaged_token {
            let spoilt = positions.iter().filter(|(span, _)| batch.tokens[span.rows.clone()].contains(&damaged));
            self.slots.extend(spoilt.map(|(span, position)| (slot(span, *position), damaged)));
        }
        let pick = |(&row, choice): (&usize, &Choice)| {
            let (span, last) = positions[row];
            let history: Vec<u32> = (0..=last).map(|at| self.slots[&slot(span, at)]).collect();
            if self.damaged_token.is_some_and(|damaged| history.contains(&damaged)) {
                return None;
            }
            if self.is_sampling {
                return Some(sample(&history, (self.next_token)(&history), choice));
            }
            let wanted = choice.forced.unwrap_or_else(|| (self.next_token)(&history));
            // In place of a token that is not allowed, it says the lowest that is.
            let is_allowed = |token: &u32| choice.allowed.as_ref().is_none_or(|mask| mask.allows(*token as usize));
            let token = [wanted].into_iter().chain(0..).find(is_allowed).unwrap();
            // The runners-up are the tokens after it, each one less likely by a factor of e.
            let top = |count: usize| (0..count as u32).map(|rank| (token + rank, -0.5 - rank as f32)).collect();
            Some(Pick {
                token,
                logprobs: choice.num_logprobs.map(|count| Logprobs { picked: -0.5, rank: 1, top: top(count) }),
            })
        };
        batch.scored_rows.iter().zip(choices).map(pick).collect()
    }
}

fn sample(history: &[u32], likeliest: u32, choice: &Choice) -> Pick {
    const VOCAB_SIZE: usize = 258;
    let seed = history.iter().fold(0u64, |seed, &token| seed.wrapping_mul(1021).wrapping_add(token.into()));
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut logits: Vec<f32> = (0..VOCAB_SIZE).map(|_| random.random()).collect();
    logits[likeliest as usize] = 40.0;
    let mut backend = Reference::default();
    let mut buffer = backend.buffer(1, VOCAB_SIZE, Precision::Single).unwrap();
    backend.write(&logits, &mut buffer).unwrap();
    backend.pick(&mut buffer, std::slice::from_ref(choice)).unwrap().remove(0)
}

fn slot(span: &Span, position: usize) -> usize {
    span.cache.tables[0].pages[position / BLOCK_TOKENS] as usize * BLOCK_TOKENS + position % BLOCK_TOKENS
}
