//! Which adapters are on the device, and whose turn it is when more are wanted than there are slots.
//!
//! A slot is taken from its adapter only while no sequence runs in it. So that this comes about, a slot *closes* when
//! another adapter waits: it then admits only the sequences that had arrived when its adapter got it. With one slot and
//! arrivals for A, B, A, B, both of A's thus run together, then both of B's, and A's later ones wait for those.

use super::SequenceId;

/// Differs for each loading of an adapter, whatever its name.
pub type LoraId = u64;

#[derive(Clone, Copy, Default)]
struct Slot {
    lora: Option<LoraId>,
    num_running: usize,
    /// The newest sequence when the adapter got the slot.
    given_at: SequenceId,
    /// When a sequence last left it, on a count of such events.
    used_at: u64,
}

pub struct SlotAssignments {
    slots: Vec<Slot>,
    num_releases: u64,
}

/// Goes through the waiting sequences in their order of service, to find the first that may start.
pub struct Admission<'a> {
    slots: &'a [Slot],
    /// The adapters that were found waiting for a slot. Each closes one.
    waiting: Vec<LoraId>,
}

impl SlotAssignments {
    pub fn new(num_slots: usize) -> Self {
        Self { slots: vec![Slot::default(); num_slots], num_releases: 0 }
    }

    pub fn admission(&self) -> Admission<'_> {
        Admission { slots: &self.slots, waiting: Vec::new() }
    }

    /// `slot` came from [`Admission::slot_for`]. Returns whether the adapter must be written to it.
    pub fn take(&mut self, slot: usize, lora: LoraId, newest: SequenceId) -> bool {
        let slot = &mut self.slots[slot];
        slot.num_running += 1;
        let is_new = slot.lora.replace(lora) != Some(lora);
        if is_new {
            slot.given_at = newest;
        }
        is_new
    }

    pub fn release(&mut self, slot: usize) {
        self.num_releases += 1;
        self.slots[slot].num_running -= 1;
        self.slots[slot].used_at = self.num_releases;
    }

    pub fn loras(&self) -> Vec<LoraId> {
        self.slots.iter().filter_map(|slot| slot.lora).collect()
    }
}

impl Admission<'_> {
    /// `None` if the sequence must wait.
    pub fn slot_for(&mut self, lora: LoraId, id: SequenceId) -> Option<usize> {
        if let Some(own) = self.slots.iter().position(|slot| slot.lora == Some(lora)) {
            return (id <= self.slots[own].given_at || !self.is_closed(own)).then_some(own);
        }
        let idle = (0..self.slots.len()).filter(|&index| self.slots[index].num_running == 0);
        let longest_unused = idle.min_by_key(|&index| self.slots[index].used_at);
        if longest_unused.is_none() && self.waiting.len() < self.slots.len() && !self.waiting.contains(&lora) {
            self.waiting.push(lora);
        }
        longest_unused
    }

    /// Those that have been held the longest close first.
    fn is_closed(&self, index: usize) -> bool {
        let age = |index: usize| (self.slots[index].given_at, index);
        (0..self.slots.len()).filter(|&other| age(other) < age(index)).count() < self.waiting.len()
    }
}
