//! `inflight-operator simulate`: a trace of requests, through the operator's own policy, an HPA's and Knative's.
//!
//! ```text
//! manifests, traffic -+- one model -> replay (a deployment, scaled by an autoscaler) -> table, JSON or plot
//!                     +- several ---> fleet (a deployment each, with and without their pool) -> table or JSON
//! ```

mod autoscalers;
mod deployment;
mod engine;
mod fleet;
mod manifests;
mod options;
mod plot;
mod pod_starts;
mod replay;
mod resource;
mod stats;
mod sweep;
mod table;
mod trace;
mod traffic;

use std::{io::Write, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use inflight_policy::Settings;

pub use self::options::Options;
use self::{
    autoscalers::Policy,
    deployment::DeploymentModel,
    engine::EngineModel,
    manifests::Manifests,
    pod_starts::PodStarts,
    replay::{Experiment, Outcome},
    resource::Resource,
    trace::Request,
};

/// The engine's default `--max-num-seqs` on a CPU.
const DEFAULT_SLOTS: usize = 16;

pub fn run(options: &Options) -> Result<()> {
    ensure!(options.step_time >= Duration::from_micros(100), "--step-time must be at least 100us");
    let mut manifests = Manifests::read(&options.resource)?;
    let text = if manifests.pool.is_some() || manifests.resources.len() > 1 {
        fleet::compare(options, manifests)?
    } else {
        compare_policies(options, manifests.resources.pop().unwrap_or_default())?
    };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// `slots` is what the manifests give.
fn experiment(options: &Options, slots: Option<usize>) -> Experiment {
    let slots = options.slots.map(usize::from).or(slots).unwrap_or(DEFAULT_SLOTS);
    let engine = EngineModel { slots, step_time: options.step_time, token_time: options.token_time };
    let model = DeploymentModel { engine, pod_starts: PodStarts::new(options.pod_start.clone()) };
    Experiment { model, late: options.late, warm_up: options.warm_up }
}

fn check_warm_up(options: &Options, length: Duration) -> Result<()> {
    ensure!(options.warm_up <= length, "--warm-up leaves nothing to count: the trace lasts {length:.0?}");
    Ok(())
}

fn compare_policies(options: &Options, resource: Resource) -> Result<String> {
    ensure!(resource.is_autoscaled, "the InferenceDeployment has no spec.autoscaling to try");
    ensure!(options.pool_replicas.is_empty(), "--pool-replicas needs an EnginePool: give one with --resource");
    let is_svg = |file: &Path| file.extension().is_none_or(|extension| extension.eq_ignore_ascii_case("svg"));
    ensure!(options.plot.as_deref().is_none_or(is_svg), "--plot draws only SVG, so name a file that ends in .svg");
    let trace = traffic::read_all(&options.trace, std::slice::from_ref(&resource), options.align_traces)?.concat();
    check_warm_up(options, trace.last().map_or(Duration::ZERO, |last| last.arrival))?;
    let experiment = experiment(options, resource.slots(None));
    let slots = experiment.model.engine.slots;
    let mut settings = resource.settings;
    if let Some(target) = options.target_requests {
        settings.target = target.into();
    }

    let mut swept = Vec::new();
    if options.sweep || options.plot.is_some() {
        swept = replay_all(&experiment, &trace, &settings, &sweep::targets(settings.target, slots));
    }
    if let Some(file) = &options.plot {
        let name = options.trace.first().and_then(|first| first.file_stem()).unwrap_or_default().to_string_lossy();
        let svg = plot::draw(&name, &experiment, &swept)?;
        std::fs::write(file, svg).with_context(|| format!("cannot write {}", file.display()))?;
    }
    let rows = if options.sweep { swept } else { replay_all(&experiment, &trace, &settings, &[settings.target]) };
    Ok(if options.json { serde_json::to_string_pretty(&rows)? } else { table::render(&experiment, &rows) })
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
fn read<T>(file: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let context = || format!("cannot read {}", file.display());
    let bytes = std::fs::read(file).with_context(context)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    parse(&text).with_context(context)
}
