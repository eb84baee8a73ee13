use std::ops::Range;

use crate::{EncoderRow, Pick};

/// Tokens in one block of the KV cache.
pub const BLOCK_TOKENS: usize = 16;

/// The tokens of one step, a row each, sequence after sequence.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub tokens: Vec<u32>,
    pub spans: Vec<Span>,
    /// The rows whose logits are wanted.
    pub scored_rows: Vec<usize>,
    /// The rows whose token the host does not know yet. Their entries in `tokens` mean nothing.
    pub picked_rows: Vec<PickedRow>,
    /// One for each row if the model is an encoder, and else none.
    pub encoder_rows: Vec<EncoderRow>,
}

/// A row whose token comes from the pick that has been started and not yet finished.
#[derive(Clone, Copy, Debug)]
pub struct PickedRow {
    pub row: usize,
    /// Which of that pick's choices gives it.
    pub pick_index: usize,
}

/// One sequence's rows in a [`Batch`].
#[derive(Clone, Debug)]
pub struct Span {
    pub rows: Range<usize>,
    /// The position of the first row. All earlier positions are in the cache.
    pub first_position: usize,
    pub cache: CacheSlots,
    /// Of the adapter that its rows use.
    pub adapter_slot: Option<usize>,
}

/// Where one sequence's history lies on the device.
#[derive(Clone, Debug, Default)]
pub struct CacheSlots {
    /// One for each [`crate::CacheGroup`].
    pub tables: Vec<BlockTable>,
    /// If the model has recurrent layers.
    pub state: Option<StateSlots>,
}

/// The pages of one group's blocks, block after block. A block is [`BLOCK_TOKENS`] positions.
#[derive(Clone, Debug, Default)]
pub struct BlockTable {
    /// Those of the first blocks, which have left the window and are not listed.
    pub num_freed_pages: usize,
    pub pages: Vec<u32>,
}

/// A span goes on from the state in `source`, and leaves its own in `target`. No other span of the batch uses `target`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StateSlots {
    /// `None` at the start of a sequence, where the state is all zeros.
    pub source: Option<u32>,
    pub target: u32,
    /// The span is one row that the state has taken in already. A state cannot be rewound, so the row only reads it.
    pub repeats_row: bool,
}

impl CacheSlots {
    /// For a cache with one group, whose blocks are a page each.
    pub fn of_blocks(blocks: &[u32]) -> Self {
        Self { tables: vec![BlockTable { num_freed_pages: 0, pages: blocks.to_vec() }], state: None }
    }
}

impl Batch {
    /// Appends one sequence's tokens and returns their rows.
    pub fn push(&mut self, tokens: &[u32], first_position: usize, cache: CacheSlots) -> Range<usize> {
        let rows = self.tokens.len()..self.tokens.len() + tokens.len();
        self.tokens.extend_from_slice(tokens);
        self.spans.push(Span { rows: rows.clone(), first_position, cache, adapter_slot: None });
        rows
    }

    /// Appends all of a sequence, for an encoder.
    pub fn push_whole(&mut self, tokens: &[u32], rows: impl IntoIterator<Item = EncoderRow>) {
        self.push(tokens, 0, CacheSlots::default());
        self.encoder_rows.extend(rows);
        assert!(!tokens.is_empty() && self.encoder_rows.len() == self.tokens.len());
    }

    /// Appends a row for a token that is still being picked.
    pub fn push_picked(&mut self, pick_index: usize, position: usize, cache: CacheSlots) {
        let rows = self.push(&[0], position, cache);
        self.picked_rows.push(PickedRow { row: rows.start, pick_index });
    }

    /// For the sequence that was appended last.
    pub fn set_adapter_slot(&mut self, slot: Option<usize>) {
        self.spans.last_mut().expect("a sequence was appended").adapter_slot = slot;
    }

    /// Fills in the tokens of `picked_rows`, for a backend whose picks are on the host.
    pub fn fill_picked_rows(&mut self, picks: &[Option<Pick>]) {
        for PickedRow { row, pick_index } in self.picked_rows.drain(..) {
            // A row whose pick failed is computed only to be discarded.
            self.tokens[row] = picks[pick_index].as_ref().map_or(0, |pick| pick.token);
        }
    }

    /// Each row's span and position, in row order.
    pub fn positions(&self) -> impl Iterator<Item = (&Span, usize)> {
        self.spans.iter().flat_map(|span| span.rows.clone().map(move |row| (span, span.position(row))))
    }
}

impl Span {
    pub fn position(&self, row: usize) -> usize {
        self.first_position + (row - self.rows.start)
    }

    pub(crate) fn state(&self) -> StateSlots {
        self.cache.state.expect("a model with recurrent layers gives each sequence a state")
    }
}

/// The positions that the token at `position` attends to.
pub(crate) fn visible(position: usize, window: Option<usize>) -> Range<usize> {
    window.map_or(0, |window| (position + 1).saturating_sub(window))..position + 1
}
