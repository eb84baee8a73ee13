//! The backend that serves on a CPU.
//!
//! Each operation is a `Kernel`, cut into tasks for the `pool` and compiled once for each instruction set in `simd`.
//! Activations are `f32`. Weights are 16-bit (`half`), made narrower at load (`int8`), or `quantized` as they came.
//! `bf16` and `int8` round a layer's input too.
//!
//! Linear layers and attention are matrix multiplications, built from these parts:
//!
//! | Word | Meaning |
//! |---|---|
//! | lane | One of the 16 numbers that a vector operation works on. Each belongs to a different output |
//! | line | The weights of one input (in bf16 of two, in 8 bits of four) for 16 outputs |
//! | panel | All the lines of those 16 outputs, one after the other in memory |
//! | tile | Up to 6 rows of activations times up to 4 panels. Its sums stay in registers |
//!
//! A row's result never depends on the rows beside it or on the number of threads: every sum has one order, whichever
//! threads compute its terms.
#![allow(unsafe_code)]

mod adapters;
mod attention;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bf16;
mod buffer;
mod delta_net;
mod elementwise;
mod encoder;
mod experts;
mod formats;
mod half;
mod int8;
mod kv_cache;
mod linear;
mod math;
mod matrix;
mod memory;
#[cfg(target_arch = "aarch64")]
mod neon;
mod norm;
mod part_time;
mod pick;
mod pool;
mod portable;
mod prefetch;
mod quantized;
mod rope;
mod rows;
mod simd;
mod split;
mod tile;
mod workers;

use std::cell::RefCell;

use self::adapters::Adapters;
use self::buffer::Buffer;
use self::delta_net::States;
use self::experts::Routes;
use self::formats::{Bf16Pairs, F16, Fp8};
use self::kv_cache::{KvCache, KvFormat};
use self::linear::Rows;
use self::matrix::{Matrix, WeightFormat, WeightStore};
pub use self::pool::Cores;
use self::rope::CosSinCache;
use self::workers::{InstructionSet, Workers};
use crate::adapters::{AdapterRows, rows_by_adapter};
use crate::quantized::QuantizedStack;
use crate::{Activation, AttentionParams, Backend, Batch, Choice, DeltaNetParams, DeltaNetShape, ExpertInput};
use crate::{AdapterShape, LowRank, QuantizedMatrix};
use crate::{HostMatrix, KvLayout, Norm, Pick, Picks, Precision, Result, RouterParams, Routing, Update};

pub struct Cpu {
    workers: Workers,
    is_int8: bool,
    is_bf16: bool,
    store: RefCell<WeightStore>,
    batch: Batch,
    adapter_rows: Vec<AdapterRows>,
    cos_sin: RefCell<CosSinCache>,
    picks: Vec<Option<Pick>>,
}

impl Cpu {
    /// Whether its kernels take a model with this cache and these recurrent layers.
    pub fn ensure_is_supported(layout: &KvLayout, mut states: impl Iterator<Item = DeltaNetShape>) -> Result<()> {
        kv_cache::ensure_layout_is_supported(layout)?;
        states.try_for_each(delta_net::ensure_shape_is_supported)
    }

    /// Uses the best instructions that this processor has.
    pub fn new(cores: impl Into<Cores>) -> Self {
        Self::with_workers(Workers::new(cores.into(), InstructionSet::detect()))
    }

    /// Leaves AVX-512 unused, as a processor without it must.
    pub fn narrow(cores: impl Into<Cores>) -> Self {
        Self::with_workers(Workers::new(cores.into(), InstructionSet::detect_without_avx512()))
    }

    /// Leaves AVX2 and NEON unused too.
    pub fn portable(cores: impl Into<Cores>) -> Self {
        Self::with_workers(Workers::new(cores.into(), InstructionSet::Portable))
    }

    fn with_workers(workers: Workers) -> Self {
        Self {
            workers,
            is_int8: false,
            is_bf16: false,
            store: RefCell::default(),
            batch: Batch::default(),
            adapter_rows: Vec::new(),
            cos_sin: RefCell::default(),
            picks: Vec::new(),
        }
    }

    /// Quantizes every unquantized matrix to 8 bits as it is loaded.
    pub fn int8(mut self) -> Self {
        self.is_int8 = true;
        self
    }

    /// Multiplies in bf16. Unless [`Cpu::has_bf16`], that is emulated, and slow.
    pub fn bf16(mut self) -> Self {
        self.is_bf16 = true;
        self
    }

    pub fn has_bf16(&self) -> bool {
        self.workers.instruction_set.has_bf16()
    }

    pub fn instruction_set(&self) -> &'static str {
        self.workers.instruction_set.name()
    }
}

impl Backend for Cpu {
    const ROUNDS_TO_INT4: bool = true;

    type Matrix = Matrix;
    type Vector = Vec<f32>;
    type Buffer = Buffer;
    type KvCache = KvCache;
    type States = States;
    type Routes = Routes;
    type Adapters = Adapters;

    fn matrix(&self, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Matrix> {
        self.expert_matrices(1, parts, bias)
    }

    fn expert_matrices(&self, num_experts: usize, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Matrix> {
        let format = if self.is_int8 {
            WeightFormat::Int8
        } else if self.is_bf16 {
            WeightFormat::Bf16
        } else {
            WeightFormat::Half
        };
        Matrix::pack(&self.workers, &mut self.store.borrow_mut(), format, num_experts, parts, bias)
    }

    fn int4_matrices(&self, num_experts: usize, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Matrix> {
        Matrix::pack(&self.workers, &mut self.store.borrow_mut(), WeightFormat::Int4, num_experts, parts, bias)
    }

    fn quantized_matrices(
        &self,
        num_experts: usize,
        parts: &[QuantizedMatrix],
        bias: Option<&[f32]>,
    ) -> Result<Matrix> {
        Matrix::pack_quantized(
            &self.workers,
            &mut self.store.borrow_mut(),
            QuantizedStack::new(num_experts, parts),
            bias,
        )
    }

    fn vector(&self, values: &[f32]) -> Result<Vec<f32>> {
        Ok(values.to_vec())
    }

    fn buffer(&self, max_rows: usize, width: usize, _precision: Precision) -> Result<Buffer> {
        Buffer::new(max_rows, width)
    }

    fn kv_cache(&mut self, layout: &KvLayout, num_pages: usize) -> Result<KvCache> {
        KvCache::new(layout, num_pages, self.is_bf16)
    }

    fn states(&self, shape: DeltaNetShape, num_slots: usize) -> Result<States> {
        States::new(shape, num_slots)
    }

    fn routes(&self, _max_rows: usize, routing: Routing) -> Result<Routes> {
        Ok(Routes::new(routing))
    }

    fn adapters(&self, shape: &AdapterShape) -> Result<Adapters> {
        Adapters::new(&mut self.store.borrow_mut().arena, shape)
    }

    fn write_adapter(&self, slot: usize, parts: &[Option<LowRank>], adapters: &mut Adapters) -> Result<()> {
        adapters.write(&self.workers, slot, parts);
        Ok(())
    }

    fn forward(&mut self, batch: &Batch, operations: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.batch.clone_from(batch);
        self.batch.fill_picked_rows(&self.picks);
        self.adapter_rows = rows_by_adapter(batch, adapters::ROWS_PER_TASK);
        self.cos_sin.get_mut().clear();
        operations(self)
    }

    fn embed(&self, table: &Matrix, scale: f32, out: &mut Buffer) -> Result<()> {
        table.embed(&self.workers, &self.batch.tokens, scale, out);
        Ok(())
    }

    fn add_norm(
        &self,
        residual: &mut Buffer,
        update: Option<Update<Buffer>>,
        norm: Option<&Norm<Vec<f32>>>,
        out: &mut Buffer,
    ) -> Result<()> {
        norm::add_norm(&self.workers, residual, update, norm, out);
        Ok(())
    }

    fn linear(&self, input: &Buffer, weights: &Matrix, out: &mut Buffer) -> Result<()> {
        weights.multiply(&self.workers, input, Rows::All(input.rows), &mut self.store.borrow_mut(), out);
        Ok(())
    }

    fn add_adapters(&self, input: &Buffer, adapters: &Adapters, shrunk: &mut Buffer, out: &mut Buffer) -> Result<()> {
        adapters.add(&self.workers, &self.adapter_rows, input, shrunk, out);
        Ok(())
    }

    fn glu(&self, gate_up: &Buffer, activation: Activation, out: &mut Buffer) -> Result<()> {
        elementwise::glu(&self.workers, gate_up, activation, out);
        Ok(())
    }

    fn gate(&self, gates: &Buffer, activation: Activation, values: &mut Buffer) -> Result<()> {
        elementwise::gate(&self.workers, gates, activation, values);
        Ok(())
    }

    fn add(&self, addend: &Buffer, sum: &mut Buffer) -> Result<()> {
        elementwise::add(&self.workers, addend, sum);
        Ok(())
    }

    fn normalise(&self, norm: &Norm<Vec<f32>>, values: &mut Buffer) -> Result<()> {
        norm::normalise_pieces(&self.workers, norm, values);
        Ok(())
    }

    fn softcap(&self, cap: f32, logits: &mut Buffer) -> Result<()> {
        elementwise::softcap(&self.workers, cap, logits);
        Ok(())
    }

    fn rope_and_store(&self, qkv: &mut Buffer, params: &AttentionParams<Vec<f32>>, cache: &mut KvCache) -> Result<()> {
        let mut cos_sin = self.cos_sin.borrow_mut();
        let rotations = cos_sin.of(&self.batch, &params.rope);
        let rope_and_store = match cache.format {
            KvFormat::F16 => rope::rope_and_store::<F16>,
            KvFormat::Bf16 => rope::rope_and_store::<Bf16Pairs>,
            KvFormat::Fp8 => rope::rope_and_store::<Fp8>,
        };
        rope_and_store(&self.workers, &self.batch, qkv, params, rotations, cache);
        Ok(())
    }

    fn attention(
        &self,
        qkv: &Buffer,
        params: &AttentionParams<Vec<f32>>,
        cache: &KvCache,
        out: &mut Buffer,
    ) -> Result<()> {
        let attention = match cache.format {
            KvFormat::F16 => attention::attention::<F16>,
            KvFormat::Bf16 => attention::attention::<Bf16Pairs>,
            KvFormat::Fp8 => attention::attention::<Fp8>,
        };
        attention(&self.workers, &self.batch, qkv, params, cache, out);
        Ok(())
    }

    fn convolve(
        &self,
        qkv: &Buffer,
        params: &DeltaNetParams<Vec<f32>>,
        states: &mut States,
        out: &mut Buffer,
    ) -> Result<()> {
        delta_net::convolve(&self.workers, &self.batch, qkv, params, states, out);
        Ok(())
    }

    fn delta_rule(
        &self,
        qkv: &Buffer,
        gates: &Buffer,
        params: &DeltaNetParams<Vec<f32>>,
        states: &mut States,
        out: &mut Buffer,
    ) -> Result<()> {
        delta_net::delta_rule(&self.workers, &self.batch, qkv, gates, params, states, out);
        Ok(())
    }

    fn route(&self, logits: &Buffer, params: &RouterParams<Vec<f32>>, routes: &mut Routes) -> Result<()> {
        routes.choose(logits, params);
        Ok(())
    }

    fn expert_linear(
        &self,
        input: &Buffer,
        input_rows: ExpertInput,
        routes: &Routes,
        weights: &Matrix,
        out: &mut Buffer,
    ) -> Result<()> {
        weights.multiply(&self.workers, input, routes.rows(input_rows), &mut self.store.borrow_mut(), out);
        Ok(())
    }

    fn combine(&self, input: &Buffer, routes: &Routes, out: &mut Buffer) -> Result<()> {
        routes.combine(&self.workers, input, out);
        Ok(())
    }

    fn gather(&self, input: &Buffer, out: &mut Buffer) -> Result<()> {
        for (row, &source) in out.resize(self.batch.scored_rows.len()).zip(&self.batch.scored_rows) {
            row.copy_from_slice(input.row(source));
        }
        Ok(())
    }

    fn start_pick(&mut self, logits: &mut Buffer, choices: &[Choice]) -> Result<()> {
        self.picks = pick::pick(&self.workers, logits, choices);
        Ok(())
    }

    fn finish_pick(&mut self) -> Result<Picks> {
        Ok(Picks::just_made(std::mem::take(&mut self.picks)))
    }

    fn write(&self, values: &[f32], buffer: &mut Buffer) -> Result<()> {
        let rows = values.chunks_exact(buffer.width);
        for (row, values) in buffer.resize(rows.len()).zip(rows) {
            row.copy_from_slice(values);
        }
        Ok(())
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        Ok((0..buffer.rows).flat_map(|row| buffer.row(row)).copied().collect())
    }
}
