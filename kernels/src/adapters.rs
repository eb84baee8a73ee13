//! Low-rank adapters (LoRA) of a linear layer: `out += scale * B * (A * input)`.
//!
//! A layer has a fixed number of slots, and each sequence of a batch names one or none. Multiplying by `A` is called
//! shrinking, and by `B` expanding.

use std::collections::BTreeMap;

use crate::{Batch, HostMatrix};

/// Ranks are padded with zeros to a multiple of this.
pub(crate) const RANK_STEP: usize = 16;

#[derive(Clone, Debug)]
pub struct AdapterShape {
    pub inputs: usize,
    /// The layer stacks modules with this many outputs each. Each has its own `A` and `B`.
    pub part_outputs: Vec<usize>,
    pub max_rank: usize,
    pub num_slots: usize,
}

impl AdapterShape {
    pub(crate) fn padded_rank(&self) -> usize {
        self.max_rank.next_multiple_of(RANK_STEP)
    }

    pub(crate) fn outputs(&self) -> usize {
        self.part_outputs.iter().sum()
    }

    pub(crate) fn first_output(&self, part: usize) -> usize {
        self.part_outputs[..part].iter().sum()
    }

    /// Of the buffer between shrinking and expanding.
    pub fn shrunk_width(&self) -> usize {
        self.part_outputs.len() * self.padded_rank()
    }

    /// Of all slots, in 16 bits.
    pub fn num_bytes(&self) -> usize {
        let per_rank = self.part_outputs.len() * self.inputs + self.outputs();
        self.num_slots * self.padded_rank() * per_rank * size_of::<u16>()
    }

    pub(crate) fn assert_fits(&self, parts: &[Option<LowRank>]) {
        assert_eq!(parts.len(), self.part_outputs.len());
        for (part, &outputs) in parts.iter().zip(&self.part_outputs) {
            let Some(LowRank { a, b, .. }) = part else { continue };
            assert!(b.columns <= self.max_rank && a.rows().len() == b.columns);
            assert!(a.columns == self.inputs && b.rows().len() == outputs);
        }
    }
}

/// One adapter's change to one module.
#[derive(Clone, Copy)]
pub struct LowRank<'a> {
    /// A row for each rank.
    pub a: HostMatrix<'a>,
    /// A column for each rank.
    pub b: HostMatrix<'a>,
    pub scale: f32,
}

/// Rows of a batch that use one slot.
pub struct AdapterRows {
    pub slot: usize,
    pub rows: Vec<usize>,
}

/// In groups of up to `max_rows`.
pub(crate) fn rows_by_adapter(batch: &Batch, max_rows: usize) -> Vec<AdapterRows> {
    let mut by_slot = BTreeMap::<usize, Vec<usize>>::new();
    for span in &batch.spans {
        if let Some(slot) = span.adapter_slot {
            by_slot.entry(slot).or_default().extend(span.rows.clone());
        }
    }
    let mut groups = Vec::new();
    for (slot, rows) in by_slot {
        groups.extend(rows.chunks(max_rows).map(|rows| AdapterRows { slot, rows: rows.to_vec() }));
    }
    groups
}
