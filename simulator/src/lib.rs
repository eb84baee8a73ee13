//! `inflight-operator simulate`: a trace of requests, through the operator's own policy, an HPA's and Knative's.
//!
//! ```text
//! options, trace, resource -> replay (a deployment of engines, scaled by an autoscaler) -> table, JSON or plot
//! ```

mod autoscalers;
mod deployment;
mod engine;
mod options;
mod plot;
mod pod_starts;
mod replay;
mod resource;
mod stats;
mod sweep;
mod table;
mod trace;

use std::{io::Write, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use inflight_policy::Settings;

pub use self::options::Options;
use self::{
    autoscalers::Policy,
    deployment::DeploymentModel,
    engine::EngineModel,
    pod_starts::PodStarts,
    replay::{Experiment, Outcome},
    resource::Resource,
    trace::Request,
};

/// The engine's default `--max-num-seqs` on a CPU.
const DEFAULT_SLOTS: usize = 16;

pub fn run(options: &Options) -> Result<()> {
    let Resource { mut settings, slots } = match &options.resource {
        Some(file) => read(file, Resource::parse)?,
        None => Resource::default(),
    };
    if let Some(target) = options.target_requests {
        settings.target = target.into();
    }
    let trace = read(&options.trace, trace::parse)?;
    let length = trace.last().map_or(Duration::ZERO, |last| last.arrival);
    ensure!(options.warm_up <= length, "--warm-up leaves nothing to count: the trace lasts {length:.0?}");
    ensure!(options.step_time >= Duration::from_micros(100), "--step-time must be at least 100us");
    let is_svg = |file: &Path| file.extension().is_none_or(|extension| extension.eq_ignore_ascii_case("svg"));
    ensure!(options.plot.as_deref().is_none_or(is_svg), "--plot draws only SVG, so name a file that ends in .svg");
    let slots = options.slots.map(usize::from).or(slots).unwrap_or(DEFAULT_SLOTS);
    let engine = EngineModel { slots, step_time: options.step_time, token_time: options.token_time };
    let model = DeploymentModel { engine, pod_starts: PodStarts::new(options.pod_start.clone()) };
    let experiment = Experiment { model, late: options.late, warm_up: options.warm_up };

    let mut swept = Vec::new();
    if options.sweep || options.plot.is_some() {
        swept = replay_all(&experiment, &trace, &settings, &sweep::targets(settings.target, slots));
    }
    if let Some(file) = &options.plot {
        let name = options.trace.file_stem().unwrap_or_default().to_string_lossy();
        let svg = plot::draw(&name, &experiment, &swept)?;
        std::fs::write(file, svg).with_context(|| format!("cannot write {}", file.display()))?;
    }
    let rows = if options.sweep { swept } else { replay_all(&experiment, &trace, &settings, &[settings.target]) };
    let text = if options.json { serde_json::to_string_pretty(&rows)? } else { table::render(&experiment, &rows) };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Each policy at each of the targets, by policy.
fn replay_all(experiment: &Experiment, trace: &[Request], settings: &Settings, targets: &[f64]) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    for policy in Policy::ALL {
        for &target in targets {
            outcomes.push(experiment.replay(trace, policy, &Settings { target, ..settings.clone() }));
        }
    }
    outcomes
}

/// The file is UTF-8, unless a byte order mark says otherwise.
fn read<T>(file: &Path, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
    let context = || format!("cannot read {}", file.display());
    let bytes = std::fs::read(file).with_context(context)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    parse(&text).with_context(context)
}
