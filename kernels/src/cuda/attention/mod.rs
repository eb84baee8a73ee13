//! Launches of the kernels that write and read the KV cache.

mod cache;
pub mod plan;
#[cfg(test)]
mod tests;
pub mod tiling;

use std::f32::consts::LOG2_E;
use std::sync::{Arc, Weak};

pub use self::cache::{KvCache, ensure_heads_are_supported};
use self::plan::PlanKey;
use self::tiling::{KERNELS, Phase, Tiling, Workers, kernel_index};
use super::device::{Allocation, Device, NULL};
use super::launch::Argument::{Float, Int, Pointer};
use super::launch::{Kernel, Module};
use super::launch_log::Variant;
use super::step::{Step, StepLayout};
use super::tensors::{Buffer, Vector, norm_arguments};
use crate::Precision::Half;
use crate::{AttentionParams, AttentionShape, Heads, KvLayout, Result};

const ROPE: &str = "rope";
/// The warps in a block of rope.cu, each with one head of a row.
const ROPE_WARPS: usize = 4;
const MERGE_WARPS: usize = 8;

pub fn variants(heads: Heads) -> Vec<Variant> {
    let Some(index) = kernel_index(heads.dim) else { return Vec::new() };
    let mut variants = vec![Variant::whole(ROPE), Variant::whole(KERNELS[index].merge)];
    for phase in [Phase::Prefill, Phase::Decode] {
        variants.extend(Variant::whole_and_split(Tiling::of(heads.dim, phase).kernel));
    }
    variants
}

struct Kernels {
    prefill: Kernel,
    decode: Kernel,
    merge: Kernel,
}

pub struct Attention {
    rope: Kernel,
    /// One for each of [`KERNELS`].
    kernels: Vec<Kernels>,
    /// Of each cache, since every step is planned for each. Weak, so that the start-up check's drop out.
    layouts: Vec<Weak<KvLayout>>,
    pub workers: Workers,
    partials: Allocation,
}

impl Attention {
    pub fn new(device: &Device) -> Result<Self> {
        let rope = Module::load(device, include_str!("../ptx/rope.ptx"))?.kernel(ROPE, 32 * ROPE_WARPS, 0)?;
        let attention = Module::load(device, include_str!("../ptx/attention.ptx"))?;
        let merge = Module::load(device, include_str!("../ptx/attention_merge.ptx"))?;
        let mut kernels = Vec::new();
        for names in &KERNELS {
            let worker = |phase: Phase| {
                let tiling = Tiling::of(names.dim, phase);
                attention.kernel(tiling.kernel, tiling.threads(names.dim), tiling.shared_bytes(names.dim))
            };
            kernels.push(Kernels {
                prefill: worker(Phase::Prefill)?,
                decode: worker(Phase::Decode)?,
                merge: merge.kernel(names.merge, 32 * MERGE_WARPS, 0)?,
            });
        }
        let workers =
            Workers { multiprocessors: device.gpu.multiprocessors, max_shared_bytes: device.gpu.max_shared_bytes };
        Ok(Self {
            rope,
            kernels,
            layouts: Vec::new(),
            workers,
            partials: device.allocate(workers.max_partial_bytes())?,
        })
    }

    pub fn plan_for(&mut self, device: &Device, multiprocessors: usize) -> Result<()> {
        self.workers.multiprocessors = multiprocessors;
        device.reserve(&mut self.partials, self.workers.max_partial_bytes())
    }

    pub fn kv_cache(&mut self, device: &Device, layout: &KvLayout, num_pages: usize) -> Result<KvCache> {
        let cache = KvCache::new(device, layout, num_pages)?;
        self.layouts.retain(|layout| layout.strong_count() > 0);
        self.layouts.push(Arc::downgrade(&cache.layout));
        Ok(cache)
    }

    /// The distinct plans that the existing caches need.
    pub fn plan_keys(&self) -> Vec<PlanKey> {
        let mut keys = Vec::new();
        for layout in self.layouts.iter().filter_map(Weak::upgrade) {
            for place in &layout.layers {
                let key = PlanKey { shape: place.shape, group: place.group };
                if !keys.contains(&key) {
                    keys.push(key);
                }
            }
        }
        keys
    }

    pub fn rope_and_store(
        &self,
        step: &StepLayout,
        qkv: &mut Buffer,
        params: &AttentionParams<Vector>,
        cache: &mut KvCache,
    ) -> Result<()> {
        let PlanKey { shape: AttentionShape { heads, .. }, group } = cache.plan_key(params.cache_layer);
        let (rows, row_heads) = (step.rows.len, heads_in_row(qkv, heads));
        let frequencies = &params.rope.frequencies;
        assert!(2 * frequencies.len <= heads.dim);

        let mut arguments = vec![Pointer(step.rows.address), Pointer(qkv.receiving(rows, qkv.width, Half))];
        arguments.extend([row_heads, heads.query, heads.kv, heads.dim].map(Int));
        for norm in [&params.query_norm, &params.key_norm, &params.value_norm] {
            arguments.extend(norm_arguments(norm.as_ref(), heads.dim));
        }
        arguments.extend([
            Pointer(frequencies.of_len(frequencies.len)),
            Int(frequencies.len),
            Float(params.rope.magnitude),
            Float(params.cache_scales.key.recip()),
            Float(params.cache_scales.value.recip()),
        ]);
        arguments.push(Pointer(step.table_starts[group].address));
        arguments.extend(cache.arguments(params.cache_layer, step));
        self.rope.launch([rows, row_heads.div_ceil(ROPE_WARPS), 1], &arguments)
    }

    pub fn attend(
        &self,
        step: &Step,
        qkv: &Buffer,
        params: &AttentionParams<Vector>,
        cache: &KvCache,
        out: &mut Buffer,
    ) -> Result<()> {
        let key = cache.plan_key(params.cache_layer);
        let AttentionShape { heads, window } = key.shape;
        let kernels = &self.kernels[kernel_index(heads.dim).expect("the cache took these heads")];
        let rows = step.layout.rows.len;
        let partials = Pointer(self.partials.address);
        let group = Int(heads.group());
        let cache = cache.arguments(params.cache_layer, &step.layout);
        let queries = [
            Pointer(qkv.holding(rows, qkv.width, Half)),
            Int(heads_in_row(qkv, heads)),
            group,
            Int(window.unwrap_or(i32::MAX as usize)),
            Float(params.scale * params.cache_scales.key * LOG2_E),
            Float(params.cache_scales.value),
        ];
        let output = [
            Pointer(params.sinks.as_ref().map_or(NULL, |sinks| sinks.of_len(heads.query))),
            Int(heads.query),
            Pointer(out.receiving(rows, heads.query_width(), Half)),
        ];

        for (plan, &splits_keys) in step.layout.plans.iter().zip(&step.splits_keys) {
            if plan.key != key {
                continue;
            }
            let worker = match plan.phase {
                Phase::Prefill => &kernels.prefill,
                Phase::Decode => &kernels.decode,
            };
            let items = [Pointer(plan.first_items.address), Pointer(plan.items.address), partials];
            let arguments = [&cache[..], &queries, &items, &output].concat();
            worker.launch_variant(splits_keys, [plan.first_items.len - 1, 1, 1], &arguments)?;

            let tile_queries = Tiling::of(heads.dim, plan.phase).tile_queries;
            // Where every sequence has one row, no tile has more queries than that row's.
            let most_queries = if step.is_replayable() { heads.group() } else { tile_queries };
            let warps_per_query = if plan.phase == Phase::Decode { MERGE_WARPS } else { 1 };
            let grid = [plan.merges.len, (most_queries * warps_per_query).div_ceil(MERGE_WARPS), 1];
            let merges = [Pointer(plan.merges.address), partials, Int(tile_queries), Int(warps_per_query), group];
            kernels.merge.launch(grid, &[&merges[..], &output].concat())?;
        }
        Ok(())
    }
}

fn heads_in_row(qkv: &Buffer, heads: Heads) -> usize {
    assert!(qkv.width == heads.qkv_width() || qkv.width == heads.query_width());
    qkv.width / heads.dim
}
