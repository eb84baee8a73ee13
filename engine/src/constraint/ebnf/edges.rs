//! How each part of a grammar can begin and end.

use std::collections::{BTreeSet, VecDeque};

use super::read::{Letters, Part};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Edges {
    /// It leads to no recursion.
    pub is_regular: bool,
    may_be_empty: bool,
    first: Letters,
    /// The letters with which a whole match may go on.
    pub going_on: Letters,
}

impl Edges {
    /// Each field only ever grows, so this ends. A part on a cycle never finds all of its items regular.
    pub fn of_each(parts: &[Part]) -> Vec<Self> {
        let mut users = vec![BTreeSet::new(); parts.len()];
        for (user, part) in parts.iter().enumerate() {
            part.items().iter().for_each(|&item| _ = users[item].insert(user));
        }
        let mut edges = vec![Self::default(); parts.len()];
        let (mut queue, mut is_queued) = (VecDeque::from_iter(0..parts.len()), vec![true; parts.len()]);
        while let Some(at) = queue.pop_front() {
            is_queued[at] = false;
            let found = Self::of(&parts[at], &edges);
            if std::mem::replace(&mut edges[at], found) != found {
                queue.extend(users[at].iter().filter(|&&user| !std::mem::replace(&mut is_queued[user], true)));
            }
        }
        edges
    }

    fn of(part: &Part, known: &[Self]) -> Self {
        let items = part.items().iter().map(|&item| known[item]);
        let nothing = Self { is_regular: true, ..Self::default() };
        let edges = match *part {
            Part::Word { first, .. } => Self { first, ..nothing },
            Part::All(_) => items.fold(Self { may_be_empty: true, ..nothing }, Self::then),
            Part::Any(_) => items.fold(nothing, Self::or),
            Part::Repeat { item: [item], least, most } => {
                let once = known[item];
                let again = if most == Some(least) || most == Some(1) { 0 } else { once.first };
                Self { may_be_empty: once.may_be_empty || least == 0, going_on: once.going_on | again, ..once }
            }
        };
        Self { going_on: edges.going_on | if edges.may_be_empty { edges.first } else { 0 }, ..edges }
    }

    fn then(self, next: Self) -> Self {
        let may_still_be_first = next.may_be_empty || self.going_on & next.first != 0;
        Self {
            is_regular: self.is_regular && next.is_regular,
            may_be_empty: self.may_be_empty && next.may_be_empty,
            first: self.first | if self.may_be_empty { next.first } else { 0 },
            going_on: next.going_on | if may_still_be_first { self.going_on } else { 0 },
        }
    }

    fn or(self, other: Self) -> Self {
        Self {
            is_regular: self.is_regular && other.is_regular,
            may_be_empty: self.may_be_empty || other.may_be_empty,
            first: self.first | other.first,
            going_on: self.going_on | other.going_on,
        }
    }
}

/// Each item of `part` with the letters that may follow it, where `follow` may follow the part.
pub fn follows(part: &Part, edges: &[Edges], mut follow: Letters) -> Vec<(usize, Letters)> {
    let with_follow = |&item: &usize| {
        let Edges { first, may_be_empty, .. } = edges[item];
        match part {
            Part::All(_) => {
                let before = first | if may_be_empty { follow } else { 0 };
                (item, std::mem::replace(&mut follow, before))
            }
            Part::Repeat { most, .. } if *most != Some(1) => (item, follow | first),
            _ => (item, follow),
        }
    };
    let mut items: Vec<_> = part.items().iter().rev().map(with_follow).collect();
    items.reverse();
    items
}
