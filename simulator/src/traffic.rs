//! From the `--trace` flags to each resource's requests, all on one clock.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::SignedDuration;

use crate::{
    read,
    resource::Resource,
    trace::{self, MAX_TRACE_LENGTH, Request, Row},
};

/// For each resource, in order of arrival.
pub fn read_all(flags: &[PathBuf], resources: &[Resource], align: bool) -> Result<Vec<Vec<Request>>> {
    let mut rows = Vec::new();
    for flag in flags {
        let (name, file) = split_name(flag);
        let owner = name.map(|name| find(resources, name)).transpose();
        let owner = owner.with_context(|| format!("--trace {}", flag.display()))?;
        rows.extend(read(file, |text| assign(trace::parse(text)?, owner, resources, align))?);
    }
    rows.sort_by_key(|(_, row)| row.time);
    let start = rows.first().map_or(SignedDuration::ZERO, |(_, first)| first.time);

    let mut traces = vec![Vec::new(); resources.len()];
    for (owner, row) in rows {
        ensure!(
            row.time - start <= MAX_TRACE_LENGTH,
            "the traces lie more than 31 days apart: --align-traces starts each at its first request"
        );
        traces[owner].push(row.request(start));
    }
    Ok(traces)
}

/// `NAME=FILE`, unless a file has that whole name.
fn split_name(flag: &Path) -> (Option<&str>, &Path) {
    match flag.to_str().and_then(|text| text.split_once('=')) {
        Some((name, file)) if !flag.exists() => (Some(name), Path::new(file)),
        _ => (None, flag),
    }
}

/// Gives each row of a file the index of its resource. `owner` is that of the whole file, if the flag names one.
fn assign(rows: Vec<Row>, owner: Option<usize>, resources: &[Resource], align: bool) -> Result<Vec<(usize, Row)>> {
    let start = rows.first().map_or(SignedDuration::ZERO, |first| first.time);
    let mut assigned = Vec::new();
    for mut row in rows {
        let index = match (owner, &row.model) {
            (Some(index), _) => index,
            (None, _) if resources.len() == 1 => 0,
            (None, Some(model)) => find(resources, model).with_context(|| format!("line {}", row.line))?,
            (None, None) => bail!("line {} names no model: give it a `model`, or write --trace NAME=FILE", row.line),
        };
        if align {
            row.time -= start;
        }
        assigned.push((index, row));
    }
    Ok(assigned)
}

/// By the resource's name, or else by the name that it serves.
fn find(resources: &[Resource], name: &str) -> Result<usize> {
    if let Some(index) = resources.iter().position(|resource| resource.name.eq_ignore_ascii_case(name)) {
        return Ok(index);
    }
    let serving = (0..resources.len()).filter(|&index| resources[index].served_name.eq_ignore_ascii_case(name));
    match Vec::from_iter(serving)[..] {
        [index] => Ok(index),
        [] => bail!("no InferenceDeployment is named or serves {name:?}: give it with --resource"),
        _ => bail!("several InferenceDeployments serve {name:?}: use the metadata.name of one"),
    }
}
