//! `top`: each resource's requests, replicas and latencies, live or once.

mod history;
mod live;
mod report;
mod screen;

use std::io::{IsTerminal, Write, stdin, stdout};

use anyhow::Result;
use clap::{Args, ValueEnum};

use self::history::History;
use self::report::Report;
use crate::cluster::{Cluster, resource_name};
use crate::snapshot::{Scope, Snapshot};

#[derive(Args)]
pub struct TopArgs {
    /// Show only this InferenceDeployment. The live view then opens on its pods
    #[arg(value_parser = resource_name, conflicts_with = "all_namespaces")]
    name: Option<String>,
    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Print once in this form, even to a terminal. Latencies are then those since each pod started
    #[arg(short, long, value_enum, ignore_case = true, value_name = "FORMAT")]
    output: Option<Output>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    #[value(alias = "wide")]
    Table,
    Json,
}

pub async fn run(cluster: Cluster, args: TopArgs) -> Result<()> {
    let scope = match args.name {
        Some(name) => Scope::Named(name),
        None if args.all_namespaces => Scope::AllNamespaces,
        None => Scope::Namespace,
    };
    // Before the screen is taken over, so that a mistake is one line.
    let snapshot = Snapshot::take(&cluster, &scope).await?;
    let has_terminal =
        stdin().is_terminal() && stdout().is_terminal() && std::env::var("TERM").as_deref() != Ok("dumb");
    if args.output.is_none() && has_terminal {
        return live::run(cluster, scope, snapshot);
    }

    let report = Report::new(&snapshot, &History::since_pods_started(&snapshot));
    if let Some(note) = report.note() {
        eprintln!("note: {note}");
    }
    match (args.output, &report.resources[..]) {
        (Some(Output::Json), resources) => writeln!(stdout(), "{}", serde_json::to_string_pretty(resources)?)?,
        (_, []) => eprintln!("{}", nothing_found(&cluster, &scope)),
        _ => write_table(report.table(matches!(scope, Scope::AllNamespaces)))?,
    }
    Ok(())
}

fn nothing_found(cluster: &Cluster, scope: &Scope) -> String {
    match scope {
        Scope::AllNamespaces => "The cluster has no InferenceDeployment.".into(),
        _ => format!("Namespace {} has no InferenceDeployment. -A shows every namespace.", cluster.namespace),
    }
}

fn write_table(rows: Vec<Vec<String>>) -> std::io::Result<()> {
    let mut table = tabwriter::TabWriter::new(stdout()).padding(3);
    for row in rows {
        writeln!(table, "{}", row.join("\t"))?;
    }
    table.flush()
}
