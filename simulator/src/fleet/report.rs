//! What a run of several models gave, as JSON or as tables for a terminal.

use std::time::Duration;

use serde::Serialize;

use crate::{
    engine::EngineModel,
    replay::Experiment,
    stats::{RequestStats, Usage},
    table::seconds_or_never,
};

const COLUMNS: &str = "mean devices  peak     late  p95 first token";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    Separate,
    Pool,
}

#[derive(Serialize)]
pub struct Outcome {
    pub layout: Layout,
    /// Of a pool whose size is fixed.
    pub pool_replicas: Option<i32>,
    #[serde(flatten)]
    pub figures: Figures,
    pub loads: usize,
    pub hand_overs: usize,
    pub models: Vec<ModelOutcome>,
}

#[derive(Serialize)]
pub struct ModelOutcome {
    pub name: String,
    /// In a pool, its devices are the engines that it holds.
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct Figures {
    mean_devices: f64,
    peak_devices: usize,
    late_fraction: f64,
    p95_time_to_first_token_ms: Option<f64>,
    requests: usize,
}

impl Figures {
    pub fn new(devices: Usage, mut stats: RequestStats) -> Self {
        Self {
            mean_devices: devices.mean(),
            peak_devices: devices.peak(),
            late_fraction: stats.late_fraction(),
            p95_time_to_first_token_ms: stats.p95_time_to_first_token_ms(),
            requests: stats.requests(),
        }
    }

    fn cells(&self) -> String {
        let Self { mean_devices: mean, peak_devices: peak, .. } = self;
        let late = 100.0 * self.late_fraction;
        let p95 =
            if self.requests == 0 { "no requests".into() } else { seconds_or_never(self.p95_time_to_first_token_ms) };
        format!("{mean:>12.2}  {peak:>4}  {late:>6.2}%  {p95:>15}")
    }
}

impl Outcome {
    fn label(&self) -> String {
        match (self.layout, self.pool_replicas) {
            (Layout::Separate, _) => "separate".into(),
            (Layout::Pool, Some(replicas)) => format!("pool of {replicas}"),
            (Layout::Pool, None) => "pool".into(),
        }
    }
}

/// The totals, and then each model's part. All outcomes have the same models, in the same order.
pub fn render(experiment: &Experiment, load_time: Duration, outcomes: &[Outcome]) -> String {
    let Some(first) = outcomes.first() else { return String::new() };
    let EngineModel { step_time, token_time, .. } = experiment.model.engine;
    let requests = first.figures.requests;
    let mut text = format!("{requests} request{}; ", if requests == 1 { "" } else { "s" });
    text += &format!("pods start in {} and weights load in {load_time:?}; ", experiment.model.pod_starts);
    text +=
        &format!("a step takes {step_time:?} + {token_time:?} a token; late is {:?} without a slot\n", experiment.late);

    text += &format!("\n{:<12}  {COLUMNS}  loads  hand-overs", "layout");
    for outcome in outcomes {
        let Outcome { figures, loads, hand_overs, .. } = outcome;
        text += &format!("\n{:<12}  {}  {loads:>5}  {hand_overs:>10}", outcome.label(), figures.cells());
    }

    let width = first.models.iter().map(|model| model.name.len()).fold("model".len(), usize::max);
    text += &format!("\n\n{:<width$}  {:<12}  {COLUMNS}", "model", "layout");
    for index in 0..first.models.len() {
        for outcome in outcomes {
            let ModelOutcome { name, figures } = &outcome.models[index];
            text += &format!("\n{name:<width$}  {:<12}  {}", outcome.label(), figures.cells());
        }
    }
    text
}
