//! The forward pass, written once for every backend.

use anyhow::{Context, Result};
use inflight_kernels::Precision::{Half, Single};
use inflight_kernels::{Backend, Batch, CacheSlots, Choice, Error, KvLayout, Norm, Picks, StateSlots, Update};

use super::config::LayerSpec;
use super::linear::LoraSlots;
use super::loader::{Embedding, Loader};
use super::operations::{ForwardContext, Operation};
use super::scratch::{Scratch, ScratchPlan};
use super::{Executor, LoraLimits, LoraWeights, ModelConfig, SlotReservation, Weights};
use crate::kv::CacheShape;

/// The largest step. Every buffer is made for it at the start.
#[derive(Clone, Copy)]
pub struct DecoderLimits {
    pub max_rows: usize,
    pub max_scored_rows: usize,
    pub max_sequences: usize,
    /// The longest sequence. Some RoPEs depend on it.
    pub max_positions: usize,
    pub lora: Option<LoraLimits>,
}

#[derive(Clone, Copy, Debug)]
pub struct CacheSize {
    /// Each is a block of every attention layer's keys and values.
    pub num_blocks: usize,
    /// Each is one sequence's state in every recurrent layer.
    pub num_states: usize,
}

/// The device ran out of memory for something whose size the caller of [`Decoder::load`] chose.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NoRoomFor {
    #[error("there is no room for the buffers of the largest step")]
    Buffers,
    #[error("there is no room for the adapters' slots; lower --max-loras or --max-lora-rank")]
    LoraSlots,
    #[error("there is no room for a KV cache of {} blocks", .0.num_blocks)]
    KvCache(CacheSize),
}

impl NoRoomFor {
    /// The backend's own error gives the size of the one allocation that failed, which says little.
    pub(super) fn if_out_of_memory(self, error: Error) -> anyhow::Error {
        match error {
            Error::OutOfMemory { .. } => self.into(),
            other => other.into(),
        }
    }
}

pub struct Decoder<B: Backend> {
    backend: B,
    model: Model<B>,
    kv_layout: KvLayout,
    pub cache_size: CacheSize,
}

/// All that lies on the device.
struct Model<B: Backend> {
    embedding: Embedding<B>,
    sublayers: Vec<Sublayer<B>>,
    final_norm: Norm<B::Vector>,
    /// `None` when it is tied to the embedding.
    lm_head: Option<B::Matrix>,
    logit_softcap: Option<f32>,
    kv_cache: B::KvCache,
    states: Vec<B::States>,
    lora_slots: LoraSlots<B>,
    buffers: Buffers<B>,
}

struct Sublayer<B: Backend> {
    input_norm: Option<Norm<B::Vector>>,
    operation: Box<dyn Operation<B>>,
    output_norm: Option<Norm<B::Vector>>,
    /// As in [`Update`].
    scale: f32,
    sum_scale: f32,
}

struct Buffers<B: Backend> {
    residual: B::Buffer,
    /// See [`ForwardContext::embedded`].
    embedded: Option<B::Buffer>,
    normed: B::Buffer,
    scratch: Scratch<B>,
    /// What a sublayer adds to the residual stream.
    update: B::Buffer,
    /// The rows of `normed` whose logits are wanted.
    scored: B::Buffer,
    /// `None` if the model is served for embeddings.
    logits: Option<B::Buffer>,
}

impl<B: Backend> Model<B> {
    fn forward(&mut self, device: &B) -> inflight_kernels::Result<()> {
        let Buffers { residual, embedded, normed, scratch, update, scored, logits } = &mut self.buffers;
        device.embed(&self.embedding.table, self.embedding.scale, residual)?;
        if let Some(embedded) = embedded {
            device.add_norm(residual, None, None, embedded)?;
        }
        let (kv_cache, states) = (&mut self.kv_cache, &mut self.states[..]);
        let (embedded, adapters) = (embedded.as_ref(), &self.lora_slots.on_device[..]);
        let mut context = ForwardContext { device, scratch, kv_cache, states, residual, embedded, adapters };

        // A sublayer's update is added by the kernel that normalises the next one's input.
        let mut last_scales = None;
        for sublayer in &mut self.sublayers {
            let last_update = last_scales.map(|(scale, sum_scale)| Update { values: &*update, scale, sum_scale });
            device.add_norm(context.residual, last_update, sublayer.input_norm.as_ref(), normed)?;
            sublayer.operation.forward(&mut context, normed, update)?;
            if let Some(norm) = &sublayer.output_norm {
                device.normalise(norm, update)?;
            }
            last_scales = Some((sublayer.scale, sublayer.sum_scale));
        }
        let last_update = last_scales.map(|(scale, sum_scale)| Update { values: &*update, scale, sum_scale });
        device.add_norm(residual, last_update, Some(&self.final_norm), normed)?;

        device.gather(normed, scored)?;
        let Some(logits) = logits else { return Ok(()) };
        device.linear(scored, self.lm_head.as_ref().unwrap_or(&self.embedding.table), logits)?;
        if let Some(cap) = self.logit_softcap {
            device.softcap(cap, logits)?;
        }
        Ok(())
    }
}

impl<B: Backend> Decoder<B> {
    /// `cache_size` is asked last, when all else but the adapters' slots has taken its memory.
    pub fn load(
        mut backend: B,
        config: &ModelConfig,
        weights: &Weights,
        limits: DecoderLimits,
        cache_size: impl FnOnce(&B) -> Result<CacheSize>,
    ) -> Result<Self> {
        let mut loader = Loader::new(&backend, weights, limits, config.kv_dtype);
        let embedding = loader.embedding(&config.embedding, config.embedding_scale)?;
        let mut sublayers = Vec::new();
        for (index, layer) in config.layers.iter().enumerate() {
            loader.layer = index;
            sublayers.extend(load_layer(&mut loader, layer)?);
        }
        let final_norm = loader.norm(&config.final_norm)?;
        let lm_head = config.lm_head.as_ref().map(|lm_head| loader.lm_head(lm_head)).transpose()?;
        let buffers = Buffers::new(&backend, config, &loader.scratch, limits)
            .map_err(|error| NoRoomFor::Buffers.if_out_of_memory(error))?;
        let mut lora_slots = loader.lora_slots;

        let cache_size = cache_size(&backend)?;
        let no_room = |error| NoRoomFor::KvCache(cache_size).if_out_of_memory(error);
        let kv_layout = config.kv_layout();
        let kv_cache =
            backend.kv_cache(&kv_layout, cache_size.num_blocks * kv_layout.pages_per_block()).map_err(no_room)?;
        let states = config.state_shapes().map(|shape| backend.states(shape, cache_size.num_states).map_err(no_room));
        let states = states.collect::<Result<_>>()?;
        match limits.lora.map(|lora| lora.reservation) {
            Some(SlotReservation::Required) => {
                lora_slots.reserve(&backend).map_err(|error| NoRoomFor::LoraSlots.if_out_of_memory(error))?;
            }
            // Each adapter tries again, and reports the failure.
            Some(SlotReservation::IfThereIsRoom) => _ = lora_slots.reserve(&backend),
            Some(SlotReservation::WithFirstAdapter) | None => {}
        }

        let logit_softcap = config.logit_softcap;
        let model =
            Model { embedding, sublayers, final_norm, lm_head, logit_softcap, kv_cache, states, lora_slots, buffers };
        let mut decoder = Self { backend, model, kv_layout, cache_size };
        let example = decoder.cache_slots(&[0], 0, 0);
        decoder.backend.finish_loading(limits.max_sequences, &example, |device| decoder.model.forward(device))?;
        Ok(decoder)
    }

    /// For a caller without a scheduler, which gives a sequence these blocks of every layer, and this state.
    pub fn cache_slots(&self, blocks: &[u32], state: u32, first_position: usize) -> CacheSlots {
        let slots = StateSlots { source: (first_position > 0).then_some(state), target: state, repeats_row: false };
        CacheSlots {
            tables: self.kv_layout.tables_of(blocks),
            state: (self.cache_size.num_states > 0).then_some(slots),
        }
    }
}

fn load_layer<B: Backend>(loader: &mut Loader<B>, layer: &LayerSpec) -> Result<Vec<Sublayer<B>>> {
    let mut sublayers = Vec::new();
    for spec in layer.sublayers() {
        loader.scratch.start_sublayer();
        sublayers.push(Sublayer {
            input_norm: loader.optional_norm(&spec.input_norm)?,
            operation: spec.operation.load(loader)?,
            output_norm: loader.optional_norm(&spec.output_norm)?,
            scale: spec.scale,
            sum_scale: 1.0,
        });
    }
    if let (Some(tensor), Some(last)) = (&layer.output_scale, sublayers.last_mut()) {
        last.sum_scale = loader.weights.values(tensor, &[1])?[0];
    }
    Ok(sublayers)
}

impl<B: Backend> Buffers<B> {
    fn new(
        backend: &B,
        config: &ModelConfig,
        scratch: &ScratchPlan,
        limits: DecoderLimits,
    ) -> inflight_kernels::Result<Self> {
        let activations = || backend.buffer(limits.max_rows, config.hidden_size, Half);
        let logits = || backend.buffer(limits.max_scored_rows, config.vocab_size, Single);
        let has_per_layer_inputs = config.layers.iter().any(|layer| layer.per_layer_input.is_some());
        Ok(Self {
            residual: backend.buffer(limits.max_rows, config.hidden_size, Single)?,
            embedded: if has_per_layer_inputs { Some(activations()?) } else { None },
            normed: activations()?,
            scratch: scratch.allocate(backend, limits.max_rows)?,
            update: activations()?,
            scored: backend.buffer(limits.max_scored_rows, config.hidden_size, Half)?,
            logits: if config.has_logits { Some(logits()?) } else { None },
        })
    }
}

impl<B: Backend> Executor for Decoder<B> {
    fn is_asynchronous(&self) -> bool {
        B::IS_ASYNCHRONOUS
    }

    fn cache_shape(&self) -> CacheShape {
        CacheShape { groups: self.kv_layout.groups.clone(), num_states: self.cache_size.num_states }
    }

    fn num_lora_slots(&self) -> usize {
        self.model.lora_slots.num_slots()
    }

    fn reserve_lora_slots(&mut self) -> Result<()> {
        self.model.lora_slots.reserve(&self.backend).map_err(|error| NoRoomFor::LoraSlots.if_out_of_memory(error))
    }

    fn write_lora(&mut self, slot: usize, weights: &LoraWeights) -> Result<()> {
        self.model.lora_slots.write(&self.backend, slot, weights)
    }

    fn start_forward(&mut self, batch: &Batch) -> Result<()> {
        Ok(self.backend.forward(batch, |device| self.model.forward(device))?)
    }

    fn start_pick(&mut self, choices: &[Choice]) -> Result<()> {
        let logits = self.model.buffers.logits.as_mut().context("the model was loaded without its logits")?;
        Ok(self.backend.start_pick(logits, choices)?)
    }

    fn finish_pick(&mut self) -> Result<Picks> {
        Ok(self.backend.finish_pick()?)
    }

    fn read_final_states(&mut self) -> Result<Vec<f32>> {
        Ok(self.backend.read(&self.model.buffers.scored)?)
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use inflight_kernels::{Cpu, Reference};
    use serde_json::json;

    use super::*;

    fn mistral(heads: usize, head_dim: usize, intermediate_size: usize, window: usize, theta: f32) -> ModelConfig {
        let config = json!({
            "model_type": "mistral", "vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 3,
            "max_position_embeddings": 16, "num_attention_heads": heads, "num_key_value_heads": heads,
            "head_dim": head_dim, "intermediate_size": intermediate_size, "sliding_window": window, "rope_theta": theta,
        });
        ModelConfig::from_json(serde_json::from_value(config).unwrap(), &Default::default()).unwrap()
    }

    fn logits<B: Backend>(backend: B, config: &ModelConfig) -> Vec<f32> {
        let limits = DecoderLimits { max_rows: 8, max_scored_rows: 1, max_sequences: 1, max_positions: 16, lora: None };
        let one_block = |_: &B| Ok(CacheSize { num_blocks: 1, num_states: 0 });
        let mut decoder = Decoder::load(backend, config, &Weights::random(config), limits, one_block).unwrap();
        let mut batch = Batch { scored_rows: vec![7], ..Batch::default() };
        batch.push(&[3, 14, 15, 9, 26, 5, 35, 8], 0, decoder.cache_slots(&[0], 0, 0));
        decoder.start_forward(&batch).unwrap();
        decoder.backend.read(decoder.model.buffers.logits.as_ref().unwrap()).unwrap()
    }

    /// The reference sizes its rows as it goes, and the CPU panics on a buffer of the wrong width.
    #[test]
    fn layers_of_one_model_may_differ_in_heads_window_rope_and_width() {
        let mut config = mistral(2, 16, 48, 16, 10_000.0);
        config.layers[1] = mistral(3, 32, 80, 4, 100.0).layers.remove(1);

        let expected = logits(Reference::default(), &config);
        let actual = logits(Cpu::new(NonZeroUsize::MIN), &config);
        assert_eq!(actual.len(), 50);
        for (actual, expected) in actual.iter().zip(&expected) {
            assert!((actual - expected).abs() < 1e-5, "{actual} should be {expected}");
        }
    }

    #[test]
    fn a_later_layer_has_its_own_window_and_its_own_rope() {
        let with_second_layer = |window: usize, theta: f32| {
            let mut config = mistral(2, 16, 48, 16, 10_000.0);
            config.layers[1] = mistral(2, 16, 48, window, theta).layers.remove(1);
            logits(Reference::default(), &config)
        };
        let alike = with_second_layer(16, 10_000.0);
        assert_ne!(with_second_layer(4, 10_000.0), alike);
        assert_ne!(with_second_layer(16, 2.0), alike);
    }
}
