//! What waits for the same engines at the other gateway pods, so that all serve their held calls in one order.
//!
//! A busy pod refills an engine's free slot at once, before a peer's poll can see it, and would starve the peer. But a
//! slot that is left to a peer stays empty until that peer's next poll. So a pod gives way only for a large difference:
//!
//! - Within a team, to a call that is more urgent or much older.
//! - Between teams, to a team that is further behind its share. The pod whose next team has the least lead never gives
//!   way, so some pod always goes on.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    QueuePosition,
    lines::{Lines, TeamShare},
};

/// A call here waits while a peer holds one that arrived more than this much earlier.
const ARRIVAL_ORDER_TOLERANCE: Duration = Duration::from_secs(1);
/// Or while its team is more than this many sequences ahead of the peer's.
const LEAD_TOLERANCE_SEQUENCES: f64 = 2.0;
/// A younger call does not hold up other teams. It has probably left by the time that a peer hears of it.
pub const MIN_REPORTED_WAIT: Duration = Duration::from_millis(200);
/// An older report is ignored, so that a peer that has died delays no call.
const REPORT_MAX_AGE: Duration = Duration::from_millis(500);

/// One backend's queue at one pod.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueReport {
    /// The least lead of the teams that would take a free slot there.
    pub lead: Option<f64>,
    /// By team.
    pub lines: BTreeMap<String, LineReport>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LineReport {
    /// How long ago the call that is first in it arrived.
    pub oldest_held_ms: Option<u64>,
    /// That call's priority.
    pub priority: i64,
    pub share: u32,
    /// The sequences that have left it since calls began to wait.
    pub dispatched: u64,
}

/// By the peer's instance.
#[derive(Default)]
pub struct PeerQueues(HashMap<u64, PeerQueue>);

struct PeerQueue {
    report: QueueReport,
    reported_at: Instant,
    /// Those that must let the peer go first. It is decided when the report is fresh, since leads change fast.
    teams_ahead: Vec<Arc<str>>,
}

impl PeerQueues {
    /// Also adds to the leads in `lines` what the peer has dispatched since its last report.
    pub fn update<Call>(&mut self, instance: u64, report: Option<QueueReport>, lines: &mut Lines<Call>, now: Instant) {
        let earlier = self.0.remove(&instance);
        let Some(report) = report else { return };
        if let Some(earlier) = earlier {
            for (team, latest) in &report.lines {
                let dispatched_before = earlier.report.lines.get(team).map_or(0, |line| line.dispatched);
                let line = lines.line(&TeamShare { name: team.as_str().into(), share: latest.share });
                line.lead += latest.dispatched.saturating_sub(dispatched_before) as f64 / f64::from(line.share);
            }
        }
        let peer_lead = report.lead;
        self.0.insert(instance, PeerQueue { report, reported_at: now, teams_ahead: Vec::new() });
        let held_here = Vec::from_iter(lines.in_order().into_iter().map(|(team, _)| team.clone()));
        lines.measure_from(held_here.iter().map(|team| &**team).chain(self.waiting_teams()));

        let (Some(peer), Some(peer_lead)) = (self.0.get_mut(&instance), peer_lead) else { return };
        for (team, line) in lines.iter() {
            if (line.lead - peer_lead) * f64::from(line.share) > LEAD_TOLERANCE_SEQUENCES {
                peer.teams_ahead.push(team.clone());
            }
        }
    }

    pub fn remove_stale(&mut self, now: Instant) {
        self.0.retain(|_, peer| now - peer.reported_at < REPORT_MAX_AGE);
    }

    pub fn hold_any_call(&self) -> bool {
        self.lines().any(|(_, line)| line.oldest_held_ms.is_some())
    }

    pub fn waiting_teams(&self) -> impl Iterator<Item = &str> {
        let has_waited = |held_ms| Duration::from_millis(held_ms) >= MIN_REPORTED_WAIT;
        self.lines().filter(move |(_, line)| line.oldest_held_ms.is_some_and(has_waited)).map(|(team, _)| &**team)
    }

    /// Whether a peer holds an earlier call of the same team, or a reply that has begun.
    pub fn hold_earlier_call(&self, team: &str, position: QueuePosition) -> bool {
        for peer in self.0.values() {
            for (peer_team, line) in &peer.report.lines {
                let held_for = line.oldest_held_ms.map(Duration::from_millis);
                let Some(arrived_at) = held_for.and_then(|held_for| peer.reported_at.checked_sub(held_for)) else {
                    continue;
                };
                let is_in_same_order = peer_team == team || line.priority == QueuePosition::FRONT;
                let is_earlier =
                    (line.priority, arrived_at + ARRIVAL_ORDER_TOLERANCE) < (position.priority, position.arrived_at);
                if is_in_same_order && is_earlier {
                    return true;
                }
            }
        }
        false
    }

    /// Whether this call must let a peer's call go first, for either reason.
    pub fn go_first(&self, team: &Arc<str>, position: QueuePosition) -> bool {
        let is_ahead = !position.is_at_front() && self.0.values().any(|peer| peer.teams_ahead.contains(team));
        is_ahead || self.hold_earlier_call(team, position)
    }

    fn lines(&self) -> impl Iterator<Item = (&String, &LineReport)> {
        self.0.values().flat_map(|peer| &peer.report.lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is its team, for how long its first call has been held, and what it has dispatched.
    fn report(lead: Option<f64>, lines: &[(&str, Option<u64>, u64)]) -> Option<QueueReport> {
        let line = |&(team, oldest_held_ms, dispatched): &(&str, _, _)| {
            (team.to_owned(), LineReport { oldest_held_ms, priority: 0, share: 1, dispatched })
        };
        Some(QueueReport { lead, lines: lines.iter().map(line).collect() })
    }

    #[test]
    fn a_peers_call_goes_first_if_it_is_over_a_second_older_and_the_report_is_fresh() {
        let start = Instant::now();
        let at_ms = |ms| start + Duration::from_millis(ms);
        let call = |priority, ms| QueuePosition::new(priority, at_ms(ms));
        let mut peers = PeerQueues::default();
        peers.update(7, report(None, &[("a", Some(2000), 0)]), &mut Lines::<()>::new(), at_ms(2000));

        peers.remove_stale(at_ms(2499));
        assert!(!peers.hold_earlier_call("a", call(0, 1000)));
        assert!(peers.hold_earlier_call("a", call(0, 1001)));
        assert!(!peers.hold_earlier_call("other team", call(0, 1001)));

        assert!(!peers.hold_earlier_call("a", call(-1, 2000)));
        assert!(peers.hold_earlier_call("a", call(1, 0)));

        peers.remove_stale(at_ms(2500));
        assert!(!peers.hold_earlier_call("a", call(0, 1001)));
    }

    #[test]
    fn a_team_that_is_ahead_waits_until_the_peer_has_served_the_one_that_is_behind() {
        let now = Instant::now();
        let ours = TeamShare { name: "ours".into(), share: 1 };
        let position = QueuePosition::new(0, now);
        let mut lines = Lines::new();
        lines.line(&ours).held.insert(position, ());
        lines.charge("ours", 5);
        let mut peers = PeerQueues::default();
        let mut must_wait_after = |dispatched| {
            peers.update(7, report(Some(0.0), &[("theirs", Some(300), dispatched)]), &mut lines, now);
            peers.go_first(&ours.name, position)
        };
        assert_eq!([100, 102, 103].map(&mut must_wait_after), [true, true, false]);
    }
}
