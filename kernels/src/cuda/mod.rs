//! The backend for NVIDIA GPUs from Ampere on: bf16 storage with f32 sums.
//!
//! The kernels in `kernels/` are compiled ahead to `ptx/`, which is embedded, so running needs only the driver.
//! `step` uploads a batch in one copy, each operation queues a launch on the one stream, and `pick` is the only
//! wait. A step in which every sequence decodes is padded to a bucket, recorded once as a graph, and replayed.
#![allow(unsafe_code)]

mod attention;
mod dense;
mod device;
mod graphs;
mod launch;
mod pick;
mod step;
mod tensors;

use self::attention::{Attention, KvCache};
use self::dense::Dense;
use self::device::Device;
pub use self::device::{Gpu, Memory};
use self::graphs::Graphs;
use self::pick::Picker;
use self::step::Step;
use self::tensors::{Buffer, Matrix, Vector};
use crate::{Backend, Batch, Choice, Heads, HostMatrix, Norm, Pick, Precision, QkNorm, Result, Rope};

pub struct Cuda {
    graphs: Graphs,
    step: Step,
    dense: Dense,
    attention: Attention,
    picker: Picker,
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
            attention: Attention::new(&device)?,
            picker: Picker::new(&device)?,
            device,
        })
    }

    pub fn gpu(&self) -> &Gpu {
        &self.device.gpu
    }

    pub fn memory(&self) -> Result<Memory> {
        self.device.memory()
    }
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Vector = Vector;
    type Buffer = Buffer;
    type KvCache = KvCache;

    fn matrix(&self, parts: &[HostMatrix], bias: Option<&[f32]>) -> Result<Matrix> {
        Matrix::upload(&self.device, parts, bias)
    }

    fn vector(&self, values: &[f32]) -> Result<Vector> {
        Vector::upload(&self.device, values)
    }

    fn buffer(&self, max_rows: usize, width: usize, precision: Precision) -> Result<Buffer> {
        Buffer::new(&self.device, step::bucket(max_rows), width, precision)
    }

    fn kv_cache(&self, heads: Heads, num_blocks: usize) -> Result<KvCache> {
        KvCache::new(&self.device, heads, num_blocks)
    }

    fn forward(&mut self, batch: &Batch, operations: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.step.upload(&self.device, batch)?;
        let Some(shape) = self.step.replayable_shape() else { return operations(self) };
        if !self.graphs.has(shape) {
            let graph = graphs::record(&self.device, || operations(self))?;
            self.graphs.keep(shape, graph);
        }
        self.graphs.replay(shape)
    }

    fn embed(&self, table: &Matrix, out: &mut Buffer) -> Result<()> {
        self.dense.embed(&self.step, table, out)
    }

    fn add_norm(
        &self,
        residual: &mut Buffer,
        update: Option<&Buffer>,
        norm: &Norm<Vector>,
        out: &mut Buffer,
    ) -> Result<()> {
        self.dense.add_norm(residual, update, norm, out)
    }

    fn linear(&self, input: &Buffer, weights: &Matrix, out: &mut Buffer) -> Result<()> {
        self.dense.linear(input, weights, out)
    }

    fn swiglu(&self, gate_up: &Buffer, out: &mut Buffer) -> Result<()> {
        self.dense.swiglu(gate_up, out)
    }

    fn rope_and_store(
        &self,
        qkv: &mut Buffer,
        qk_norm: Option<&QkNorm<Vector>>,
        rope: &Rope<Vector>,
        cache: &mut KvCache,
    ) -> Result<()> {
        self.attention.rope_and_store(&self.step, qkv, qk_norm, rope, cache)
    }

    fn attention(&self, qkv: &Buffer, cache: &KvCache, window: Option<usize>, out: &mut Buffer) -> Result<()> {
        self.attention.attend(&self.step, qkv, cache, window, out)
    }

    fn gather(&self, input: &Buffer, out: &mut Buffer) -> Result<()> {
        self.dense.gather(&self.step, input, out)
    }

    fn pick(&mut self, logits: &mut Buffer, choices: &[Choice]) -> Result<Vec<Pick>> {
        self.picker.pick(&self.device, logits, choices)
    }

    fn write(&self, values: &[f32], buffer: &mut Buffer) -> Result<()> {
        buffer.write(&self.device, values)
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        // After a replay the buffer knows only the row count of whichever step was recorded last.
        buffer.read(&self.device, self.step.num_unpadded_rows().unwrap_or(buffer.rows))
    }
}
