//! The device's address space.
//!
//! An address has an allocation's number in its high bits and an offset in its low bits.
//! Numbers are never reused and allocations lie far apart, so a stray or stale pointer cannot land in live memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use super::allocation::Allocation;
use crate::fault::{Checked, Fault, FaultKind};
use crate::lock::lock;

const OFFSET_BITS: u32 = 40;
/// In the middle of its span, so that an underrun names the right allocation, and no better aligned than CUDA promises.
const FIRST_BYTE: u64 = (1 << (OFFSET_BITS - 1)) + 256;

#[inline(always)]
fn split(address: u64) -> (u64, i64) {
    (address >> OFFSET_BITS, (address % (1 << OFFSET_BITS)) as i64 - FIRST_BYTE as i64)
}

#[derive(Default)]
struct Table {
    live: HashMap<u64, (usize, Arc<Mutex<Allocation>>)>,
    last_number: u64,
    used_bytes: usize,
}

pub struct Heap {
    capacity_bytes: usize,
    table: Mutex<Table>,
}

impl Heap {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { capacity_bytes, table: Mutex::default() }
    }

    pub fn free_bytes(&self) -> usize {
        self.capacity_bytes - lock(&self.table).used_bytes
    }

    /// None if it does not fit.
    pub fn allocate(&self, num_bytes: usize) -> Option<u64> {
        let mut table = lock(&self.table);
        if num_bytes > self.capacity_bytes - table.used_bytes {
            return None;
        }
        let allocation = Allocation::new(num_bytes)?;
        table.used_bytes += num_bytes;
        table.last_number += 1;
        let number = table.last_number;
        table.live.insert(number, (num_bytes, Arc::new(Mutex::new(allocation))));
        Some((number << OFFSET_BITS) + FIRST_BYTE)
    }

    /// None if no live allocation starts there.
    pub fn size_of(&self, address: u64) -> Option<usize> {
        let (number, 0) = split(address) else { return None };
        lock(&self.table).live.get(&number).map(|&(num_bytes, _)| num_bytes)
    }

    /// The bytes freed, or None if no live allocation starts there.
    pub fn free(&self, address: u64) -> Option<usize> {
        let (number, 0) = split(address) else { return None };
        let mut table = lock(&self.table);
        let (num_bytes, _) = table.live.remove(&number)?;
        table.used_bytes -= num_bytes;
        Some(num_bytes)
    }

    pub fn read(&self, address: u64, num_bytes: usize) -> Checked<Vec<u8>> {
        self.with(address, |allocation, offset| allocation.read(offset, num_bytes).map(Vec::from))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Checked {
        self.with(address, |allocation, offset| allocation.write(offset, bytes))
    }

    pub fn fill(&self, address: u64, num_bytes: usize, byte: u8) -> Checked {
        self.with(address, |allocation, offset| allocation.fill(offset, num_bytes, byte))
    }

    fn with<T>(&self, address: u64, action: impl FnOnce(&mut Allocation, i64) -> Checked<T>) -> Checked<T> {
        self.with_locked([address], |global| {
            let (allocation, offset) = global.find(address)?;
            action(allocation, offset)
        })
    }

    /// Gives `action` sole use of the allocations that `pointers` point into. Launches on other memory run meanwhile.
    pub(crate) fn with_locked<T>(
        &self,
        pointers: impl IntoIterator<Item = u64>,
        action: impl FnOnce(&mut Global) -> T,
    ) -> T {
        let table = lock(&self.table);
        // Sorted, so that two launches cannot each hold what the other waits for.
        let mut wanted = BTreeMap::new();
        for pointer in pointers {
            let (number, _) = split(pointer);
            if let Some((_, allocation)) = table.live.get(&number) {
                wanted.insert(number, Arc::clone(allocation));
            }
        }
        drop(table);
        let held = wanted.iter().map(|(&number, allocation)| (number, lock(allocation))).collect();
        action(&mut Global { heap: self, held })
    }

    #[cold]
    fn fault_at(&self, address: u64) -> Box<Fault> {
        let table = lock(&self.table);
        let (number, _) = split(address);
        if (1..=table.last_number).contains(&number) && !table.live.contains_key(&number) {
            return FaultKind::UseAfterFree.because(format!("global address {address:#x}"));
        }
        FaultKind::OutOfBounds.because(format!("global address {address:#x} is in no allocation that was passed"))
    }
}

/// The global memory that one launch can reach.
pub struct Global<'a> {
    heap: &'a Heap,
    held: Vec<(u64, MutexGuard<'a, Allocation>)>,
}

impl Global<'_> {
    #[inline(always)]
    pub fn find(&mut self, address: u64) -> Checked<(&mut Allocation, i64)> {
        let (number, offset) = split(address);
        match self.held.iter_mut().find(|(held, _)| *held == number) {
            Some((_, allocation)) => Ok((allocation, offset)),
            None => Err(self.heap.fault_at(address)),
        }
    }
}
