//! A batch as the kernels read it: lists of 32-bit words, uploaded in one copy.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};

use super::attention::plan::{Plan, PlanKey, Sequence};
use super::attention::tiling::{Phase, Workers};
use super::device::{Address, Allocation, Device};
use super::pinned::Uploader;
use crate::adapters::{AdapterRows, rows_by_adapter};
use crate::{Batch, EncoderRow, Result, Span, StateSlots};

/// Enough for the block tables of 256 sequences of 128,000 tokens. More only costs recording the graphs again.
const INITIAL_BYTES: usize = 9 << 20;
/// A larger step takes so long that its launches hide behind it, and a graph for each size would slow the start.
pub const MAX_GRAPH_ROWS: usize = 512;

/// The row count that a decode step is padded to. Few sizes mean few graphs.
pub fn bucket(rows: usize) -> usize {
    if rows <= 16 { rows.next_power_of_two() } else { rows.next_multiple_of(16) }
}

/// common.cuh's `Row`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Row {
    token: i32,
    position: i32,
    sequence: i32,
}

/// delta_net.cuh's `StateSpan`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StateSpan {
    first_row: i32,
    num_rows: i32,
    first_position: i32,
    source: i32,
    target: i32,
    repeats_row: i32,
}

const ADAPTER_TILE_ROWS: usize = 16;

/// adapters.cu's `AdapterTile`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AdapterTile {
    slot: u32,
    num_rows: u32,
    rows: [u32; ADAPTER_TILE_ROWS],
}

impl AdapterTile {
    fn new(AdapterRows { slot, rows }: AdapterRows) -> Self {
        let row = |index: usize| rows.get(index).map_or(0, |&row| row as u32);
        Self { slot: slot as u32, num_rows: rows.len() as u32, rows: std::array::from_fn(row) }
    }
}

/// In place of a position or a slot.
const NONE: i32 = -1;

impl StateSpan {
    fn new(span: &Span, state: StateSlots) -> Self {
        Self {
            first_row: span.rows.start as i32,
            num_rows: span.rows.len() as i32,
            first_position: span.first_position as i32,
            source: state.source.map_or(NONE, |slot| slot as i32),
            target: state.target as i32,
            repeats_row: state.repeats_row.into(),
        }
    }

    fn padding(row: usize) -> Self {
        Self { first_row: row as i32, num_rows: 1, first_position: 0, source: NONE, target: NONE, repeats_row: 0 }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct List {
    pub address: Address,
    pub len: usize,
}

/// Where a [`Plan`] lies.
#[derive(Clone, PartialEq)]
pub struct PlanLayout {
    pub key: PlanKey,
    pub phase: Phase,
    pub first_items: List,
    pub items: List,
    pub merges: List,
}

/// All that launches know of a step, so a graph serves every step with the same layout.
#[derive(Clone, Default, PartialEq)]
pub struct StepLayout {
    pub rows: List,
    pub scored_rows: List,
    /// Empty unless the model has recurrent layers.
    pub state_spans: List,
    /// Empty unless a sequence has an adapter.
    pub adapter_tiles: List,
    /// These three are empty unless the model is an encoder.
    pub encoder_rows: List,
    pub encoder_sequences: List,
    pub longest_encoder_sequence: usize,
    /// For each group of the cache, where each sequence's table starts.
    pub table_starts: Vec<List>,
    pub plans: Vec<PlanLayout>,
    pub tables: Address,
    pub picked_tokens: Address,
}

pub struct Step {
    memory: Allocation,
    uploader: Uploader,
    pub layout: StepLayout,
    /// `Some` when every sequence decodes. The lists are then padded, and the step can be replayed.
    pub num_unpadded_rows: Option<usize>,
    /// For each of the layout's plans, whether it has a tile to merge. Only for the launch log.
    pub splits_keys: Vec<bool>,
    /// Of the layer that was given slots last. All of a model's have as many.
    pub num_adapter_slots: Cell<usize>,
}

impl Step {
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            memory: device.allocate(INITIAL_BYTES)?,
            uploader: Uploader::new(device, INITIAL_BYTES)?,
            layout: StepLayout::default(),
            num_unpadded_rows: None,
            splits_keys: Vec::new(),
            num_adapter_slots: Cell::new(0),
        })
    }

    pub fn is_replayable(&self) -> bool {
        self.num_unpadded_rows.is_some()
    }

    /// Plans attention for each of `keys`, and queues the copy.
    pub fn upload(
        &mut self,
        device: &Device,
        batch: &Batch,
        keys: &[PlanKey],
        workers: Workers,
        picked_tokens: Address,
    ) -> Result<()> {
        let num_rows = batch.tokens.len();
        let all_decode = batch.spans.len() == num_rows && batch.scored_rows.len() == num_rows;
        let is_replayable = all_decode && (1..=MAX_GRAPH_ROWS).contains(&num_rows);
        let mut lists = Lists::new(batch);
        if is_replayable {
            lists.pad_to(bucket(num_rows), self.num_adapter_slots.get());
        }
        self.num_unpadded_rows = is_replayable.then_some(num_rows);
        let mut plans = Vec::new();
        for &key in keys {
            for phase in [Phase::Prefill, Phase::Decode] {
                let num_workers = workers.of(key.shape.heads.dim, phase);
                let mut plan = Plan::new(&lists.sequences[key.group], key.shape, phase, num_workers);
                if is_replayable {
                    plan.pad(num_workers);
                }
                plans.push((key, phase, plan));
            }
        }
        self.splits_keys = plans.iter().map(|(.., plan)| plan.splits_keys()).collect();

        let plan_bytes: usize = plans.iter().map(|(.., plan)| plan.num_bytes()).sum();
        device.reserve(&mut self.memory, lists.num_bytes() + plan_bytes)?;
        let mut packer = Packer { start: self.memory.address, words: Vec::new() };
        let rows = packer.add(&lists.rows);
        let scored_rows = packer.add(&lists.scored_rows);
        let state_spans = packer.add(&lists.state_spans);
        let adapter_tiles = packer.add(&lists.adapter_tiles);
        let encoder_rows = packer.add(&lists.encoder_rows);
        let encoder_sequences = packer.add(&lists.encoder_sequences);
        let lengths = lists.encoder_sequences.iter().map(|[start, end]| (end - start) as usize);
        let longest_encoder_sequence = lengths.max().unwrap_or(0);
        let starts_of = |sequences: &Vec<Sequence>| Vec::from_iter(sequences.iter().map(|sequence| sequence.table));
        let table_starts = lists.sequences.iter().map(|sequences| packer.add(&starts_of(sequences))).collect();
        let plans = plans.iter().map(|(key, phase, plan)| packer.add_plan(*key, *phase, plan)).collect();
        // Last, because it is the only list whose length differs between steps of one layout.
        let tables = packer.add(&lists.tables).address;
        self.layout = StepLayout {
            rows,
            scored_rows,
            state_spans,
            adapter_tiles,
            encoder_rows,
            encoder_sequences,
            longest_encoder_sequence,
            table_starts,
            plans,
            tables,
            picked_tokens,
        };
        self.uploader.upload_words(device, &packer.words, &self.memory)
    }
}

#[derive(Default)]
struct Lists {
    rows: Vec<Row>,
    scored_rows: Vec<u32>,
    state_spans: Vec<StateSpan>,
    adapter_tiles: Vec<AdapterTile>,
    encoder_rows: Vec<EncoderRow>,
    /// encoder.cuh's `RowRange`.
    encoder_sequences: Vec<[u32; 2]>,
    /// Every table, one after the other.
    tables: Vec<u32>,
    /// For each group of the cache.
    sequences: Vec<Vec<Sequence>>,
}

impl Lists {
    fn new(batch: &Batch) -> Self {
        let mut lists = Self::default();
        for (sequence, span) in (0..).zip(&batch.spans) {
            for row in span.rows.clone() {
                lists.rows.push(Row { token: batch.tokens[row] as i32, position: span.position(row) as i32, sequence });
            }
            lists.state_spans.extend(span.cache.state.map(|state| StateSpan::new(span, state)));
            lists.sequences.resize_with(span.cache.tables.len(), Vec::new);
            for (sequences, table) in lists.sequences.iter_mut().zip(&span.cache.tables) {
                let start = lists.tables.len() as i32 - table.num_freed_pages as i32;
                sequences.push(Sequence {
                    rows: span.rows.clone(),
                    first_position: Some(span.first_position),
                    table: start,
                });
                lists.tables.extend_from_slice(&table.pages);
            }
        }
        // A negative token tells embed.cu to take the previous pick's result at index `!token`.
        for picked in &batch.picked_rows {
            lists.rows[picked.row].token = !(picked.pick_index as i32);
        }
        lists.adapter_tiles.extend(rows_by_adapter(batch, ADAPTER_TILE_ROWS).into_iter().map(AdapterTile::new));
        if !batch.encoder_rows.is_empty() {
            lists.encoder_rows.clone_from(&batch.encoder_rows);
            lists
                .encoder_sequences
                .extend(batch.spans.iter().map(|span| [span.rows.start as u32, span.rows.end as u32]));
        }
        lists.scored_rows.extend(batch.scored_rows.iter().map(|&row| row as u32));
        lists
    }

    /// Each sequence has one row. Kernels compute the new ones, which touch no cache.
    fn pad_to(&mut self, num_rows: usize, num_adapter_slots: usize) {
        if !self.adapter_tiles.is_empty() {
            // A slot has one tile that may be short, and its others are full.
            let max_tiles = num_rows.min(num_adapter_slots + num_rows / ADAPTER_TILE_ROWS);
            assert!(self.adapter_tiles.len() <= max_tiles);
            self.adapter_tiles.resize(max_tiles, AdapterTile::zeroed());
        }
        for row in self.rows.len()..num_rows {
            self.rows.push(Row { token: 0, position: NONE, sequence: row as i32 });
            self.scored_rows.push(row as u32);
            if !self.state_spans.is_empty() {
                self.state_spans.push(StateSpan::padding(row));
            }
            for sequences in &mut self.sequences {
                sequences.push(Sequence { rows: row..row + 1, first_position: None, table: 0 });
            }
        }
    }

    fn num_bytes(&self) -> usize {
        let num_table_starts: usize = self.sequences.iter().map(Vec::len).sum();
        let num_words = self.scored_rows.len() + num_table_starts + self.tables.len();
        size_of_val(&self.rows[..])
            + size_of_val(&self.state_spans[..])
            + size_of_val(&self.adapter_tiles[..])
            + size_of_val(&self.encoder_rows[..])
            + size_of_val(&self.encoder_sequences[..])
            + num_words * size_of::<u32>()
    }
}

/// Lays lists end to end, as they will lie on the GPU from `start` on.
struct Packer {
    start: Address,
    words: Vec<u32>,
}

impl Packer {
    fn add<T: Pod>(&mut self, list: &[T]) -> List {
        let address = self.start + size_of_val(&self.words[..]) as Address;
        self.words.extend_from_slice(bytemuck::cast_slice(list));
        List { address, len: list.len() }
    }

    fn add_plan(&mut self, key: PlanKey, phase: Phase, plan: &Plan) -> PlanLayout {
        let first_items = self.add(&plan.first_items);
        let items = self.add(&plan.items);
        let merges = self.add(&plan.merges);
        PlanLayout { key, phase, first_items, items, merges }
    }
}
