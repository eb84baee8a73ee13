//! A batch as the kernels read it: five lists of 32-bit words, uploaded in one copy.

use super::device::{Address, Allocation, Device};
use crate::{BLOCK_TOKENS, Batch, Result};

/// Enough for the block tables of 256 sequences of 128,000 tokens. More only costs recording the graphs again.
const INITIAL_BYTES: usize = 8 << 20;
/// The most rows in one run of the prefill kernel.
pub const RUN_ROWS: usize = 64;
/// A `Row` that kernels compute and that touches no cache: token, position, slot, table.
const PADDING_ROW: [i32; 4] = [0, -1, -1, 0];

/// The row count that a decode step is padded to. Few sizes mean few graphs.
pub fn bucket(rows: usize) -> usize {
    if rows <= 16 { rows.next_power_of_two() } else { rows.next_multiple_of(16) }
}

#[derive(Clone, Copy, Default)]
pub struct List {
    pub address: Address,
    pub len: usize,
}

/// All that a recorded decode step depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub address: Address,
    pub rows: usize,
}

pub struct Step {
    memory: Allocation,
    /// `Some` when every sequence decodes and the lists are padded.
    num_unpadded_rows: Option<usize>,
    pub rows: List,
    pub runs: List,
    pub decoding_rows: List,
    pub scored_rows: List,
    /// Last, because it is the only list whose length a replay may change.
    pub tables: List,
}

impl Step {
    pub fn new(device: &Device) -> Result<Self> {
        let [rows, runs, decoding_rows, scored_rows, tables] = Default::default();
        let memory = device.allocate(INITIAL_BYTES)?;
        Ok(Self { memory, num_unpadded_rows: None, rows, runs, decoding_rows, scored_rows, tables })
    }

    pub fn num_unpadded_rows(&self) -> Option<usize> {
        self.num_unpadded_rows
    }

    pub fn replayable_shape(&self) -> Option<Shape> {
        self.num_unpadded_rows.map(|_| Shape { address: self.memory.address, rows: self.rows.len })
    }

    pub fn upload(&mut self, device: &Device, batch: &Batch) -> Result<()> {
        let [mut rows, mut runs, mut decoding_rows, mut tables]: [Vec<i32>; 4] = Default::default();
        for span in &batch.spans {
            for row in span.rows.clone() {
                let position = span.position(row);
                rows.extend(
                    [batch.tokens[row] as usize, position, span.slot(position), tables.len()].map(|n| n as i32),
                );
            }
            let num_blocks = (span.first_position + span.rows.len()).div_ceil(BLOCK_TOKENS);
            tables.extend(span.blocks[..num_blocks].iter().map(|&block| block as i32));
            if span.rows.len() == 1 {
                decoding_rows.push(span.rows.start as i32);
            } else {
                // Late rows see the most, so they start first and the short blocks fill in at the end.
                let firsts = span.rows.clone().step_by(RUN_ROWS).rev();
                runs.extend(firsts.flat_map(|first| [first as i32, (span.rows.end - first).min(RUN_ROWS) as i32]));
            }
        }
        let mut scored_rows: Vec<i32> = batch.scored_rows.iter().map(|&row| row as i32).collect();
        let num_rows = batch.tokens.len();
        self.num_unpadded_rows = (runs.is_empty() && scored_rows.len() == num_rows && num_rows > 0).then_some(num_rows);
        for padding in self.num_unpadded_rows.map_or(0..0, |rows| rows..bucket(rows)) {
            rows.extend(PADDING_ROW);
            decoding_rows.push(padding as i32);
            scored_rows.push(padding as i32);
        }

        // The widest items come first, which aligns them all.
        let words = [&rows[..], &runs, &decoding_rows, &scored_rows, &tables].concat();
        device.reserve(&mut self.memory, size_of_val(&words[..]))?;
        let mut address = self.memory.address;
        let mut place = |list: &[i32], item_words: usize| {
            let placed = List { address, len: list.len() / item_words };
            address += size_of_val(list) as Address;
            placed
        };
        (self.rows, self.runs) = (place(&rows, PADDING_ROW.len()), place(&runs, 2));
        (self.decoding_rows, self.scored_rows) = (place(&decoding_rows, 1), place(&scored_rows, 1));
        self.tables = place(&tables, 1);
        device.copy_in(&words, &mut self.memory, 0)
    }
}
