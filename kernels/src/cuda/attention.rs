//! The KV cache, and launches of the kernels that write and read it.

use super::device::{Allocation, Device, NULL};
use super::launch::Argument::{Float, Int, Pointer};
use super::launch::{Kernel, Module};
use super::step::{RUN_ROWS, Step};
use super::tensors::{Buffer, Vector};
use crate::Precision::Half;
use crate::{BLOCK_TOKENS, Error, Heads, Norm, QkNorm, Result, Rope};

const HEAD_DIMS: [usize; 2] = [64, 128];
/// The queries that one warp holds, and so the most that may share a key head.
const MAX_GROUP: usize = 16;
const PREFILL_QUERIES: usize = 64;
const ROPE_HEADS_PER_BLOCK: usize = 4;
/// The merge kernel gives each split a lane.
const MAX_SPLITS: usize = 32;
/// Decoding warps for each multiprocessor that keep the memory busy.
const DECODE_WARPS: usize = 8;

/// A tile of keys and one of values, in bf16.
const fn kv_bytes(positions: usize, dim: usize) -> usize {
    2 * positions * dim * 2
}

pub struct KvCache {
    heads: Heads,
    /// Which of [`HEAD_DIMS`] it has.
    variant: usize,
    memory: Allocation,
}

impl KvCache {
    pub fn new(device: &Device, heads: Heads, num_blocks: usize) -> Result<Self> {
        let variant = HEAD_DIMS.iter().position(|&dim| dim == heads.dim).filter(|_| heads.group() <= MAX_GROUP);
        let variant = variant.ok_or_else(|| {
            Error::Unsupported(format!(
                "the model has heads of {} dimensions in groups of {}; the GPU takes 64 or 128, in groups of up to \
                 {MAX_GROUP}",
                heads.dim,
                heads.group()
            ))
        })?;
        Ok(Self { heads, variant, memory: device.allocate(num_blocks * heads.kv * kv_bytes(BLOCK_TOKENS, heads.dim))? })
    }
}

struct Kernels {
    rope: Kernel,
    prefill: Kernel,
    decode: Kernel,
    merge: Kernel,
}

pub struct Attention {
    /// For each of [`HEAD_DIMS`].
    kernels: [Kernels; 2],
    wanted_warps: usize,
    partials: Allocation,
}

impl Attention {
    pub fn new(device: &Device) -> Result<Self> {
        let rope = Module::load(device, include_str!("ptx/rope.ptx"))?;
        let prefill = Module::load(device, include_str!("ptx/attention_prefill.ptx"))?;
        let decode = Module::load(device, include_str!("ptx/attention_decode.ptx"))?;
        let kernels = |dim: usize| -> Result<_> {
            Ok(Kernels {
                rope: rope.kernel(&format!("rope_{dim}"), 32 * ROPE_HEADS_PER_BLOCK, 0)?,
                prefill: prefill.kernel(&format!("prefill_{dim}"), 128, 2 * kv_bytes(64, dim))?,
                decode: decode.kernel(&format!("decode_{dim}"), 32, 3 * kv_bytes(BLOCK_TOKENS, dim))?,
                merge: decode.kernel(&format!("merge_{dim}"), dim, 0)?,
            })
        };
        let wanted_warps = DECODE_WARPS * device.gpu.multiprocessors;
        // Splitting never makes more warps than are wanted, and each leaves a partial result for each query.
        let partials = device.allocate(wanted_warps * MAX_GROUP * (HEAD_DIMS[1] + 2) * size_of::<f32>())?;
        Ok(Self { kernels: [kernels(HEAD_DIMS[0])?, kernels(HEAD_DIMS[1])?], wanted_warps, partials })
    }

    pub fn rope_and_store(
        &self,
        step: &Step,
        qkv: &mut Buffer,
        qk_norm: Option<&QkNorm<Vector>>,
        rope: &Rope<Vector>,
        cache: &mut KvCache,
    ) -> Result<()> {
        let (heads, rows) = (cache.heads, step.rows.len);
        let norm = |norm: Option<&Norm<Vector>>| match norm {
            Some(norm) => [Pointer(norm.weight.of_len(heads.dim)), Float(norm.epsilon)],
            None => [Pointer(NULL), Float(0.0)],
        };
        let arguments = [
            [Pointer(step.rows.address), Pointer(qkv.receiving(rows, heads.qkv_width(), Half))],
            norm(qk_norm.map(|norms| &norms.query)),
            norm(qk_norm.map(|norms| &norms.key)),
            [Pointer(rope.frequencies.of_len(heads.dim / 2)), Float(rope.magnitude)],
        ];
        let target = [Pointer(cache.memory.address), Int(heads.query), Int(heads.kv)];
        let grid = [rows, (heads.query + 2 * heads.kv).div_ceil(ROPE_HEADS_PER_BLOCK), 1];
        self.kernels[cache.variant].rope.launch(grid, &[arguments.as_flattened(), &target].concat())
    }

    pub fn attend(
        &self,
        step: &Step,
        qkv: &Buffer,
        cache: &KvCache,
        window: Option<usize>,
        out: &mut Buffer,
    ) -> Result<()> {
        let (heads, kernels) = (cache.heads, &self.kernels[cache.variant]);
        let out = Pointer(out.receiving(step.rows.len, heads.query_width(), Half));
        let shared = [
            Pointer(step.rows.address),
            Pointer(step.tables.address),
            Pointer(qkv.holding(step.rows.len, heads.qkv_width(), Half)),
            Pointer(cache.memory.address),
            out,
            Int(heads.query),
            Int(heads.kv),
            Int(window.unwrap_or(usize::MAX)),
        ];
        let grid = [step.runs.len, heads.kv, RUN_ROWS * heads.group() / PREFILL_QUERIES];
        kernels.prefill.launch(grid, &[&shared[..], &[Pointer(step.runs.address)]].concat())?;

        let rows = step.decoding_rows.len;
        let splits = (self.wanted_warps / (rows * heads.kv).max(1)).clamp(1, MAX_SPLITS);
        let decoding = [Pointer(step.decoding_rows.address), Pointer(self.partials.address)];
        kernels.decode.launch([rows, heads.kv, splits], &[&shared[..], &decoding].concat())?;
        if splits > 1 {
            kernels.merge.launch([rows, heads.query, 1], &[&decoding[..], &[out, Int(splits)]].concat())?;
        }
        Ok(())
    }
}
