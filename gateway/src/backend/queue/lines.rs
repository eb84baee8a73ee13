//! A line of held calls for each team, and whose turn it is. This is start-time fair queuing. No I/O, and no clock.
//!
//! A team's *lead* is how far its service is ahead of the others'. Each sequence that leaves adds 1 / share, and the
//! team with the least lead goes next. With shares of 3 and 1 the order is A B A A, A B A A. The least lead of the teams
//! that wait is kept at 0, and none is below that. So a team that was idle goes next, but has saved nothing up.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use super::QueuePosition;

/// The default is the one team of a gateway that tells no teams apart.
#[derive(Clone)]
pub struct TeamShare {
    pub name: Arc<str>,
    pub share: u32,
}

impl Default for TeamShare {
    fn default() -> Self {
        Self { name: Arc::default(), share: 1 }
    }
}

pub struct Line<Call> {
    pub held: BTreeMap<QueuePosition, Call>,
    pub share: u32,
    pub lead: f64,
    /// The sequences that have left here since calls began to wait. Peers count them too.
    pub dispatched: u64,
}

pub struct Lines<Call>(BTreeMap<Arc<str>, Line<Call>>);

impl<Call> Lines<Call> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Line<Call>)> {
        self.0.iter()
    }

    pub fn num_held(&self) -> usize {
        self.0.values().map(|line| line.held.len()).sum()
    }

    pub fn holds(&self, team: &str, position: QueuePosition) -> bool {
        self.0.get(team).is_some_and(|line| line.held.contains_key(&position))
    }

    pub fn line(&mut self, team: &TeamShare) -> &mut Line<Call> {
        let new_line = || Line { held: BTreeMap::new(), share: 1, lead: 0.0, dispatched: 0 };
        let line = self.0.entry(team.name.clone()).or_insert_with(new_line);
        line.share = team.share.max(1);
        line
    }

    pub fn remove(&mut self, team: &str, position: QueuePosition) -> Option<Call> {
        self.0.get_mut(team)?.held.remove(&position)
    }

    /// The lines that hold a call, beginning with the one whose turn it is.
    pub fn in_order(&self) -> Vec<(&Arc<str>, &Line<Call>)> {
        let key = |line: &Line<Call>| (line.lead, line.held.keys().next().copied());
        let mut lines = Vec::from_iter(self.0.iter().filter(|(_, line)| !line.held.is_empty()));
        lines.sort_by(|(_, one), (_, other)| key(one).partial_cmp(&key(other)).unwrap_or(Ordering::Equal));
        lines
    }

    /// The line that is the longest for its share, if that is longer than this team's. A line's first call does not count, so
    /// that no team loses its only held call.
    pub fn longer_than(&mut self, team: &str) -> Option<&mut Line<Call>> {
        let length = |line: &Line<Call>| line.held.len().saturating_sub(1) as f64 / f64::from(line.share);
        let own_length = self.0.get(team).map_or(0.0, length);
        let longest = self.0.values_mut().max_by(|one, other| length(one).total_cmp(&length(other)))?;
        (length(longest) > own_length).then_some(longest)
    }

    /// Counts sequences that have left this team's line here.
    pub fn charge(&mut self, team: &str, sequences: u32) {
        if let Some(line) = self.0.get_mut(team) {
            line.lead += f64::from(sequences) / f64::from(line.share);
            line.dispatched += u64::from(sequences);
        }
    }

    pub fn lead(&self, team: &str) -> f64 {
        self.0.get(team).map_or(0.0, |line| line.lead)
    }

    /// Subtracts the least lead among these teams from every lead.
    pub fn measure_from<'a>(&mut self, waiting_teams: impl Iterator<Item = &'a str>) {
        let Some(least) = waiting_teams.map(|team| self.lead(team)).min_by(f64::total_cmp) else { return };
        for line in self.0.values_mut() {
            line.lead = (line.lead - least).max(0.0);
        }
    }

    /// For when no call waits: what a team used while there was room is not held against it.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
