//! Launches of the operations that treat each row alone.

use super::device::{Device, NULL};
use super::launch::Argument::{Float, Int, Pointer};
use super::launch::{Kernel, Module};
use super::step::Step;
use super::tensors::{Buffer, CHUNK, Matrix, Vector};
use crate::Precision::{Half, Single};
use crate::{Norm, Result};

const GEMV_OUTPUTS: usize = 16;

/// A pipeline stage of the GEMM: a tile of each operand, 64 bf16 deep.
const fn stage_bytes(size: usize) -> usize {
    2 * size * 64 * 2
}

pub struct Dense {
    embed: Kernel,
    gather: Kernel,
    add_norm: Kernel,
    swiglu: Kernel,
    /// Each with the most rows that it takes.
    gemv: [(usize, Kernel); 3],
    gemm_64: Kernel,
    gemm_128: Kernel,
    multiprocessors: usize,
}

impl Dense {
    pub fn new(device: &Device) -> Result<Self> {
        let load = |ptx| Module::load(device, ptx);
        let (gemv, gemm) = (load(include_str!("ptx/gemv.ptx"))?, load(include_str!("ptx/gemm.ptx"))?);
        let gemv = |rows: usize| gemv.kernel(&format!("gemv_{rows}"), 256, 0).map(|kernel| (rows, kernel));
        Ok(Self {
            embed: load(include_str!("ptx/embed.ptx"))?.kernel("embed", 128, 0)?,
            gather: load(include_str!("ptx/gather.ptx"))?.kernel("gather", 128, 0)?,
            add_norm: load(include_str!("ptx/add_norm.ptx"))?.kernel("add_norm", 512, 0)?,
            swiglu: load(include_str!("ptx/swiglu.ptx"))?.kernel("swiglu", 128, 0)?,
            gemv: [gemv(8)?, gemv(16)?, gemv(32)?],
            gemm_64: gemm.kernel("gemm_64", 128, 4 * stage_bytes(64))?,
            gemm_128: gemm.kernel("gemm_128", 256, 3 * stage_bytes(128))?,
            multiprocessors: device.gpu.multiprocessors,
        })
    }

    pub fn embed(&self, step: &Step, table: &Matrix, out: &mut Buffer) -> Result<()> {
        let (rows, width) = (step.rows.len, table.inputs);
        let pointers = [step.rows.address, table.memory.address, out.receiving(rows, width, Single)];
        by_chunks(&self.embed, rows, width, &pointers)
    }

    pub fn gather(&self, step: &Step, input: &Buffer, out: &mut Buffer) -> Result<()> {
        let (rows, width) = (step.scored_rows.len, input.width);
        let input = input.holding(step.rows.len, width, Half);
        by_chunks(&self.gather, rows, width, &[step.scored_rows.address, input, out.receiving(rows, width, Half)])
    }

    pub fn swiglu(&self, gate_up: &Buffer, out: &mut Buffer) -> Result<()> {
        let (rows, width) = (gate_up.rows, out.width);
        by_chunks(
            &self.swiglu,
            rows,
            width,
            &[gate_up.holding(rows, 2 * width, Half), out.receiving(rows, width, Half)],
        )
    }

    pub fn add_norm(
        &self,
        residual: &mut Buffer,
        update: Option<&Buffer>,
        norm: &Norm<Vector>,
        out: &mut Buffer,
    ) -> Result<()> {
        let (rows, width) = (residual.rows, residual.width);
        assert!(width.is_multiple_of(CHUNK));
        let arguments = [
            Pointer(residual.receiving(rows, width, Single)),
            Pointer(update.map_or(NULL, |update| update.holding(rows, width, Half))),
            Pointer(norm.weight.of_len(width)),
            Float(norm.epsilon),
            Pointer(out.receiving(rows, width, Half)),
            Int(width),
        ];
        self.add_norm.launch([rows, 1, 1], &arguments)
    }

    pub fn linear(&self, input: &Buffer, weights: &Matrix, out: &mut Buffer) -> Result<()> {
        let (rows, &Matrix { inputs, outputs, .. }) = (input.rows, weights);
        let arguments = [
            Pointer(input.holding(rows, inputs, Half)),
            Pointer(weights.memory.address),
            Pointer(weights.bias()),
            Pointer(out.receiving(rows, outputs, out.precision)),
            Int(usize::from(out.precision == Single)),
            Int(rows),
            Int(inputs),
            Int(outputs),
        ];
        let tiles = |size: usize| [rows.div_ceil(size), outputs.div_ceil(size), 1];
        if let Some((_, gemv)) = self.gemv.iter().find(|(max_rows, _)| rows <= *max_rows) {
            gemv.launch([outputs.div_ceil(GEMV_OUTPUTS), rows.min(1), 1], &arguments)
        } else if rows > 64 && tiles(128).iter().product::<usize>() >= self.multiprocessors {
            self.gemm_128.launch(tiles(128), &arguments)
        } else {
            // Large tiles would be half empty, or too few to occupy the GPU.
            self.gemm_64.launch(tiles(64), &arguments)
        }
    }
}

/// Launches a kernel that takes pointers and a width, and gives each thread one chunk of one row.
fn by_chunks(kernel: &Kernel, rows: usize, width: usize, pointers: &[u64]) -> Result<()> {
    assert!(width.is_multiple_of(CHUNK));
    let arguments: Vec<_> = pointers.iter().copied().map(Pointer).chain([Int(width)]).collect();
    kernel.launch([rows, width.div_ceil(kernel.threads * CHUNK), 1], &arguments)
}
