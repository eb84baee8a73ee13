//! The KV cache on the GPU.

use std::sync::Arc;

use super::plan::PlanKey;
use super::tiling::{KERNELS, WARP_QUERIES, kernel_index};
use crate::cuda::device::{Address, Allocation, Device};
use crate::cuda::launch::Argument::{self, Int, Pointer};
use crate::cuda::step::StepLayout;
use crate::{Error, Heads, KvDtype, KvLayout, Result};

pub fn ensure_heads_are_supported(heads: Heads) -> Result<()> {
    if kernel_index(heads.dim).is_some() && heads.group() <= WARP_QUERIES {
        return Ok(());
    }
    let sizes = KERNELS.map(|kernels| kernels.dim.to_string()).join(", ");
    Err(Error::Unsupported(format!(
        "the model has heads of {} dimensions in groups of {}; the GPU takes {sizes}, in groups of up to {WARP_QUERIES}",
        heads.dim,
        heads.group()
    )))
}

pub struct KvCache {
    pub layout: Arc<KvLayout>,
    tensors: Vec<Allocation>,
}

impl KvCache {
    pub fn new(device: &Device, layout: &KvLayout, num_pages: usize) -> Result<Self> {
        for layer in &layout.layers {
            ensure_heads_are_supported(layer.shape.heads)?;
        }
        let tensor_bytes = num_pages * layout.page_bytes() / layout.num_tensors;
        let tensors = (0..layout.num_tensors).map(|_| device.allocate(tensor_bytes)).collect::<Result<_>>()?;
        Ok(Self { layout: Arc::new(layout.clone()), tensors })
    }

    pub fn plan_key(&self, layer: usize) -> PlanKey {
        let place = self.layout.layers[layer];
        PlanKey { shape: place.shape, group: place.group }
    }

    /// kv_cache.cuh's `CACHE_PARAMETERS`.
    pub fn arguments(&self, layer: usize, step: &StepLayout) -> [Argument; 5] {
        let place = self.layout.layers[layer];
        [
            Pointer(step.tables + (place.page_index * size_of::<u32>()) as Address),
            Int(place.pages_per_block),
            Pointer(self.tensors[place.tensor].address + (place.offset * self.layout.dtype.size()) as Address),
            Int(self.layout.row_numbers),
            Int(usize::from(self.layout.dtype == KvDtype::Fp8)),
        ]
    }
}
