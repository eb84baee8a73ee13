//! A linear layer of a sublayer: its weights, and the slots for the adapters that may add to it.

use anyhow::Result;
use inflight_kernels::{AdapterShape, Backend};

use super::LoraWeights;
use super::scratch::BufferId;
use super::tensor_spec::LinearSpec;

pub struct Linear<B: Backend> {
    pub matrix: B::Matrix,
    /// If the model takes adapters: its index in [`LoraSlots`], and the buffer between an adapter's two matrices.
    pub lora: Option<(usize, BufferId)>,
}

/// Every linear layer's slots. They take no memory until they are reserved.
pub struct LoraSlots<B: Backend> {
    layers: Vec<(LinearSpec, AdapterShape)>,
    /// One for each layer, or none.
    pub on_device: Vec<B::Adapters>,
}

impl<B: Backend> LoraSlots<B> {
    pub fn new() -> Self {
        Self { layers: Vec::new(), on_device: Vec::new() }
    }

    /// Returns its index.
    pub fn add_layer(&mut self, spec: &LinearSpec, shape: AdapterShape) -> usize {
        self.layers.push((spec.clone(), shape));
        self.layers.len() - 1
    }

    pub fn num_slots(&self) -> usize {
        self.layers.first().map_or(0, |(_, shape)| shape.num_slots)
    }

    /// All or nothing.
    pub fn reserve(&mut self, backend: &B) -> inflight_kernels::Result<()> {
        if self.on_device.is_empty() {
            self.on_device = self.layers.iter().map(|(_, shape)| backend.adapters(shape)).collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    pub fn write(&mut self, backend: &B, slot: usize, weights: &LoraWeights) -> Result<()> {
        assert_eq!(self.on_device.len(), self.layers.len(), "the slots were reserved");
        for ((spec, _), adapters) in self.layers.iter().zip(&mut self.on_device) {
            weights.write(backend, spec, slot, adapters)?;
        }
        Ok(())
    }
}
