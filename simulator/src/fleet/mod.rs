//! Several models at once: as separate deployments, and on engines that a pool lends them.
//!
//! ```text
//! each model's requests -> run (a `member` for each model, and their `pool`) -> report
//! ```

mod member;
mod pool;
mod report;
mod run;

use anyhow::{Result, ensure};

use self::member::Workload;
use crate::{
    Options, check_warm_up, experiment,
    manifests::{Manifests, PoolSize},
    traffic,
};

pub fn compare(options: &Options, Manifests { resources, pool }: Manifests) -> Result<String> {
    ensure!(!options.sweep && options.plot.is_none(), "--sweep and --plot take one model, and no EnginePool");
    ensure!(
        pool.is_some() || options.pool_replicas.is_empty(),
        "--pool-replicas needs an EnginePool: give one with --resource"
    );
    let traces = traffic::read_all(&options.trace, &resources, options.align_traces)?;
    let mut workloads = Vec::new();
    for (mut resource, trace) in resources.into_iter().zip(traces) {
        if let Some(target) = options.target_requests {
            resource.settings.target = target.into();
        }
        let slots = resource.slots(pool.as_ref().and_then(|pool| pool.max_num_seqs));
        workloads.push(Workload { resource, trace, experiment: experiment(options, slots) });
    }
    check_warm_up(options, run::last_arrival(&workloads))?;

    let mut sizes = Vec::from_iter(options.pool_replicas.iter().copied().map(PoolSize::Fixed));
    if sizes.is_empty() {
        sizes.extend(pool.map(|pool| pool.size));
    }
    let experiment = experiment(options, None);
    let mut outcomes = vec![run::separate(&experiment, &workloads)];
    for size in sizes {
        outcomes.push(run::pooled(&experiment, &workloads, size, options.load_time));
    }
    if options.json {
        return Ok(serde_json::to_string_pretty(&outcomes)?);
    }
    Ok(report::render(&experiment, options.load_time, &outcomes))
}
