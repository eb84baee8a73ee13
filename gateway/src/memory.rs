//! Counts bytes against a limit, so that no model and no team of a shared gateway can take all of it.
//!
//! A part's bytes count once for itself and once for each whole that it is in. With a limit of 300, a lone model stops
//! at 150, and a second can then have 75: each leaves as much as it takes.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

#[derive(Default)]
pub struct MemoryUse {
    /// Its parts' bytes included.
    used_bytes: AtomicUsize,
    parent: Option<Arc<MemoryUse>>,
    parts: Mutex<HashMap<String, Weak<MemoryUse>>>,
}

/// Bytes that count until this is dropped.
pub struct Reservation {
    memory: Arc<MemoryUse>,
    num_bytes: usize,
}

impl MemoryUse {
    /// All who ask for the same name get the same part.
    pub fn part(self: &Arc<Self>, name: &str) -> Arc<Self> {
        let mut parts = self.parts.lock();
        if let Some(part) = parts.get(name).and_then(Weak::upgrade) {
            return part;
        }
        parts.retain(|_, part| part.strong_count() > 0);
        let part = Arc::new(Self { parent: Some(self.clone()), ..Self::default() });
        parts.insert(name.to_owned(), Arc::downgrade(&part));
        part
    }

    /// The figure to compare with a limit.
    pub fn counted_bytes(&self) -> usize {
        self.levels().map(|level| level.used_bytes.load(Relaxed)).sum()
    }

    /// The bytes in use at the root of the tree.
    pub fn bytes_in_all(&self) -> usize {
        self.levels().last().map_or(0, |root| root.used_bytes.load(Relaxed))
    }

    fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.parent.as_deref())
    }
}

impl Reservation {
    pub fn empty(memory: &Arc<MemoryUse>) -> Self {
        Self { memory: memory.clone(), num_bytes: 0 }
    }

    pub fn num_bytes(&self) -> usize {
        self.num_bytes
    }

    pub fn memory(&self) -> &MemoryUse {
        &self.memory
    }

    pub fn resize(&mut self, num_bytes: usize) {
        for level in self.memory.levels() {
            // For a smaller size the sum wraps around, which subtracts.
            level.used_bytes.fetch_add(num_bytes.wrapping_sub(self.num_bytes), Relaxed);
        }
        self.num_bytes = num_bytes;
    }

    /// False, and nothing changes, if that would pass the limit.
    pub fn try_resize(&mut self, num_bytes: usize, limit: usize) -> bool {
        let before = self.num_bytes;
        self.resize(num_bytes);
        let fits = self.memory.counted_bytes() <= limit;
        if !fits {
            self.resize(before);
        }
        fits
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(memory: &Arc<MemoryUse>) -> Reservation {
        let mut reservation = Reservation::empty(memory);
        while reservation.try_resize(reservation.num_bytes() + 1, 300) {}
        reservation
    }

    #[test]
    fn a_whole_may_take_the_limit_and_a_part_leaves_room_for_the_others() {
        let all = Arc::<MemoryUse>::default();
        assert_eq!(take_all(&all).num_bytes(), 300);
        let models = ["a", "b", "a"].map(|name| take_all(&all.part(name)));
        assert_eq!(models.each_ref().map(Reservation::num_bytes), [150, 75, 0]);
        drop(models);

        let teams = [("a", "x"), ("a", "y"), ("b", "x")].map(|(model, team)| take_all(&all.part(model).part(team)));
        assert_eq!(teams.each_ref().map(Reservation::num_bytes), [100, 33, 55]);
        drop(teams);
        assert_eq!(all.counted_bytes(), 0);
    }
}
