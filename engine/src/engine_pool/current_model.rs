//! The engine's one model, and the order that it follows.
//!
//! | Phase | When | Then |
//! |---|---|---|
//! | Any | An order names another model, or none | `Draining` while a model is there, and then `Fetching` or `Empty` |
//! | `Fetching` | The files are there | `Loading` |
//! | `Loading` | The load ends | `Serving` or `Failed` |
//!
//! An order takes the model out of service under the lock by which requests find it. So no request begins on a model
//! after the order that removes it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use inflight_protocol::AdapterList;
use inflight_protocol::pool::{Assignment, ModelId, Order, Phase, PooledEngineStatus};
use inflight_serving::model_id;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::api::Task;

pub struct LoadedModel {
    pub key: String,
    pub task: Task,
    pub router: Router,
    pub load_time: Duration,
    pub drain_timeout: Duration,
    /// Cancelled at the unload, to end the requests that `/load` does not count, such as one to `/tokenize`.
    pub unloaded: CancellationToken,
}

pub struct CurrentModel(watch::Sender<State>);

#[derive(Default)]
struct State {
    order: Order,
    /// Rises with each order for another model.
    serial: u64,
    adapters: watch::Sender<AdapterList>,
    outcome: Outcome,
    /// It takes no new request.
    leaving: Option<Arc<LoadedModel>>,
    /// The serial of the order whose weights are being put on the device.
    loading: Option<u64>,
    is_closed: bool,
}

/// Of the present order.
#[derive(Default)]
enum Outcome {
    #[default]
    Pending,
    Serving(Arc<LoadedModel>),
    Failed(String),
}

/// An order that has yet to be carried out.
pub struct PendingLoad {
    pub serial: u64,
    pub assignment: Assignment,
    pub adapters: watch::Receiver<AdapterList>,
}

pub enum Work {
    Unload(Arc<LoadedModel>),
    Load(PendingLoad),
}

impl CurrentModel {
    pub fn new() -> Self {
        Self(watch::Sender::default())
    }

    /// False if the engine is shutting down.
    pub fn take_order(&self, order: Order) -> bool {
        self.0.send_if_modified(|state| {
            if !state.is_closed {
                state.take_order(order);
            }
            !state.is_closed
        })
    }

    /// Drains the model, and takes no further order.
    pub fn close(&self) {
        self.0.send_modify(|state| {
            state.take_order(Order { assignment: None, hand_over: state.order.hand_over && state.leaving.is_some() });
            state.is_closed = true;
        });
    }

    pub fn is_closed(&self) -> bool {
        self.0.borrow().is_closed
    }

    pub async fn wait_until_drained(&self) {
        let _ = self.0.subscribe().wait_for(|state| state.leaving.is_none()).await;
    }

    pub fn end_open_requests(&self) {
        if let Some(model) = &self.0.borrow().leaving {
            model.task.frontend().drain_timed_out.cancel();
        }
    }

    pub fn serving(&self) -> Option<Arc<LoadedModel>> {
        self.0.borrow().serving()
    }

    pub fn serving_or_leaving(&self) -> Option<Arc<LoadedModel>> {
        let state = self.0.borrow();
        state.serving().or_else(|| state.leaving.clone())
    }

    /// Both from one instant. The status lacks the progress of the prefetches.
    pub fn status(&self) -> (PooledEngineStatus, Option<Arc<LoadedModel>>) {
        let state = self.0.borrow();
        let phase = match (&state.outcome, &state.order.assignment) {
            _ if state.leaving.is_some() || state.loading.is_some_and(|serial| serial != state.serial) => {
                Phase::Draining
            }
            (Outcome::Serving(_), _) => Phase::Serving,
            (Outcome::Failed(_), _) => Phase::Failed,
            (Outcome::Pending, Some(_)) if state.loading.is_some() => Phase::Loading,
            (Outcome::Pending, Some(_)) => Phase::Fetching,
            (Outcome::Pending, None) => Phase::Empty,
        };
        let serving = state.serving();
        let load_seconds = serving.as_ref().map(|model| model.load_time.as_secs_f64());
        (PooledEngineStatus { phase, model: state.model_id(), load_seconds, ..PooledEngineStatus::default() }, serving)
    }

    pub fn load_error(&self) -> Option<String> {
        match &self.0.borrow().outcome {
            Outcome::Failed(cause) => Some(cause.clone()),
            _ => None,
        }
    }

    pub fn wants_hand_over(&self) -> bool {
        self.0.borrow().order.hand_over
    }

    pub async fn next_work(&self) -> Work {
        let mut updates = self.0.subscribe();
        loop {
            if let Some(work) = updates.borrow_and_update().work() {
                return work;
            }
            // The sender is in `self`.
            let _ = updates.changed().await;
        }
    }

    pub async fn wait_until_superseded(&self, serial: u64) {
        let _ = self.0.subscribe().wait_for(|state| state.serial != serial).await;
    }

    pub fn begin_load(&self, serial: u64) {
        self.0.send_modify(|state| state.loading = Some(serial));
    }

    /// A model that is no longer wanted has served no request, and leaves at once.
    pub fn finish_load(&self, serial: u64, loaded: Result<LoadedModel, String>) {
        self.0.send_modify(|state| {
            state.loading = None;
            match (loaded, state.serial == serial) {
                (Ok(model), true) => state.outcome = Outcome::Serving(Arc::new(model)),
                (Ok(model), false) => state.leaving = Some(Arc::new(model)),
                (Err(cause), true) => state.outcome = Outcome::Failed(cause),
                (Err(_), false) => {}
            }
        });
    }

    pub fn finish_drain(&self) {
        self.0.send_modify(|state| state.leaving = None);
    }
}

impl State {
    fn take_order(&mut self, order: Order) {
        let adapters = order.assignment.as_ref().map(|it| it.adapters.clone()).unwrap_or_default();
        if order.assignment.as_ref().map(model_id) == self.model_id() && !matches!(self.outcome, Outcome::Failed(_)) {
            self.adapters.send_replace(adapters);
        } else {
            self.serial += 1;
            self.adapters = watch::Sender::new(adapters);
            if let Outcome::Serving(model) = std::mem::take(&mut self.outcome) {
                self.leaving = Some(model);
            }
        }
        self.order = order;
    }

    fn model_id(&self) -> Option<ModelId> {
        self.order.assignment.as_ref().map(model_id)
    }

    fn serving(&self) -> Option<Arc<LoadedModel>> {
        match &self.outcome {
            Outcome::Serving(model) => Some(Arc::clone(model)),
            _ => None,
        }
    }

    fn work(&self) -> Option<Work> {
        if let Some(model) = &self.leaving {
            return Some(Work::Unload(Arc::clone(model)));
        }
        let assignment = self.order.assignment.clone().filter(|_| matches!(self.outcome, Outcome::Pending))?;
        Some(Work::Load(PendingLoad { serial: self.serial, assignment, adapters: self.adapters.subscribe() }))
    }
}
