//! What the rest of the engine knows of a model.

use anyhow::{Result, bail};
use inflight_kernels::{Batch, Choice, Pick, Picks};

use super::LoraWeights;
use crate::kv::CacheShape;

/// A step is a forward pass and then a pick. Both are only started, and its tokens are waited for later:
///
/// ```text
/// synchronous:   start_forward(n), start_pick(n), finish_pick(n)
/// asynchronous:  start_forward(n + 1), finish_pick(n), start_pick(n + 1)
/// ```
///
/// Any error means that the model can serve no more.
pub trait Executor: Send {
    /// Whether starting only queues work for a device, and leaves the host free.
    fn is_asynchronous(&self) -> bool;

    /// What each sequence needs of the cache.
    fn cache_shape(&self) -> CacheShape {
        CacheShape::full_attention()
    }

    /// How many adapters one step can use.
    fn num_lora_slots(&self) -> usize {
        0
    }

    /// Must have succeeded before a slot is written. The model serves on even if it fails.
    fn reserve_lora_slots(&mut self) -> Result<()> {
        bail!("this model takes no adapters")
    }

    /// Steps that have been started keep what the slot held.
    fn write_lora(&mut self, _slot: usize, _weights: &LoraWeights) -> Result<()> {
        bail!("this model takes no adapters")
    }

    fn start_forward(&mut self, batch: &Batch) -> Result<()>;

    /// Picks a token at each of the batch's scored rows, by the choice with the same index.
    fn start_pick(&mut self, choices: &[Choice]) -> Result<()>;

    fn finish_pick(&mut self) -> Result<Picks>;

    /// In place of a pick, for a model without logits: waits for the final state of each scored row.
    fn read_final_states(&mut self) -> Result<Vec<f32>> {
        bail!("this model gives no embeddings")
    }

    /// One whole step, with nothing done meanwhile.
    fn execute(&mut self, batch: &Batch, choices: &[Choice]) -> Result<Vec<Pick>> {
        self.start_forward(batch)?;
        self.start_pick(choices)?;
        Ok(self.finish_pick()?.all_finite()?)
    }
}

/// One text, or a pair that is to be scored.
#[derive(Clone, Debug, Default)]
pub struct PoolingInput {
    /// At least one, and no more than the context.
    pub tokens: Vec<u32>,
    /// Where the tokens of the second type begin, if it has any.
    pub second_text_start: Option<usize>,
}

/// A model that makes one vector of each input: its embedding before that is normalised, or a classifier's one logit.
///
/// Any error means that the model can serve no more.
pub trait PoolingExecutor: Send {
    /// There is one input, or they are within `max_num_batched_tokens` together. A model that takes several
    /// forward passes asks `is_abandoned` with an input's index between them, and leaves such an input's vector empty.
    fn pool(&mut self, inputs: Vec<PoolingInput>, is_abandoned: &dyn Fn(usize) -> bool) -> Result<Vec<Vec<f32>>>;
}
