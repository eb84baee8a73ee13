//! The outcomes as a table for a terminal.

use crate::replay::{Experiment, Outcome};

pub fn render(experiment: &Experiment, rows: &[Outcome]) -> String {
    let requests = rows.first().map_or(0, |row| row.requests);
    let mut text = format!("{requests} request{}; {experiment}\n\n", if requests == 1 { "" } else { "s" });
    text += "policy    target  mean replicas  peak     late  p95 first token  scalings";
    for row in rows {
        let p95 = seconds_or_never(row.p95_time_to_first_token_ms);
        let policy = row.policy.name();
        let late = 100.0 * row.late_fraction;
        let Outcome { target_requests: target, mean_replicas: mean, peak_replicas: peak, scalings, .. } = row;
        text += &format!("\n{policy:<8}  {target:>6}  {mean:>13.2}  {peak:>4}  {late:>6.2}%  {p95:>15}  {scalings:>8}");
    }
    text
}

pub fn seconds_or_never(milliseconds: Option<f64>) -> String {
    match milliseconds {
        Some(milliseconds) => format!("{:.2} s", milliseconds / 1e3),
        None => "never".into(),
    }
}
