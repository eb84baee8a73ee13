//! The backend for NVIDIA GPUs from Ampere on: bf16 storage with f32 sums.
//!
//! The kernels in `kernels/` are compiled ahead to `ptx/`, which is embedded, so running needs only the driver.
//! `step` uploads a batch and its attention plans in one copy, each operation queues launches on the one stream, and
//! only `pick` waits for results. A step in which every sequence decodes is padded to a bucket, and replays that
//! bucket's graph. Copies go through `pinned` memory, so that queueing a step never waits for the one before.
#![allow(unsafe_code)]

mod adapters;
mod attention;
mod check;
mod delta_net;
mod dense;
mod device;
mod elementwise;
mod encoder;
mod experts;
mod graphs;
mod kernel_set;
mod launch;
mod launch_log;
mod linear;
mod matrix;
mod pick;
mod pinned;
mod quantized;
mod step;
mod tensors;
mod weights;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use self::adapters::{AdapterKernels, Adapters};
use self::attention::{Attention, KvCache};
use self::delta_net::{DeltaNet, States};
use self::dense::Dense;
use self::device::Device;
pub use self::device::{Gpu, Memory};
use self::elementwise::Elementwise;
use self::encoder::EncoderKernels;
use self::experts::{Experts, Routes};
use self::graphs::Graphs;
pub use self::kernel_set::KernelSet;
use self::linear::Linear;
use self::matrix::Matrix;
use self::pick::Picker;
use self::quantized::QuantizedLoader;
use self::step::Step;
use self::tensors::{Buffer, Vector};
use self::weights::WeightUploader;
use crate::{
    Activation, AttentionParams, Backend, Batch, CacheSlots, Choice, DeltaNetParams, DeltaNetShape, ExpertInput,
};
use crate::{AdapterShape, LowRank, QuantizedMatrix};
use crate::{HostMatrix, KvLayout, Norm, Picks, Precision, Result, RouterParams, Routing, Update};

pub struct Cuda {
    graphs: Graphs,
    step: Step,
    dense: Dense,
    elementwise: Elementwise,
    linear: Linear,
    attention: Attention,
    delta_net: DeltaNet,
    experts: Experts,
    adapters: AdapterKernels,
    encoder: EncoderKernels,
    picker: Picker,
    quantized_loader: RefCell<QuantizedLoader>,
    weight_uploader: RefCell<WeightUploader>,
    device: Device,
}

impl Cuda {
    /// Takes the first visible GPU. The error is [`crate::Error::NoGpu`] only if there is none.
    pub fn new() -> Result<Self> {
        let device = Device::open()?;
        Ok(Self {
            graphs: Graphs::default(),
            step: Step::new(&device)?,
            dense: Dense::new(&device)?,
            elementwise: Elementwise::new(&device)?,
            linear: Linear::new(&device)?,
            attention: Attention::new(&device)?,
            delta_net: DeltaNet::new(&device)?,
            experts: Experts::new(&device)?,
            adapters: AdapterKernels::new(&device)?,
            encoder: EncoderKernels::new(&device)?,
            picker: Picker::new(&device)?,
            quantized_loader: RefCell::default(),
            weight_uploader: RefCell::default(),
            device,
        })
    }

    pub fn gpu(&self) -> &Gpu {
        &self.device.gpu
    }

    pub fn memory(&self) -> Result<Memory> {
        self.device.memory()
    }

    /// Waits for all queued work.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.device.stream.synchronize()?)
    }

    /// Compares each kernel of `sets` with the reference on a small input. The error names one that differs.
    pub fn check_kernels(&mut self, sets: &[KernelSet]) -> Result<()> {
        check::check_kernels(self, sets)
    }

    /// Which of [`KernelSet::variants`] were launched or recorded since the last call.
    pub fn take_launched(&self) -> BTreeSet<String> {
        self.device.launch_log.take()
    }

    /// Divides work as if the card had this many multiprocessors.
    pub fn plan_for(&mut self, multiprocessors: usize) -> Result<()> {
        assert!(multiprocessors > 0);
        self.graphs = Graphs::default();
        self.linear.plan_for(&self.device, multiprocessors)?;
        self.attention.plan_for(&self.device, multiprocessors)
    }

    /// How long the GPU takes for `operations`, with no gaps for the host's launches. They run twice.
    pub fn time(&mut self, batch: &Batch, operations: impl FnOnce(&Self) -> Result<()>) -> Result<Duration> {
        self.upload(batch)?;
        let graph = graphs::record(&self.device, || operations(self))?;
        let (start, end) = (self.device.new_timestamp()?, self.device.new_timestamp()?);
        graph.launch()?;
        start.record(&self.device.stream)?;
        graph.launch()?;
        end.record(&self.device.stream)?;
        device::time_between(&start, &end)
    }

    fn upload(&mut self, batch: &Batch) -> Result<()> {
        assert!(batch.picked_rows.iter().all(|picked| picked.pick_index < self.picker.num_started()));
        self.step.upload(&self.device, batch, &self.attention.plan_keys(), self.attention.workers, self.picker.tokens())
    }

    fn record_if_missing(&mut self, operations: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        if !self.graphs.has(&self.step.layout) {
            let graph = graphs::record(&self.device, || operations(self))?;
            self.graphs.keep(&self.step.layout, graph);
        }
        Ok(())
    }
}

impl Backend for Cuda {
    const IS_ASYNCHRONOUS: bool = true;

    type Matrix = Matrix;
    type Vector = Vector;
    type Buffer = Buffer;
    type KvCache = KvCache;
    type States = States;
    type Routes = Routes;
    type Adapters = Adapters;

    fn matrix(&self, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Matrix> {
        Matrix::upload(&self.device, &mut self.weight_uploader.borrow_mut(), parts, bias)
    }

    fn quantized_matrices(
        &self,
        num_experts: usize,
        parts: &[QuantizedMatrix],
        bias: Option<&[f32]>,
    ) -> Result<Matrix> {
        let uploader = &mut self.weight_uploader.borrow_mut();
        self.quantized_loader.borrow_mut().upload(&self.device, uploader, num_experts, parts, bias)
    }

    fn vector(&self, values: &[f32]) -> Result<Vector> {
        Vector::upload(&self.device, values)
    }

    fn buffer(&self, max_rows: usize, width: usize, precision: Precision) -> Result<Buffer> {
        Buffer::new(&self.device, step::bucket(max_rows), width, precision)
    }

    fn buffer_of_routes(&self, max_rows: usize, routing: Routing, width: usize) -> Result<Buffer> {
        Buffer::new(&self.device, step::bucket(max_rows) * routing.top_k, width, Precision::Half)
    }

    fn kv_cache(&mut self, layout: &KvLayout, num_pages: usize) -> Result<KvCache> {
        self.attention.kv_cache(&self.device, layout, num_pages)
    }

    fn states(&self, shape: DeltaNetShape, num_slots: usize) -> Result<States> {
        States::new(&self.device, shape, num_slots)
    }

    fn routes(&self, max_rows: usize, routing: Routing) -> Result<Routes> {
        Routes::new(&self.device, step::bucket(max_rows), routing)
    }

    fn adapters(&self, shape: &AdapterShape) -> Result<Adapters> {
        self.step.num_adapter_slots.set(shape.num_slots);
        Adapters::new(&self.device, shape)
    }

    fn write_adapter(&self, slot: usize, parts: &[Option<LowRank>], adapters: &mut Adapters) -> Result<()> {
        adapters.write(&self.device, slot, parts)
    }

    fn finish_loading(
        &mut self,
        max_sequences: usize,
        example: &CacheSlots,
        mut operations: impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        // Frees its pinned memory.
        self.weight_uploader.take();
        // Only the layout of these batches matters. None of them is run.
        let mut batch = Batch::default();
        for row in 0..step::bucket(max_sequences).min(step::MAX_GRAPH_ROWS) {
            batch.push(&[0], 0, example.clone());
            batch.scored_rows.push(row);
            if step::bucket(row + 1) != row + 1 {
                continue;
            }
            // One graph has the adapters' launches, and one has not.
            for slot in [(self.step.num_adapter_slots.get() > 0).then_some(0), None] {
                batch.set_adapter_slot(slot);
                self.upload(&batch)?;
                self.record_if_missing(&mut operations)?;
            }
        }
        Ok(())
    }

    fn forward(&mut self, batch: &Batch, operations: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.upload(batch)?;
        if !self.step.is_replayable() {
            return operations(self);
        }
        self.record_if_missing(operations)?;
        self.graphs.replay(&self.step.layout)
    }

    fn embed(&self, table: &Matrix, scale: f32, out: &mut Buffer) -> Result<()> {
        self.dense.embed(&self.step.layout, table, scale, out)
    }

    fn add_norm(
        &self,
        residual: &mut Buffer,
        update: Option<Update<Buffer>>,
        norm: Option<&Norm<Vector>>,
        out: &mut Buffer,
    ) -> Result<()> {
        self.dense.add_norm(residual, update, norm, out)
    }

    fn linear(&self, input: &Buffer, weights: &Matrix, out: &mut Buffer) -> Result<()> {
        self.linear.multiply(input, weights, out)
    }

    fn add_adapters(&self, input: &Buffer, adapters: &Adapters, shrunk: &mut Buffer, out: &mut Buffer) -> Result<()> {
        self.adapters.add(&self.step.layout, input, adapters, shrunk, out)
    }

    fn glu(&self, gate_up: &Buffer, activation: Activation, out: &mut Buffer) -> Result<()> {
        self.elementwise.glu(gate_up, activation, out)
    }

    fn gate(&self, gates: &Buffer, activation: Activation, values: &mut Buffer) -> Result<()> {
        self.elementwise.gate(gates, activation, values)
    }

    fn add(&self, addend: &Buffer, sum: &mut Buffer) -> Result<()> {
        self.elementwise.add(addend, sum)
    }

    fn normalise(&self, norm: &Norm<Vector>, values: &mut Buffer) -> Result<()> {
        self.dense.normalise(norm, values)
    }

    fn softcap(&self, cap: f32, logits: &mut Buffer) -> Result<()> {
        self.elementwise.softcap(cap, logits)
    }

    fn rope_and_store(&self, qkv: &mut Buffer, params: &AttentionParams<Vector>, cache: &mut KvCache) -> Result<()> {
        self.attention.rope_and_store(&self.step.layout, qkv, params, cache)
    }

    fn attention(
        &self,
        qkv: &Buffer,
        params: &AttentionParams<Vector>,
        cache: &KvCache,
        out: &mut Buffer,
    ) -> Result<()> {
        self.attention.attend(&self.step, qkv, params, cache, out)
    }

    fn convolve(
        &self,
        qkv: &Buffer,
        params: &DeltaNetParams<Vector>,
        states: &mut States,
        out: &mut Buffer,
    ) -> Result<()> {
        self.delta_net.convolve(&self.step.layout, qkv, params, states, out)
    }

    fn delta_rule(
        &self,
        qkv: &Buffer,
        gates: &Buffer,
        params: &DeltaNetParams<Vector>,
        states: &mut States,
        out: &mut Buffer,
    ) -> Result<()> {
        self.delta_net.delta_rule(&self.step.layout, qkv, gates, params, states, out)
    }

    fn route(&self, logits: &Buffer, params: &RouterParams<Vector>, routes: &mut Routes) -> Result<()> {
        self.experts.route(&self.step.layout, logits, params, routes)
    }

    fn expert_linear(
        &self,
        input: &Buffer,
        input_rows: ExpertInput,
        routes: &Routes,
        weights: &Matrix,
        out: &mut Buffer,
    ) -> Result<()> {
        self.experts.multiply(input, input_rows, routes, weights, out)
    }

    fn combine(&self, input: &Buffer, routes: &Routes, out: &mut Buffer) -> Result<()> {
        self.experts.combine(input, routes, out)
    }

    fn gather(&self, input: &Buffer, out: &mut Buffer) -> Result<()> {
        self.dense.gather(&self.step.layout, input, out)
    }

    fn start_pick(&mut self, logits: &mut Buffer, choices: &[Choice]) -> Result<()> {
        self.picker.start(&self.device, logits, choices)
    }

    fn finish_pick(&mut self) -> Result<Picks> {
        self.picker.finish(&self.device)
    }

    fn write(&self, values: &[f32], buffer: &mut Buffer) -> Result<()> {
        buffer.write(&self.device, values)
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        // After a replay the buffer knows only the row count of whichever step was recorded last.
        buffer.read(&self.device, self.step.num_unpadded_rows.unwrap_or(buffer.rows))
    }
}
